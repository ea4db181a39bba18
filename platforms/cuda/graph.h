/* Records a model's evaluation as a CUDA graph, if replaying that provably changes no result. */
#ifndef OMT_CUDA_GRAPH_H
#define OMT_CUDA_GRAPH_H

#include "platforms/cuda/readings.h"

OMT_BEGIN_C

/* All zeros is no graph. */
typedef struct {
    CUgraph recording;
    CUgraphExec whole;
    CUgraphExec forward; /* without the backward pass; NULL if there is none to leave out */
    bool stateful;       /* a replay may advance the model's state */
    omt_result result;   /* what a replay fills in; the graph owns the list of derivatives */
} omt_cuda_graph;

typedef struct {
    /* Fills the inputs on the model's stream, with each coordinate moved by up to `nudge` nm, and a
     * neighbour list that is right for those positions. Their addresses stay as they are. */
    omt_status (*feed)(void *self, double nudge, omt_error *error);
    void *self;
    bool overlapped; /* other forces will run beside the graph */
} omt_cuda_graph_setup;

/* For a session that has just been evaluated. Leaves the model's state as it was. Any failure but
 * OMT_UNAVAILABLE means that the model can go on without a graph, and the error is then a clause
 * that says why it must. */
omt_status omt_cuda_graph_capture(omt_cuda_graph *graph, omt_session *session,
                                  const omt_cuda_graph_setup *setup, omt_error *error);

/* Points the session's result at what a replay fills in. A launch does so too. */
void omt_cuda_graph_point(const omt_cuda_graph *graph, omt_session *session);
omt_status omt_cuda_graph_launch(const omt_cuda_graph *graph, omt_session *session, bool forces,
                                 CUstream stream, omt_error *error);

/* No replay may be in flight. */
void omt_cuda_graph_free(omt_cuda_graph *graph, omt_session *session);

OMT_END_C
#endif
