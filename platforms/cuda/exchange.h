/* Moves numbers between OpenMM's arrays and a model's, on the device. The device's primary context
 * is current in every call. */
#ifndef OMT_CUDA_EXCHANGE_H
#define OMT_CUDA_EXCHANGE_H

#include "core/session.h"
#include "platforms/common/overflow.h"
#include "platforms/common/slots.h"
#include "platforms/cuda/driver.h"
#include "platforms/cuda/kernels/arguments.h"

OMT_BEGIN_C

/* One evaluation, as OpenMM presents it. */
typedef struct {
    omt_request request;
    omt_conditions conditions;
    omt_order order;
    CUstream stream;                            /* OpenMM's */
    CUdeviceptr source_posq, source_correction; /* the latter is 0 except in mixed precision */
    CUdeviceptr posq, velm, force_buffer, derivative_buffer;
    const int *derivative_indices; /* [settings->derivatives.count], among the Context's */
    int padded;                    /* OpenMM's padded number of atoms */
    bool in_step;                  /* an integrator is asking */
    bool overlap;                  /* other forces can run beside the model */
} omt_cuda_frame;

typedef struct {
    const omt_session *session;
    CUcontext foreign; /* OpenMM's context, or NULL if that is the primary one */
    CUmodule module;
    CUfunction gather, scatter;
    omt_slots slots;
    CUdeviceptr device_slots;
    CUdeviceptr block; /* the plan's inputs */
    CUdeviceptr exact; /* the positions as float64, for a neighbour search; or 0 */
    volatile omt_mailbox *mailbox;
} omt_exchange;

/* Free it whether or not this succeeds, with no work in flight. */
omt_status omt_exchange_create(omt_exchange *exchange, const omt_session *session, int particles,
                               CUcontext foreign, const omt_cuda_compiler *compiler,
                               omt_error *error);
void omt_exchange_free(omt_exchange *exchange);

/* Queues the filling of the inputs, which work on `stream` then sees. Each coordinate is moved by
 * up to `nudge` nm. */
omt_status omt_exchange_gather(omt_exchange *exchange, const omt_cuda_frame *frame, double nudge,
                               CUstream stream, omt_error *error);

/* Queues the adding of the session's result, on OpenMM's stream. With `wait`, the mailbox holds the
 * outcome on return; without, an overflow also makes the atom's position and velocity NaN. */
omt_status omt_exchange_scatter(omt_exchange *exchange, const omt_cuda_frame *frame, bool wait,
                                omt_error *error);

/* The parts of a gather and of a scatter that nobody waits for. Each launch carries the parameters
 * or derivatives from `first` on, and the one that starts at 0 also moves the atoms. */
enum { OMT_EXCHANGE_BLOCK = 128 };
unsigned omt_exchange_blocks(int atoms);
omt_status omt_exchange_follow_order(omt_exchange *exchange, const omt_cuda_frame *frame,
                                     CUstream stream, omt_error *error);
omt_gather_arguments omt_exchange_gathering(const omt_exchange *exchange,
                                            const omt_cuda_frame *frame, int first);
omt_scatter_arguments omt_exchange_scattering(const omt_exchange *exchange,
                                              const omt_cuda_frame *frame, int first);

/* Waits for OpenMM's stream. */
omt_status omt_exchange_wait(const omt_exchange *exchange, CUstream stream, omt_error *error);

/* Copies an array from the device, and waits for it. The caller frees `copy->data`. */
omt_status omt_exchange_download(const omt_array *array, CUstream stream, omt_array *copy,
                                 omt_error *error);

OMT_END_C
#endif
