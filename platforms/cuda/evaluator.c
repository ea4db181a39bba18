#include "platforms/cuda/evaluator.h"

#include "platforms/cuda/overlap.h"
#include "platforms/cuda/runner.h"
#include "platforms/cuda/streams.h"

#include <math.h>
#include <stdlib.h>

typedef enum {
    IDLE,
    STARTED,
    SKIPPED, /* the force is switched off, or the positions are marked (see overflow.h) */
} evaluation_phase;

struct omt_evaluator {
    omt_handover handover;
    omt_runner runner;
    omt_overflow *overflow;
    omt_dtype dtype; /* of OpenMM's positions */
    int devices;
    bool paces_host;
    CUstream own_stream; /* that OpenMM has been moved to, or NULL */
    evaluation_phase phase;
    double skipped_energy;
};

static omt_status set_up(omt_evaluator *evaluator, const omt_settings *settings,
                         const omt_session_spec *spec, const omt_cuda_context *context,
                         omt_error *error) {
    omt_handover *handover = &evaluator->handover;
    evaluator->overflow = context->overflow;
    evaluator->dtype = spec->dtype;
    evaluator->devices = context->devices;
    OMT_TRY(omt_handover_create(handover, spec->placement.device, error));
    /* With several devices OpenMM's callbacks run on a worker thread. */
    const bool overlaps = !handover->foreign && context->devices == 1 &&
                          omt_overlap_suits(context->kernels, context->num_kernels);
    evaluator->paces_host = omt_overlap_paces_host(spec->system_atoms);
    const omt_gpu_load load =
        overlaps ? omt_overlap_load(context->kernels, context->num_kernels, spec->system_atoms)
                 : OMT_GPU_FREE;
    omt_handover_enter_primary(handover);
    omt_capture_lock();
    const omt_status status = omt_runner_create(&evaluator->runner, settings, spec, handover,
                                                overlaps, load, &context->compiler, error);
    omt_capture_unlock();
    omt_handover_leave(handover);
    return status;
}

omt_status omt_evaluator_create(const omt_settings *settings, const omt_session_spec *spec,
                                const omt_cuda_context *context, omt_evaluator **evaluator,
                                omt_error *error) {
    omt_evaluator *created = calloc(1, sizeof *created);
    if (!created)
        return OMT_OUT_OF_MEMORY(error);
    const omt_status status = set_up(created, settings, spec, context, error);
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
    omt_handover_enter_primary(&evaluator->handover);
    cuCtxSynchronize();
    omt_runner_free(&evaluator->runner);
    omt_handover_free(&evaluator->handover);
    omt_handover_leave(&evaluator->handover);
    omt_stream_return(evaluator->own_stream);
    omt_capture_unlock();
    free(evaluator);
}

omt_session *omt_evaluator_session(omt_evaluator *evaluator) {
    return evaluator->runner.session;
}

bool omt_evaluator_overlaps(const omt_evaluator *evaluator) {
    return evaluator->runner.overlaps;
}

bool omt_evaluator_starts_first(const omt_evaluator *evaluator) {
    return evaluator->runner.overlaps && evaluator->runner.graph_phase == OMT_GRAPH_CAPTURED;
}

/* Among Contexts in several threads, some stream is always waiting. */
omt_status omt_evaluator_pace(const omt_evaluator *evaluator, omt_error *error) {
    if (!evaluator->paces_host || !omt_evaluator_starts_first(evaluator) ||
        evaluator->handover.openmm)
        return OMT_OK;
    return omt_handover_await_model(&evaluator->handover, error);
}

/* Only a force of the outermost Context moves it, and the inner Contexts move with it. */
omt_status omt_evaluator_choose_stream(omt_evaluator *evaluator, const void *id, bool nested,
                                       CUstream *stream, omt_error *error) {
    if (!*stream && !nested && evaluator->devices == 1 && !evaluator->handover.foreign &&
        omt_default_stream_is_contended(id)) {
        OMT_TRY(omt_stream_borrow(OMT_OPENMM_STREAM, &evaluator->own_stream, error));
        *stream = evaluator->own_stream;
    }
    evaluator->handover.openmm = *stream;
    return OMT_OK;
}

/* An error, ours or another force's, can cut an evaluation off before its finish. */
static void abandon(omt_evaluator *evaluator) {
    omt_error ignored;
    omt_runner_abandon(&evaluator->runner);
    omt_handover_join(&evaluator->handover, &ignored);
    evaluator->phase = IDLE;
}

/* ---- Forces that overflowed */

static omt_status download(const omt_evaluator *evaluator, const omt_array *array, omt_array *copy,
                           omt_error *error) {
    omt_handover_enter_openmm(&evaluator->handover);
    const omt_status status = omt_cuda_download(array, evaluator->handover.openmm, copy, error);
    omt_handover_leave(&evaluator->handover);
    return status;
}

/* Hears of a mark that an unwatched step has made, and makes the evaluation SKIPPED if a position
 * is still marked. */
static omt_status review_marks(omt_evaluator *evaluator, omt_error *error) {
    const omt_cuda_frame *frame = &evaluator->runner.frame;
    volatile omt_mailbox *mailbox = evaluator->runner.transfer.mailbox;
    if (mailbox->marked) {
        OMT_TRY(omt_handover_wait(&evaluator->handover, error)); /* later steps may mark too */
        mailbox->marked = 0;
        omt_overflow_note_mark(evaluator->overflow);
    }
    if (!evaluator->overflow->marked)
        return OMT_OK;
    const omt_array on_device = {
        (void *)(uintptr_t)frame->posq, evaluator->dtype, 2, {frame->order.particles, 4}};
    omt_array posq;
    OMT_TRY(download(evaluator, &on_device, &posq, error));
    const omt_status status =
        omt_overflow_review(evaluator->overflow, &posq, &evaluator->skipped_energy, error);
    free(posq.data);
    if (status == OMT_OK && evaluator->overflow->marked)
        evaluator->phase = SKIPPED;
    return status;
}

/* The search or an assertion may have met a mark that the host had not yet heard of. */
static omt_status recover(omt_evaluator *evaluator, omt_status status, omt_error *error) {
    abandon(evaluator);
    if (!evaluator->runner.transfer.mailbox->marked)
        return status;
    OMT_TRY(review_marks(evaluator, error));
    return evaluator->phase == SKIPPED ? OMT_OK : status;
}

static omt_status collect_excess(omt_evaluator *evaluator, omt_error *error) {
    const omt_runner *runner = &evaluator->runner;
    const omt_result *result = &runner->session->result;
    omt_array forces;
    OMT_TRY(omt_cuda_download(&result->forces, evaluator->handover.side, &forces, error));
    const omt_status status =
        omt_overflow_collect(evaluator->overflow, &runner->transfer.slots, &forces,
                             runner->frame.conditions.scale * result->sign, error);
    free(forces.data);
    return status;
}

/* The model has run on an earlier value of a position that is not finite. */
static omt_status answer_nan(omt_evaluator *evaluator, double *energy, omt_error *error) {
    const omt_runner *runner = &evaluator->runner;
    OMT_TRY(omt_session_check_lost(runner->session, error));
    *energy = NAN;
    return omt_overflow_add_nan(evaluator->overflow,
                                omt_settings_particle(runner->session->settings, 0), error);
}

/* ---- An evaluation */

/* Whether the host must see the outcome. */
static bool is_watched(const omt_evaluator *evaluator) {
    const omt_request *request = &evaluator->runner.frame.request;
    return request->energy || !request->in_step || evaluator->handover.foreign;
}

static omt_status start(omt_evaluator *evaluator, omt_error *error) {
    omt_runner *runner = &evaluator->runner;
    omt_request *request = &runner->frame.request;
    const double scale = runner->frame.conditions.scale;
    evaluator->phase = omt_session_skips(runner->session, scale) ? SKIPPED : STARTED;
    evaluator->skipped_energy = 0;
    OMT_TRY(omt_overflow_begin(evaluator->overflow, request, error));
    OMT_TRY(review_marks(evaluator, error));
    request->forces = request->forces && scale != 0;
    if (evaluator->phase == SKIPPED)
        runner->phase = OMT_NO_RESULT;
    if (evaluator->phase == SKIPPED || (request->repeated && runner->phase == OMT_ANSWERED))
        return OMT_OK;
    return omt_runner_launch(runner, request->forces && !is_watched(evaluator), error);
}

omt_status omt_evaluator_start(omt_evaluator *evaluator, const omt_cuda_frame *frame,
                               omt_error *error) {
    omt_handover_enter_primary(&evaluator->handover);
    if (evaluator->phase != IDLE)
        abandon(evaluator);
    evaluator->runner.frame = *frame;
    omt_status status = start(evaluator, error);
    if (status != OMT_OK)
        status = recover(evaluator, status, error);
    omt_handover_leave(&evaluator->handover);
    return status;
}

static omt_status scatter_and_wait(omt_evaluator *evaluator, bool captures, double *energy,
                                   omt_error *error) {
    omt_runner *runner = &evaluator->runner;
    OMT_TRY(omt_transfer_scatter(&runner->transfer, &runner->frame, true, error));
    OMT_TRY(review_marks(evaluator, error));
    if (evaluator->phase == SKIPPED)
        return OMT_OK;
    if (runner->transfer.mailbox->lost)
        return answer_nan(evaluator, energy, error);
    *energy = runner->transfer.mailbox->energy;
    if (runner->transfer.mailbox->overflowed)
        return collect_excess(evaluator, error);
    /* A graph is checked against an ordinary evaluation, which proves nothing if both are NaN. */
    if (captures && isfinite(*energy))
        OMT_TRY(omt_runner_capture(runner, error));
    return omt_handover_join(&evaluator->handover, error);
}

static omt_status finish(omt_evaluator *evaluator, bool valid, double *energy, omt_error *error) {
    omt_runner *runner = &evaluator->runner;
    bool scattered = false;
    OMT_TRY(omt_runner_confirm(runner, &scattered, error));
    OMT_TRY(omt_handover_join(&evaluator->handover, error));
    /* OpenMM's redo reuses this result, which a capture would replace. */
    const bool captures = valid && omt_runner_wants_capture(runner);
    if (captures || is_watched(evaluator))
        return scatter_and_wait(evaluator, captures, energy, error);
    return scattered ? OMT_OK
                     : omt_transfer_scatter(&runner->transfer, &runner->frame, false, error);
}

omt_status omt_evaluator_finish(omt_evaluator *evaluator, bool valid, double *energy,
                                omt_error *error) {
    omt_handover_enter_primary(&evaluator->handover);
    *energy = 0;
    omt_status status =
        evaluator->phase == STARTED ? finish(evaluator, valid, energy, error) : OMT_OK;
    if (status != OMT_OK)
        status = recover(evaluator, status, error);
    if (evaluator->phase == SKIPPED)
        *energy = evaluator->skipped_energy;
    evaluator->phase = IDLE;
    omt_handover_leave(&evaluator->handover);
    return status;
}

omt_status omt_evaluator_pause(omt_evaluator *evaluator, CUstream stream, omt_error *error) {
    omt_handover *handover = &evaluator->handover;
    omt_handover_enter_primary(handover);
    handover->openmm = stream;
    if (evaluator->phase != IDLE)
        abandon(evaluator);
    OMT_TRY(omt_handover_wait(handover, error));
    return omt_handover_follow_pytorch(handover, error);
}

void omt_evaluator_resume(omt_evaluator *evaluator) {
    cuStreamSynchronize(evaluator->handover.side);
    omt_handover_leave(&evaluator->handover);
}
