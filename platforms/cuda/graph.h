/* Records a model's evaluation as a CUDA graph, if replaying that provably changes no result. */
#ifndef OMT_CUDA_GRAPH_H
#define OMT_CUDA_GRAPH_H

#include "core/session.h"
#include "platforms/cuda/driver.h"

OMT_BEGIN_C

/* All zeros is no graph. */
typedef struct {
    CUgraph recording;
    CUgraphExec whole;
    CUgraphExec forward; /* without the backward pass; NULL if there is none to leave out */
    bool stateful;       /* a replay may advance the model's state */
} omt_graph;

/* Fills the inputs, with each coordinate moved by up to `nudge` nm, on the model's stream. */
typedef struct {
    omt_status (*gather)(void *self, double nudge, omt_error *error);
    void *self;
} omt_gatherer;

/* For a session that has just been evaluated. Leaves the model's state as it was, and the session's
 * result and outputs pointing at what a replay fills in. OMT_MODEL_ERROR and OMT_NO_MEMORY mean
 * that the model can go on without a graph, and the error is then a clause that says why it must.
 */
omt_status omt_graph_capture(omt_graph *graph, omt_session *session, const omt_gatherer *gatherer,
                             omt_error *error);

/* No replay may be in flight. */
void omt_graph_free(omt_graph *graph, omt_session *session);

OMT_END_C
#endif
