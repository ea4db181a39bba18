/* One model's running on a GPU: its inputs, its neighbour list, its graphs, and the counts that say
 * whether a result stands. The device's primary context is current in every call. */
#ifndef OMT_CUDA_RUNNER_H
#define OMT_CUDA_RUNNER_H

#include "platforms/cuda/gpu.h"
#include "platforms/cuda/graph.h"
#include "platforms/cuda/neighbors.h"
#include "platforms/cuda/step_graph.h"
#include "platforms/cuda/transfer.h"

OMT_BEGIN_C

typedef enum {
    OMT_NO_RESULT,
    OMT_QUEUED,         /* the model has been launched, and its counts are still to be read */
    OMT_QUEUED_AS_STEP, /* the same, by the step graph */
    OMT_ANSWERED,       /* the session's result is, or will be, that of the last evaluation */
} omt_run_phase;

typedef enum { OMT_GRAPH_WANTED, OMT_GRAPH_CAPTURED, OMT_GRAPH_RULED_OUT } omt_graph_phase;

typedef struct {
    omt_handover *handover;
    omt_cuda_gpu gpu;
    omt_session *session;
    omt_transfer transfer;
    bool overlaps; /* other forces run beside the model */

    omt_cuda_neighbors *search;
    omt_dtype search_dtype;
    omt_neighbor_list list;
    bool searching; /* a search has been launched, and its count is still to be read */

    omt_graph_phase graph_phase;
    omt_cuda_graph graph;
    omt_step_graph step_graph;

    omt_run_phase phase;
    omt_cuda_frame frame; /* the caller sets it for each evaluation */
} omt_runner;

/* The runner must stay where it is. Free it whether or not this succeeds, with no work in flight.
 * Both need the capture lock. */
omt_status omt_runner_create(omt_runner *runner, const omt_settings *settings,
                             const omt_session_spec *spec, omt_handover *handover, bool overlaps,
                             omt_gpu_load load, const omt_cuda_compiler *compiler,
                             omt_error *error);
void omt_runner_free(omt_runner *runner);

/* Queues the model. `unwatched` is whether it is a step's forces that are wanted, with nobody to
 * wait for them. */
omt_status omt_runner_launch(omt_runner *runner, bool unwatched, omt_error *error);

/* Reads the counts. If one is past its capacity, makes room and runs the model again, or fails.
 * Sets `scattered` if the launch has also added the result to OpenMM's arrays. */
omt_status omt_runner_confirm(omt_runner *runner, bool *scattered, omt_error *error);

/* After an error, ours or another force's, has cut an evaluation off. */
void omt_runner_abandon(omt_runner *runner);

/* A capture follows an evaluation that was waited for, and replaces its result. */
bool omt_runner_wants_capture(omt_runner *runner);
omt_status omt_runner_capture(omt_runner *runner, omt_error *error);

OMT_END_C
#endif
