/* Every hand-over between OpenMM's stream and a model's. OpenMM and PyTorch either share the
 * device's primary context, where events order the two streams, or have one each, and the host then
 * waits at each hand-over. */
#ifndef OMT_CUDA_HANDOVER_H
#define OMT_CUDA_HANDOVER_H

#include "platforms/cuda/driver.h"

#include <stdbool.h>

OMT_BEGIN_C

typedef struct {
    CUcontext primary;
    CUcontext foreign; /* OpenMM's context, or NULL if that is the primary one */
    CUstream openmm;   /* its default queue */
    CUstream side;     /* the model's */
    CUevent forked, joined;
    bool on_side; /* OpenMM's stream does not yet wait for the side stream */
} omt_handover;

/* OpenMM's context is current in these two. Free it whether or not the first succeeds. */
omt_status omt_handover_create(omt_handover *handover, int device, omt_error *error);
void omt_handover_enter_primary(const omt_handover *handover);

/* The primary context is current in the rest. */
void omt_handover_enter_openmm(const omt_handover *handover);
void omt_handover_leave(const omt_handover *handover); /* undoes either entry */
void omt_handover_free(omt_handover *handover);

/* Where the evaluation's next work goes. */
CUstream omt_handover_stream(const omt_handover *handover);

/* Moves to the side stream, after what OpenMM has queued, and what PyTorch has on its default
 * stream. Between two contexts, it is for whoever reads OpenMM's arrays to wait for them. */
omt_status omt_handover_fork(omt_handover *handover, omt_error *error);

/* Moves back, if on the side stream. */
omt_status omt_handover_join(omt_handover *handover, omt_error *error);

/* Orders the side stream after PyTorch's default stream, for work outside an evaluation. */
omt_status omt_handover_follow_pytorch(const omt_handover *handover, omt_error *error);

/* Waits on the host for what the side stream had at the last join. Any context may be current. */
omt_status omt_handover_await_model(const omt_handover *handover, omt_error *error);

/* Waits on the host for OpenMM's stream. */
omt_status omt_handover_wait(const omt_handover *handover, omt_error *error);

OMT_END_C
#endif
