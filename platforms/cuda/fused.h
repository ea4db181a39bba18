/* A model's graph with the exchange's kernels added as nodes, so that a step is a single launch.
 * That saves the host a few microseconds for each kernel, and the GPU a pause on either side. */
#ifndef OMT_CUDA_FUSED_H
#define OMT_CUDA_FUSED_H

#include "platforms/cuda/exchange.h"

OMT_BEGIN_C

/* All zeros is none. */
typedef struct {
    CUgraph recording;
    CUgraphExec executable;
    CUgraphNode gather;
    CUgraphNode scatter; /* NULL where other forces run beside the model */
    omt_gather_arguments gathered;
    omt_scatter_arguments scattered;
} omt_fused;

/* Copies `model`. Leaves `fused` empty, which costs only speed, if it cannot be built. */
void omt_fused_create(omt_fused *fused, CUgraph model, const omt_exchange *exchange,
                      const omt_cuda_frame *frame);
void omt_fused_free(omt_fused *fused);

/* For an evaluation of the forces that nobody waits for. */
omt_status omt_fused_launch(omt_fused *fused, omt_exchange *exchange, const omt_cuda_frame *frame,
                            CUstream stream, omt_error *error);

OMT_END_C
#endif
