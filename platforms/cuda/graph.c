#include "platforms/cuda/graph.h"

#include "platforms/cuda/nodes.h"
#include "platforms/cuda/overlap.h"

#include <stdlib.h>
#include <string.h>

static const double NUDGE = 0.01; /* nm */

static CUstream stream_of(const omt_session *session) {
    return session->placement.stream;
}

static omt_status warm_up(omt_cuda_graph *graph, omt_session *session,
                          const omt_cuda_graph_setup *setup, omt_error *error) {
    OMT_TRY(setup->feed(setup->self, 0, error));
    for (int i = 0; i < omt_session_warmup_calls(session); i++) {
        OMT_TRY(omt_session_run(session, OMT_REHEARSAL, error));
        OMT_TRY(omt_session_check_replayable(session, &graph->stateful, error));
    }
    const char *obstacle = omt_session_capture_obstacle(session);
    return obstacle ? OMT_FAIL(error, OMT_MODEL_ERROR, "%s", obstacle) : OMT_OK;
}

static bool is_on_host(CUmemorytype type, CUdeviceptr address) {
    if (type == CU_MEMORYTYPE_UNIFIED &&
        cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != CUDA_SUCCESS)
        return true;
    return type == CU_MEMORYTYPE_HOST;
}

static bool copies_with_host(CUgraphNode node) {
    CUDA_MEMCPY3D copy;
    return cuGraphMemcpyNodeGetParams(node, &copy) != CUDA_SUCCESS ||
           is_on_host(copy.srcMemoryType, copy.srcDevice) ||
           is_on_host(copy.dstMemoryType, copy.dstDevice);
}

/* Fails if a replay would use memory that is not the graph's to use. */
static omt_status prepare_node(CUgraphNode node, void *setup, omt_error *error) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_HOST;
    cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_HOST ||
        (type == CU_GRAPH_NODE_TYPE_MEMCPY && copies_with_host(node)))
        return OMT_FAIL(error, OMT_MODEL_ERROR,
                        "it copies a tensor between the host and the GPU; register constants as "
                        "buffers, and leave results on the GPU");
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return OMT_FAIL(error, OMT_MODEL_ERROR,
                        "it allocates memory with cudaMallocAsync; allocate with PyTorch's default "
                        "allocator");
    if (((const omt_cuda_graph_setup *)setup)->overlapped)
        omt_overlap_prepare_node(node);
    return OMT_OK;
}

static size_t size_of(CUgraph recording) {
    size_t count = 0;
    cuGraphGetNodes(recording, NULL, &count);
    return count;
}

/* The recording so far, or NULL. */
static CUgraph copy_recording(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph recording = NULL;
    CUgraph copy = NULL;
    omt_cu_capture_info(stream, &status, NULL, &recording, NULL, NULL);
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || cuGraphClone(&copy, recording) != CUDA_SUCCESS)
        return NULL;
    return copy;
}

static omt_status record_halves(omt_session *session, CUgraph *whole, CUgraph *forward,
                                omt_error *error) {
    CUstream stream = stream_of(session);
    /* In this mode other threads go on using CUDA freely. */
    OMT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
             "starting a capture", error);
    omt_status status = omt_session_forward(session, OMT_CAPTURE, error);
    if (status == OMT_OK && session->settings->derivatives.count == 0)
        *forward = copy_recording(stream);
    if (status == OMT_OK)
        status = omt_session_backward(session, true, error);
    const CUresult ended = cuStreamEndCapture(stream, whole);
    if (status == OMT_OK && ended != CUDA_SUCCESS)
        return OMT_FAIL(error, OMT_MODEL_ERROR,
                        "it, or another thread, waited for the GPU while the graph was recorded");
    return status;
}

static omt_status instantiate(CUgraph recording, CUgraphExec *executable, omt_error *error) {
    return omt_cuda_check(cuGraphInstantiateWithFlags(executable, recording, 0), "building a graph",
                          error);
}

static size_t derivative_bytes(const omt_session *session) {
    return session->settings->derivatives.count * sizeof(omt_array);
}

static omt_status keep_result(omt_cuda_graph *graph, const omt_session *session, omt_error *error) {
    graph->result = session->result;
    graph->result.derivatives = malloc(derivative_bytes(session) + 1);
    if (!graph->result.derivatives)
        return OMT_OUT_OF_MEMORY(error);
    memcpy(graph->result.derivatives, session->result.derivatives, derivative_bytes(session));
    return OMT_OK;
}

void omt_cuda_graph_point(const omt_cuda_graph *graph, omt_session *session) {
    omt_array *derivatives = session->result.derivatives;
    session->result = graph->result;
    session->result.derivatives =
        memcpy(derivatives, graph->result.derivatives, derivative_bytes(session));
}

omt_status omt_cuda_graph_launch(const omt_cuda_graph *graph, omt_session *session, bool forces,
                                 CUstream stream, omt_error *error) {
    omt_cuda_graph_point(graph, session);
    CUgraphExec executable = forces || !graph->forward ? graph->whole : graph->forward;
    return omt_cuda_check(cuGraphLaunch(executable, stream), "launching the model's graph", error);
}

static omt_status record(omt_cuda_graph *graph, omt_session *session,
                         const omt_cuda_graph_setup *setup, omt_error *error) {
    CUgraph forward = NULL;
    OMT_TRY(omt_session_begin_capture(session, error));
    omt_status status = record_halves(session, &graph->recording, &forward, error);
    omt_session_end_capture(session);
    CUgraph whole = graph->recording;
    if (status == OMT_OK)
        status = omt_nodes_visit(whole, cuGraphGetNodes, prepare_node, (void *)setup, error);
    if (status == OMT_OK)
        status = instantiate(whole, &graph->whole, error);
    if (status == OMT_OK && forward && size_of(forward) < size_of(whole))
        status = instantiate(forward, &graph->forward, error);
    if (forward)
        cuGraphDestroy(forward);
    OMT_TRY(status);
    return keep_result(graph, session, error);
}

/* The ordinary evaluation is first, since it can raise an error where a replay could only fault.
 * Code with checks is only rehearsed, or it might mend itself and leave the recording behind. */
static omt_status read_both(const omt_cuda_graph *graph, omt_session *session,
                            const omt_cuda_graph_setup *setup, double nudge, omt_readings *ordinary,
                            omt_readings *replayed, omt_error *error) {
    OMT_TRY(omt_session_restore_state(session, error));
    OMT_TRY(setup->feed(setup->self, nudge, error));
    OMT_TRY(
        omt_session_run(session, graph->result.failed.data ? OMT_REHEARSAL : OMT_ORDINARY, error));
    OMT_TRY(omt_readings_take(ordinary, session, error));
    OMT_TRY(omt_session_restore_state(session, error));
    OMT_TRY(omt_cuda_graph_launch(graph, session, true, stream_of(session), error));
    return omt_readings_take(replayed, session, error);
}

static omt_status compare(const omt_cuda_graph *graph, omt_session *session,
                          const omt_cuda_graph_setup *setup, double nudge, const char **difference,
                          omt_error *error) {
    omt_readings ordinary = {0};
    omt_readings replayed = {0};
    const omt_status status = read_both(graph, session, setup, nudge, &ordinary, &replayed, error);
    *difference = status == OMT_OK ? omt_readings_differ(&replayed, &ordinary) : NULL;
    omt_readings_free(&ordinary);
    omt_readings_free(&replayed);
    return status;
}

/* Away from the recorded positions, unless that overfills the list or leaves the model's domain. */
static omt_status verify(const omt_cuda_graph *graph, omt_session *session,
                         const omt_cuda_graph_setup *setup, omt_error *error) {
    const char *difference = NULL;
    omt_status status = compare(graph, session, setup, NUDGE, &difference, error);
    if (status != OMT_OK && status != OMT_UNAVAILABLE)
        status = compare(graph, session, setup, 0, &difference, error);
    if (!difference)
        return status;
    return OMT_FAIL(error, OMT_MODEL_ERROR,
                    "a replay and an ordinary evaluation disagree on %s, so the model does "
                    "something outside PyTorch's CUDA stream",
                    difference);
}

static omt_status build(omt_cuda_graph *graph, omt_session *session,
                        const omt_cuda_graph_setup *setup, omt_error *error) {
    OMT_TRY(warm_up(graph, session, setup, error));
    OMT_TRY(record(graph, session, setup, error));
    OMT_TRY(omt_session_check_replayable(session, &graph->stateful, error));
    return verify(graph, session, setup, error);
}

omt_status omt_cuda_graph_capture(omt_cuda_graph *graph, omt_session *session,
                                  const omt_cuda_graph_setup *setup, omt_error *error) {
    OMT_TRY(omt_session_check_capturable(session, error));
    OMT_TRY(omt_session_save_state(session, error));
    omt_status status = build(graph, session, setup, error);
    omt_error second;
    if (omt_session_restore_state(session, &second) != OMT_OK)
        status = OMT_FAIL(error, OMT_UNAVAILABLE,
                          "The model's state could not be put back after the warm-up for a CUDA "
                          "graph. Create the Context again with useCUDAGraphs=\"false\". %s",
                          second.message);
    omt_session_drop_state(session);
    const CUresult finished = cuStreamSynchronize(stream_of(session));
    if (finished != CUDA_SUCCESS)
        status = omt_cuda_check(finished, "running the model", error);
    if (status != OMT_OK)
        omt_cuda_graph_free(graph, session);
    return status;
}

void omt_cuda_graph_free(omt_cuda_graph *graph, omt_session *session) {
    if (graph->recording)
        cuGraphDestroy(graph->recording);
    if (graph->whole)
        cuGraphExecDestroy(graph->whole);
    if (graph->forward)
        cuGraphExecDestroy(graph->forward);
    omt_session_release_capture(session);
    free(graph->result.derivatives);
    *graph = (omt_cuda_graph){0};
}
