#include "platforms/cuda/evaluator.h"

#include "platforms/cuda/fused.h"
#include "platforms/cuda/graph.h"
#include "platforms/cuda/neighbors.h"
#include "platforms/cuda/streams.h"
#include "platforms/cuda/tenants.h"

#include <math.h>
#include <stdlib.h>

struct omt_evaluator {
    omt_session *session;
    omt_cuda_compiler compiler;
    CUcontext primary;
    bool shared; /* OpenMM's context is the primary one */
    CUstream side;
    CUevent forked, joined;
    omt_exchange exchange;
    omt_cuda_neighbors *search;
    omt_dtype search_dtype;
    omt_neighbor_list list;
    omt_graph graph;
    omt_fused fused;
    bool graphs_ruled_out;
    omt_overflow overflow;
    bool unwatched; /* steps have been queued since the mailbox was last read */
    bool answered;  /* the session's result is that of the last evaluation */

    /* The evaluation in progress. */
    omt_cuda_frame frame;
    CUstream stream; /* OpenMM's or the side stream */
    bool unjoined;   /* OpenMM's stream does not yet wait for the side stream */
    bool counting;   /* the neighbour search has been launched, and not finished */
    bool scattered;  /* the launch included the scatter */
};

static void enter(const omt_evaluator *evaluator) {
    if (!evaluator->shared)
        cuCtxPushCurrent(evaluator->primary);
}

static void leave(const omt_evaluator *evaluator) {
    if (!evaluator->shared)
        cuCtxPopCurrent(NULL);
}

static omt_status set_up(omt_evaluator *evaluator, const omt_settings *settings,
                         omt_session_spec spec, CUcontext openmm, omt_error *error) {
    OMT_TRY(omt_stream_borrow(OMT_MODEL_STREAM, &evaluator->side, error));
    OMT_CUDA(cuEventCreate(&evaluator->forked, CU_EVENT_DISABLE_TIMING), "creating an event",
             error);
    OMT_CUDA(cuEventCreate(&evaluator->joined, CU_EVENT_DISABLE_TIMING), "creating an event",
             error);
    spec.placement.stream = evaluator->side;
    OMT_TRY(omt_session_create(settings, &spec, &evaluator->session, error));
    omt_report *report = &evaluator->session->report;
    report->shared_context = evaluator->shared;
    evaluator->graphs_ruled_out = settings->graphs == OMT_GRAPHS_OFF;
    omt_assign(report->reason, sizeof report->reason,
               evaluator->graphs_ruled_out ? "useCUDAGraphs is \"false\""
                                           : "the force has not yet been evaluated");
    return omt_exchange_create(&evaluator->exchange, evaluator->session, spec.system_atoms,
                               evaluator->shared ? NULL : openmm, &evaluator->compiler, error);
}

omt_status omt_evaluator_create(const omt_settings *settings, const omt_session_spec *spec,
                                const omt_cuda_compiler *compiler, omt_evaluator **evaluator,
                                omt_error *error) {
    CUcontext openmm = NULL;
    CUcontext primary = NULL;
    CUdevice device = 0;
    OMT_CUDA(cuCtxGetCurrent(&openmm), "opening the device", error);
    OMT_CUDA(cuDeviceGet(&device, spec->placement.device), "opening the device", error);
    OMT_CUDA(omt_primary_context(device, &primary), "opening the device for PyTorch", error);
    omt_evaluator *created = calloc(1, sizeof *created);
    if (!created)
        return OMT_OUT_OF_MEMORY(error);
    created->compiler = *compiler;
    created->primary = primary;
    created->shared = openmm == primary;
    enter(created);
    omt_capture_lock();
    const omt_status status = set_up(created, settings, *spec, openmm, error);
    omt_capture_unlock();
    leave(created);
    if (status == OMT_OK)
        *evaluator = created;
    else
        omt_evaluator_free(created);
    return status;
}

void omt_evaluator_free(omt_evaluator *evaluator) {
    if (!evaluator)
        return;
    omt_capture_lock();
    cuCtxSynchronize();
    enter(evaluator);
    cuCtxSynchronize();
    omt_fused_free(&evaluator->fused);
    if (evaluator->session)
        omt_graph_free(&evaluator->graph, evaluator->session);
    omt_cuda_neighbors_free(evaluator->search);
    omt_exchange_free(&evaluator->exchange);
    omt_session_free(evaluator->session);
    if (evaluator->forked)
        cuEventDestroy(evaluator->forked);
    if (evaluator->joined)
        cuEventDestroy(evaluator->joined);
    omt_stream_return(evaluator->side);
    leave(evaluator);
    omt_capture_unlock();
    free(evaluator);
}

omt_session *omt_evaluator_session(omt_evaluator *evaluator) {
    return evaluator->session;
}

/* Moves the evaluation to the side stream, after what OpenMM has queued. Between two contexts the
 * gather does the waiting. */
static omt_status fork_side(omt_evaluator *evaluator, omt_error *error) {
    evaluator->stream = evaluator->side;
    evaluator->unjoined = true;
    if (!evaluator->shared)
        return OMT_OK;
    OMT_CUDA(cuEventRecord(evaluator->forked, evaluator->frame.stream), "forking a stream", error);
    OMT_CUDA(cuStreamWaitEvent(evaluator->side, evaluator->forked, 0), "forking a stream", error);
    return OMT_OK;
}

static omt_status join_side(omt_evaluator *evaluator, omt_error *error) {
    if (!evaluator->unjoined)
        return OMT_OK;
    evaluator->unjoined = false;
    const char *action = "running the model";
    if (!evaluator->shared)
        return omt_cuda_check(cuStreamSynchronize(evaluator->side), action, error);
    OMT_CUDA(cuEventRecord(evaluator->joined, evaluator->side), action, error);
    OMT_CUDA(cuStreamWaitEvent(evaluator->frame.stream, evaluator->joined, 0), action, error);
    return OMT_OK;
}

static omt_status gather(void *self, double nudge, omt_error *error) {
    omt_evaluator *evaluator = self;
    return omt_exchange_gather(&evaluator->exchange, &evaluator->frame, nudge, evaluator->stream,
                               error);
}

static omt_status launch_search(omt_evaluator *evaluator, omt_error *error) {
    const omt_session *session = evaluator->session;
    if (session->settings->cutoff == 0)
        return OMT_OK;
    if (!evaluator->search || evaluator->search_dtype != session->plan.variant.dtype) {
        const omt_neighbor_spec spec = omt_plan_neighbors(&session->plan, session->settings);
        OMT_CUDA(cuStreamSynchronize(evaluator->stream), "running the model", error);
        omt_cuda_neighbors_free(evaluator->search);
        evaluator->search = NULL;
        OMT_TRY(omt_cuda_neighbors_create(&spec, &evaluator->compiler, &evaluator->search, error));
        evaluator->search_dtype = spec.dtype;
    }
    OMT_TRY(omt_cuda_neighbors_launch(evaluator->search, evaluator->exchange.exact,
                                      evaluator->frame.conditions.box, evaluator->stream, error));
    evaluator->counting = true;
    return OMT_OK;
}

static void drop_graph(omt_evaluator *evaluator) {
    omt_report *report = &evaluator->session->report;
    omt_capture_lock();
    cuStreamSynchronize(evaluator->stream);
    omt_graph_free(&evaluator->graph, evaluator->session);
    omt_capture_unlock();
    report->cuda_graph = false;
    omt_assign(report->reason, sizeof report->reason, "the neighbour list has just changed size");
}

/* Sets `redone` if work queued since the launch saw a wrong list. A graph does not outlive the
 * arrays that it reads. */
static omt_status finish_search(omt_evaluator *evaluator, bool *redone, omt_error *error) {
    *redone = false;
    if (!evaluator->counting)
        return OMT_OK;
    evaluator->counting = false;
    const int64_t capacity = evaluator->list.capacity;
    const omt_status status =
        omt_cuda_neighbors_finish(evaluator->search, &evaluator->list, redone, error);
    if (evaluator->graph.whole && (status != OMT_OK || evaluator->list.capacity != capacity))
        drop_graph(evaluator);
    if (status == OMT_OK)
        omt_session_note_neighbors(evaluator->session, &evaluator->list);
    return status;
}

static omt_status feed(void *self, omt_error *error) {
    omt_evaluator *evaluator = self;
    bool redone = false;
    OMT_TRY(gather(evaluator, 0, error));
    OMT_TRY(launch_search(evaluator, error));
    OMT_TRY(finish_search(evaluator, &redone, error));
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    omt_plan_bind(&evaluator->session->plan, (void *)(uintptr_t)evaluator->exchange.block,
                  evaluator->frame.conditions.parameters, &evaluator->list);
    return OMT_OK;
}

static omt_status run_ordinary(omt_evaluator *evaluator, omt_error *error) {
    omt_session *session = evaluator->session;
    const omt_feeder feeder = {feed, evaluator};
    const bool may_compile = !session->settled || session->settings->compile;
    OMT_TRY(fork_side(evaluator, error));
    if (may_compile)
        omt_capture_lock();
    const omt_status status =
        omt_session_evaluate(session, &feeder, evaluator->frame.request.forces, error);
    if (may_compile)
        omt_capture_unlock();
    return status;
}

static omt_status run_model(omt_evaluator *evaluator, omt_error *error) {
    const omt_graph *graph = &evaluator->graph;
    if (!graph->whole)
        return run_ordinary(evaluator, error);
    const bool whole = evaluator->frame.request.forces || !graph->forward;
    return omt_cuda_check(cuGraphLaunch(whole ? graph->whole : graph->forward, evaluator->stream),
                          "launching the model's graph", error);
}

/* After an overflow in an earlier step, this one is watched: it fails if the NaN is still there. */
static bool is_watched(const omt_evaluator *evaluator) {
    return evaluator->frame.request.energy || !evaluator->frame.in_step ||
           evaluator->exchange.mailbox->overflowed || !evaluator->shared;
}

static omt_status start(omt_evaluator *evaluator, omt_error *error) {
    const omt_cuda_frame *frame = &evaluator->frame;
    evaluator->scattered = false;
    OMT_TRY(omt_overflow_check(&evaluator->overflow, &frame->request, error));
    if (frame->request.repeated && evaluator->answered)
        return OMT_OK;
    evaluator->answered = false;
    if (!evaluator->graph.whole)
        return run_ordinary(evaluator, error);
    evaluator->stream = frame->stream;
    if (frame->overlap || !evaluator->shared)
        OMT_TRY(fork_side(evaluator, error));
    if (evaluator->fused.executable && frame->request.forces && !is_watched(evaluator)) {
        evaluator->scattered = evaluator->fused.scatter != NULL;
        return omt_fused_launch(&evaluator->fused, &evaluator->exchange, frame, evaluator->stream,
                                error);
    }
    OMT_TRY(gather(evaluator, 0, error));
    OMT_TRY(launch_search(evaluator, error));
    /* A model with no state is launched at once, and again in the rare case that the list grew. */
    bool redone = false;
    if (evaluator->graph.stateful)
        OMT_TRY(finish_search(evaluator, &redone, error));
    return run_model(evaluator, error);
}

/* An error, ours or another force's, can cut an evaluation off before its finish. */
static void tidy(omt_evaluator *evaluator) {
    omt_error ignored;
    bool redone = false;
    finish_search(evaluator, &redone, &ignored);
    join_side(evaluator, &ignored);
}

omt_status omt_evaluator_start(omt_evaluator *evaluator, const omt_cuda_frame *frame,
                               omt_error *error) {
    enter(evaluator);
    tidy(evaluator);
    evaluator->frame = *frame;
    const omt_status status = start(evaluator, error);
    if (status != OMT_OK)
        tidy(evaluator);
    leave(evaluator);
    return status;
}

static omt_status capture(omt_evaluator *evaluator, omt_error *error) {
    omt_session *session = evaluator->session;
    omt_report *report = &session->report;
    const omt_gatherer gatherer = {gather, evaluator};
    const double begun = omt_now();
    evaluator->stream = evaluator->side;
    evaluator->answered = false;
    omt_capture_lock();
    const omt_status status = omt_graph_capture(&evaluator->graph, session, &gatherer, error);
    if (status == OMT_OK)
        omt_fused_create(&evaluator->fused, evaluator->graph.recording, &evaluator->exchange,
                         &evaluator->frame);
    omt_capture_unlock();
    report->capture += omt_now() - begun;
    report->cuda_graph = status == OMT_OK;
    report->captures += status == OMT_OK;
    if (status == OMT_OK || status == OMT_UNAVAILABLE)
        return status;
    omt_assign(report->reason, sizeof report->reason, error->message);
    evaluator->graphs_ruled_out = session->settings->graphs == OMT_GRAPHS_AUTO;
    if (evaluator->graphs_ruled_out)
        return OMT_OK;
    return OMT_FAIL(error, status,
                    "The model cannot be captured in a CUDA graph: %s\nChange the model, or set "
                    "useCUDAGraphs to \"auto\" to run it without one.",
                    error->message);
}

static omt_status finish(omt_evaluator *evaluator, bool valid, double *energy, omt_error *error) {
    const omt_request *request = &evaluator->frame.request;
    volatile omt_mailbox *mailbox = evaluator->exchange.mailbox;
    bool redone = false;
    OMT_TRY(finish_search(evaluator, &redone, error));
    if (redone && evaluator->graph.whole) /* the model may have written over its inputs */
        OMT_TRY(gather(evaluator, 0, error));
    if (redone)
        OMT_TRY(run_model(evaluator, error));
    OMT_TRY(join_side(evaluator, error));
    evaluator->answered = true;
    evaluator->session->report.overlapped = evaluator->frame.overlap;

    /* OpenMM's redo reuses this result, which a capture would replace. */
    const bool capture_due = valid && !evaluator->graph.whole && !evaluator->graphs_ruled_out &&
                             !evaluator->session->held;
    *energy = 0;
    if (evaluator->scattered || !(capture_due || is_watched(evaluator))) {
        evaluator->unwatched = true;
        evaluator->overflow.dropped = false;
        if (evaluator->scattered)
            return OMT_OK;
        return omt_exchange_scatter(&evaluator->exchange, &evaluator->frame, false, error);
    }
    if (evaluator->unwatched) /* an earlier step could yet write to the mailbox */
        OMT_TRY(omt_exchange_wait(&evaluator->exchange, evaluator->frame.stream, error));
    evaluator->unwatched = false;
    mailbox->overflowed = 0;
    OMT_TRY(omt_exchange_scatter(&evaluator->exchange, &evaluator->frame, true, error));
    const bool overflowed = mailbox->overflowed;
    mailbox->overflowed = 0;
    *energy = mailbox->energy;
    OMT_TRY(omt_overflow_report(&evaluator->overflow, request, overflowed, energy, error));
    /* A graph is checked against an ordinary evaluation, which proves nothing if both are NaN. */
    return capture_due && isfinite(*energy) ? capture(evaluator, error) : OMT_OK;
}

omt_status omt_evaluator_finish(omt_evaluator *evaluator, bool valid, double *energy,
                                omt_error *error) {
    enter(evaluator);
    const omt_status status = finish(evaluator, valid, energy, error);
    if (status != OMT_OK)
        tidy(evaluator);
    leave(evaluator);
    return status;
}

omt_status omt_evaluator_pause(omt_evaluator *evaluator, CUstream stream, omt_error *error) {
    enter(evaluator);
    tidy(evaluator);
    return omt_exchange_wait(&evaluator->exchange, stream, error);
}

void omt_evaluator_resume(omt_evaluator *evaluator) {
    cuStreamSynchronize(evaluator->side);
    leave(evaluator);
}
