#include "platforms/cuda/runner.h"

#include "core/turns.h"
#include "platforms/common/scaling.h"
#include "platforms/cuda/streams.h"

static void explain_no_graph(omt_runner *runner, const char *reason) {
    omt_report *report = &runner->session->report;
    report->cuda_graph = false;
    omt_assign(report->reason, sizeof report->reason, reason);
}

omt_status omt_runner_create(omt_runner *runner, const omt_settings *settings,
                             const omt_session_spec *spec, omt_handover *handover, bool overlaps,
                             omt_gpu_load load, const omt_cuda_compiler *compiler,
                             omt_error *error) {
    *runner = (omt_runner){.handover = handover, .overlaps = overlaps};
    OMT_TRY(omt_cuda_gpu_create(&runner->gpu, compiler, error));
    runner->gpu.gpu.load = load;
    omt_session_spec placed = *spec;
    placed.placement.stream = handover->side;
    placed.placement.gpu = &runner->gpu.gpu;
    OMT_TRY(omt_handover_follow_pytorch(handover, error));
    OMT_TRY(omt_session_create(settings, &placed, &runner->session, error));
    runner->session->report.shared_context = !handover->foreign;
    const bool off = settings->graphs == OMT_GRAPHS_OFF;
    runner->graph_phase = off ? OMT_GRAPH_RULED_OUT : OMT_GRAPH_WANTED;
    explain_no_graph(runner,
                     off ? "useCUDAGraphs is \"false\"" : "the force has not yet been evaluated");
    return omt_transfer_create(&runner->transfer, runner->session, spec->system_atoms, handover,
                               compiler, error);
}

void omt_runner_free(omt_runner *runner) {
    omt_step_graph_free(&runner->step_graph);
    if (runner->session)
        omt_cuda_graph_free(&runner->graph, runner->session);
    omt_cuda_neighbors_free(runner->search);
    omt_transfer_free(&runner->transfer);
    omt_session_free(runner->session);
    omt_cuda_gpu_free(&runner->gpu);
}

static CUstream stream_of(const omt_runner *runner) {
    return omt_handover_stream(runner->handover);
}

/* ---- Inputs */

static omt_status ensure_search(omt_runner *runner, omt_error *error) {
    const omt_session *session = runner->session;
    if (runner->search && runner->search_dtype == session->plan.variant.dtype)
        return OMT_OK;
    const omt_neighbor_spec spec = omt_plan_neighbors(&session->plan, session->settings);
    OMT_CUDA(cuStreamSynchronize(stream_of(runner)), "running the model", error);
    omt_cuda_neighbors_free(runner->search);
    runner->search = NULL;
    runner->search_dtype = spec.dtype;
    return omt_cuda_neighbors_create(&spec, runner->transfer.exact, &runner->gpu.compiler,
                                     &runner->search, error);
}

/* The gather, and the search if there is one. */
static omt_status queue_inputs(omt_runner *runner, const omt_cuda_frame *frame, double nudge,
                               omt_error *error) {
    OMT_TRY(omt_transfer_gather(&runner->transfer, frame, nudge, error));
    if (runner->session->settings->cutoff == 0)
        return OMT_OK;
    OMT_TRY(ensure_search(runner, error));
    OMT_TRY(
        omt_cuda_neighbors_launch(runner->search, frame->conditions.box, stream_of(runner), error));
    runner->searching = true;
    return OMT_OK;
}

static void drop_graphs(omt_runner *runner, const char *reason) {
    omt_capture_lock();
    cuStreamSynchronize(stream_of(runner));
    omt_step_graph_free(&runner->step_graph);
    omt_cuda_graph_free(&runner->graph, runner->session);
    omt_capture_unlock();
    runner->graph_phase = OMT_GRAPH_WANTED;
    explain_no_graph(runner, reason);
}

/* Sets `redone` if work queued since the search saw a wrong list. A graph does not outlive the
 * arrays that it reads. */
static omt_status read_pair_count(omt_runner *runner, bool may_grow, bool *redone,
                                  omt_error *error) {
    *redone = false;
    if (!runner->searching)
        return OMT_OK;
    runner->searching = false;
    const int64_t capacity = omt_cuda_neighbors_count(runner->search).capacity;
    const omt_status status =
        omt_cuda_neighbors_finish(runner->search, may_grow, &runner->list, redone, error);
    if (runner->graph_phase == OMT_GRAPH_CAPTURED &&
        omt_cuda_neighbors_count(runner->search).capacity != capacity)
        drop_graphs(runner, "the neighbour list has just changed size");
    return status;
}

static omt_status feed_as(omt_runner *runner, const omt_cuda_frame *frame, double nudge,
                          bool may_grow, omt_error *error) {
    bool redone = false;
    OMT_TRY(queue_inputs(runner, frame, nudge, error));
    OMT_TRY(read_pair_count(runner, may_grow, &redone, error));
    omt_plan_bind(&runner->session->plan, (void *)(uintptr_t)runner->transfer.block,
                  frame->conditions.parameters, &runner->list);
    return OMT_OK;
}

static omt_status feed_probe(void *self, double nudge, const double *parameters, omt_error *error) {
    omt_runner *runner = self;
    omt_cuda_frame frame = runner->frame;
    frame.conditions.parameters = parameters;
    OMT_TRY(feed_as(runner, &frame, nudge, true, error));
    omt_session_note_neighbors(runner->session, &runner->list);
    return OMT_OK;
}

static omt_status feed(void *self, omt_error *error) {
    return feed_probe(self, 0, ((omt_runner *)self)->frame.conditions.parameters, error);
}

static omt_status feed_capture(void *self, double nudge, omt_error *error) {
    omt_runner *runner = self;
    return feed_as(runner, &runner->frame, nudge, false, error);
}

static omt_status read_scalar(void *self, const omt_array *scalar, double *value,
                              omt_error *error) {
    return omt_cuda_read(scalar, stream_of(self), value, error);
}

/* ---- The three ways to run the model */

static omt_feeder feeder_of(omt_runner *runner) {
    return (omt_feeder){feed, runner, feed_probe, read_scalar,
                        runner->frame.conditions.derivatives_unread};
}

/* Takes the capture lock, round running the model. A model that has its turn may create or destroy
 * a Context, which needs that lock, so the turn always comes first. Returns whether it took one. */
static bool lock_for_model(const omt_runner *runner) {
    const bool takes_turn = runner->session->takes_turns;
    if (takes_turn)
        omt_turn_begin();
    omt_capture_lock();
    return takes_turn;
}

static void unlock_for_model(bool took_turn) {
    omt_capture_unlock();
    if (took_turn)
        omt_turn_end();
}

static omt_status run_ordinary(omt_runner *runner, omt_error *error) {
    omt_session *session = runner->session;
    const omt_feeder feeder = feeder_of(runner);
    const bool may_load =
        !session->settled || session->settings->compile || omt_session_capture_obstacle(session);
    OMT_TRY(omt_handover_fork(runner->handover, error));
    const bool took_turn = may_load && lock_for_model(runner);
    const omt_status status =
        omt_session_evaluate(session, &feeder, runner->frame.request.forces, error);
    if (may_load)
        unlock_for_model(took_turn);
    return status;
}

static bool replays(const omt_runner *runner) {
    return runner->graph_phase == OMT_GRAPH_CAPTURED &&
           !omt_session_bypasses_graph(runner->session);
}

/* A model with no state is launched at once, and again in the rare case that the list grew. */
static omt_status run_in_parts(omt_runner *runner, omt_error *error) {
    bool redone = false;
    if (replays(runner))
        OMT_TRY(queue_inputs(runner, &runner->frame, 0, error));
    if (runner->graph.stateful)
        OMT_TRY(read_pair_count(runner, true, &redone, error));
    if (!replays(runner))
        return run_ordinary(runner, error);
    return omt_cuda_graph_launch(&runner->graph, runner->session, runner->frame.request.forces,
                                 stream_of(runner), error);
}

typedef struct {
    omt_step step;
    omt_gather_arguments gather;
    omt_surroundings_arguments surroundings;
    omt_post_arguments post;
    omt_scatter_arguments scatter;
} step_kernels;

/* Beside other forces the scatter has to wait for them, on OpenMM's stream. */
static void describe_step(omt_runner *runner, step_kernels *kernels) {
    const omt_transfer *transfer = &runner->transfer;
    omt_step *step = &kernels->step;
    omt_cuda_graph_point(&runner->graph, runner->session);
    omt_count counts[OMT_COUNTS] = {
        [OMT_FAILED_ASSERTION] = {(uintptr_t)runner->session->result.failed.data, 0}};
    const omt_cuda_launch gather =
        omt_transfer_gathering(transfer, &runner->frame, &kernels->gather);
    *step = (omt_step){{gather}, .before = 1};
    if (runner->search) {
        step->before = omt_cuda_neighbors_describe(runner->search, &gather, step->launches);
        counts[OMT_PAIR_COUNT] = omt_cuda_neighbors_count(runner->search);
    }
    if (runner->session->embedding)
        step->launches[step->before++] =
            omt_transfer_surrounding(transfer, &runner->frame, &kernels->surroundings);
    step->count = step->before;
    if (counts[OMT_FAILED_ASSERTION].needed)
        step->launches[step->count++] =
            omt_transfer_posting(transfer, &counts[OMT_FAILED_ASSERTION], &kernels->post);
    if (!runner->overlaps)
        step->launches[step->count++] =
            omt_transfer_scattering(transfer, &runner->frame, counts, &kernels->scatter);
}

static omt_status run_as_step(omt_runner *runner, omt_error *error) {
    if (runner->search)
        OMT_TRY(omt_cuda_neighbors_begin(runner->search, runner->frame.conditions.box,
                                         stream_of(runner), error));
    step_kernels kernels;
    describe_step(runner, &kernels);
    OMT_TRY(omt_step_graph_launch(&runner->step_graph, &kernels.step, stream_of(runner), error));
    runner->searching = runner->search != NULL;
    return OMT_OK;
}

omt_status omt_runner_launch(omt_runner *runner, bool unwatched, omt_error *error) {
    const bool as_step = unwatched && replays(runner) && runner->step_graph.executable;
    runner->phase = OMT_NO_RESULT;
    if (runner->overlaps || runner->handover->foreign)
        OMT_TRY(omt_handover_fork(runner->handover, error));
    OMT_TRY(omt_transfer_follow_order(&runner->transfer, &runner->frame, error));
    OMT_TRY(omt_session_follow_charges(runner->session, &runner->frame.conditions,
                                       stream_of(runner), error));
    OMT_TRY(as_step ? run_as_step(runner, error) : run_in_parts(runner, error));
    runner->phase = as_step ? OMT_QUEUED_AS_STEP : OMT_QUEUED;
    return OMT_OK;
}

/* ---- Counts */

static omt_status read_failed(const omt_runner *runner, bool posted, int64_t *failed,
                              omt_error *error) {
    const omt_array *array = &runner->session->result.failed;
    if (posted && array->data)
        return omt_transfer_await_count(&runner->transfer, failed, error);
    double value = 0;
    OMT_TRY(omt_cuda_read(array, stream_of(runner), &value, error));
    *failed = (int64_t)value;
    return OMT_OK;
}

/* Compiled code fails a check when it outgrows a capacity of its own or leaves a branch, as well as
 * on an assertion. An ordinary evaluation mends the first two, so only its failure is an error. */
static omt_status check_model(omt_runner *runner, bool *as_step, omt_error *error) {
    int64_t failed = 0;
    OMT_TRY(read_failed(runner, *as_step, &failed, error));
    if (failed != 0 && replays(runner)) {
        *as_step = false;
        drop_graphs(runner, "a check in the compiled model has just failed");
        OMT_TRY(run_ordinary(runner, error));
        OMT_TRY(read_failed(runner, false, &failed, error));
    }
    return omt_session_check_assertions(runner->session, failed, error);
}

static omt_status check_derivatives(omt_runner *runner, omt_error *error) {
    const omt_feeder feeder = feeder_of(runner);
    if (!replays(runner) ||
        !omt_session_doubts_derivatives(runner->session, feeder.derivatives_unread))
        return OMT_OK;
    OMT_TRY(omt_handover_fork(runner->handover, error));
    const bool took_turn = lock_for_model(runner);
    const omt_status status = omt_session_check_replayed(runner->session, &feeder, error);
    unlock_for_model(took_turn);
    return status;
}

omt_status omt_runner_confirm(omt_runner *runner, bool *scattered, omt_error *error) {
    bool as_step = runner->phase == OMT_QUEUED_AS_STEP;
    *scattered = false;
    if (runner->phase == OMT_ANSWERED)
        return omt_transfer_follow_order(&runner->transfer, &runner->frame, error);
    runner->phase = OMT_NO_RESULT;
    for (;;) {
        bool redone = false;
        OMT_TRY(read_pair_count(runner, true, &redone, error));
        if (!redone)
            break;
        as_step = false;
        OMT_TRY(run_in_parts(runner, error)); /* the model may have written over its inputs */
    }
    omt_session_note_neighbors(runner->session, &runner->list);
    OMT_TRY(check_model(runner, &as_step, error));
    OMT_TRY(check_derivatives(runner, error));
    runner->session->report.overlapped = runner->overlaps;
    runner->phase = OMT_ANSWERED;
    *scattered = as_step && !runner->overlaps;
    return OMT_OK;
}

/* Whatever is still to write to the host must do so before the next evaluation listens. */
void omt_runner_abandon(omt_runner *runner) {
    omt_error ignored;
    bool redone = false;
    read_pair_count(runner, true, &redone, &ignored);
    cuStreamSynchronize(stream_of(runner));
    runner->phase = OMT_NO_RESULT;
}

/* ---- Capture */

bool omt_runner_wants_capture(omt_runner *runner) {
    if (runner->graph_phase != OMT_GRAPH_WANTED || runner->session->held)
        return false;
    const char *obstacle = omt_session_capture_obstacle(runner->session);
    if (obstacle)
        explain_no_graph(runner, obstacle);
    return !obstacle;
}

/* Doing without costs only speed. A model with state cannot be launched before its count is read.
 */
static void add_step_graph(omt_runner *runner) {
    if (runner->handover->foreign || (runner->search && runner->graph.stateful) ||
        runner->session->settings->parameters.count > OMT_SCALARS_PER_LAUNCH ||
        omt_derivative_count(runner->session) > OMT_SCALARS_PER_LAUNCH)
        return;
    step_kernels kernels;
    omt_error ignored;
    describe_step(runner, &kernels);
    if (omt_step_graph_create(&runner->step_graph, runner->graph.recording, &kernels.step,
                              runner->overlaps, &ignored) != OMT_OK)
        omt_step_graph_free(&runner->step_graph);
}

static omt_status go_without_graph(omt_runner *runner, omt_status status, omt_error *error) {
    explain_no_graph(runner, error->message);
    if (!omt_runner_wants_capture(runner)) /* the warm-up has shown that it must wait */
        return OMT_OK;
    if (runner->session->settings->graphs == OMT_GRAPHS_AUTO) {
        runner->graph_phase = OMT_GRAPH_RULED_OUT;
        return OMT_OK;
    }
    return OMT_FAIL(error, status,
                    "The model cannot be captured in a CUDA graph: %s\nChange the model, or set "
                    "useCUDAGraphs to \"auto\" to run it without one.",
                    error->message);
}

omt_status omt_runner_capture(omt_runner *runner, omt_error *error) {
    omt_report *report = &runner->session->report;
    const omt_cuda_graph_setup setup = {feed_capture, runner, runner->overlaps};
    const double begun = omt_now();
    runner->phase = OMT_NO_RESULT;
    OMT_TRY(omt_handover_fork(runner->handover, error));
    const bool took_turn = lock_for_model(runner);
    const omt_status status =
        omt_cuda_graph_capture(&runner->graph, runner->session, &setup, error);
    if (status == OMT_OK)
        add_step_graph(runner);
    unlock_for_model(took_turn);
    report->capture += omt_now() - begun;
    if (status != OMT_OK)
        return status == OMT_UNAVAILABLE ? status : go_without_graph(runner, status, error);
    runner->graph_phase = OMT_GRAPH_CAPTURED;
    report->cuda_graph = true;
    report->captures++;
    return OMT_OK;
}
