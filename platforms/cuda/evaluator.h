/* One force's traffic with one CUDA Context: which stream the work goes on, when the host waits,
 * and what OpenMM is told. OpenMM's CUDA context is current in every call. */
#ifndef OMT_CUDA_EVALUATOR_H
#define OMT_CUDA_EVALUATOR_H

#include "platforms/common/overflow.h"
#include "platforms/cuda/frame.h"

OMT_BEGIN_C

typedef struct omt_evaluator omt_evaluator;

/* The Context that the force is in. */
typedef struct {
    int devices;
    int num_kernels;
    const char *const
        *kernels; /* [num_kernels]: the names that its forces ask for, ours included */
    omt_cuda_compiler compiler; /* its `self` must outlive the evaluator */
    omt_overflow *overflow;     /* must too; the caller settles what is collected in it */
} omt_cuda_context;

/* `spec->placement.device` is the Context's device. */
omt_status omt_evaluator_create(const omt_settings *settings, const omt_session_spec *spec,
                                const omt_cuda_context *context, omt_evaluator **evaluator,
                                omt_error *error);
void omt_evaluator_free(omt_evaluator *evaluator); /* accepts NULL */

omt_session *omt_evaluator_session(omt_evaluator *evaluator);

/* Whether the model runs beside the other forces. Its evaluation then finishes after theirs. */
bool omt_evaluator_overlaps(const omt_evaluator *evaluator);

/* Whether it should start before them, as a graph does. Otherwise it starts in its turn, so that
 * they are already queued while PyTorch works. */
bool omt_evaluator_starts_first(const omt_evaluator *evaluator);

/* Before a step that begins with its forces. It may wait for the model's last evaluation. It
 * needs no context to be current. */
omt_status omt_evaluator_pace(const omt_evaluator *evaluator, omt_error *error);

/* Before each start. `*stream` is that of the Context's default queue, and is changed if the
 * Context should move to another. `id` tells the Context from others. */
omt_status omt_evaluator_choose_stream(omt_evaluator *evaluator, const void *id, bool nested,
                                       CUstream *stream, omt_error *error);

/* Queues the model. What `frame` points at must last until the finish. */
omt_status omt_evaluator_start(omt_evaluator *evaluator, const omt_cuda_frame *frame,
                               omt_error *error);

/* Queues the adding of its forces and derivatives. Within a step only the counts are waited for,
 * and `energy` is 0, unless the energy was asked for. `valid` is false if OpenMM is going to redo
 * the evaluation. */
omt_status omt_evaluator_finish(omt_evaluator *evaluator, bool valid, double *energy,
                                omt_error *error);

/* Between these two no work is in flight, and the session may be called. `stream` is that of the
 * default queue. Resume whether or not the pause succeeded. */
omt_status omt_evaluator_pause(omt_evaluator *evaluator, CUstream stream, omt_error *error);
void omt_evaluator_resume(omt_evaluator *evaluator);

OMT_END_C
#endif
