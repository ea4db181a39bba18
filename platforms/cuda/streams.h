/* Streams of the current context, which is a device's primary one. They are reused and never
 * destroyed, because PyTorch keeps memory and cuBLAS workspaces under their handles. */
#ifndef OMT_CUDA_STREAMS_H
#define OMT_CUDA_STREAMS_H

#include "platforms/cuda/driver.h"

#include <stdbool.h>

OMT_BEGIN_C

typedef enum {
    OMT_MODEL_STREAM,  /* of high priority, and independent of the default stream */
    OMT_BRANCH_STREAM, /* the same, for the plugin's own kernels beside a model's */
    OMT_OPENMM_STREAM, /* in order with the default stream, which OpenMM still uses too */
} omt_stream_use;

omt_status omt_stream_borrow(omt_stream_use use, CUstream *stream, omt_error *error);
void omt_stream_return(CUstream stream); /* accepts NULL */

/* Makes `later` wait for all that `earlier` has so far. `event` is free again at once. */
omt_status omt_order_streams(CUstream earlier, CUevent event, CUstream later, omt_error *error);

/* Contexts that share a CUDA context take turns on its default stream, which is also the quickest
 * to launch on. Notes that `user` is about to, and returns whether Contexts in different threads
 * have: from then on each should have a stream of its own. */
bool omt_default_stream_is_contended(const void *user);

/* Waiting for a whole device spoils any capture in progress on it. So this lock is held while
 * capturing, and round whatever may wait so: loading, compiling and unloading. It is recursive.
 * Never take it with Python's lock held. Whoever needs a turn (core/turns.h) takes that first. */
void omt_capture_lock(void);
void omt_capture_unlock(void);

OMT_END_C
#endif
