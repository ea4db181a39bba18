/* Evaluating a session's model. */
#include "core/session.h"

#include "core/failure.h"
#include "core/probe.h"
#include "core/turns.h"

#include <time.h>

double omt_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

omt_call omt_session_call(const omt_session *session, omt_mode mode, bool forces) {
    omt_call call = {.mode = mode,
                     .count = session->plan.count,
                     .inputs = session->plan.inputs,
                     .forces = forces,
                     .context = session->context};
    if (session->embedding)
        call.potential = omt_embedding_potential(session->embedding, session->plan.variant.dtype);
    return call;
}

int omt_session_rows(const omt_session *session) {
    return session->embedding ? omt_embedding_charges(session->embedding)->rows
                              : session->plan.atoms;
}

const int *omt_session_particles(const omt_session *session) {
    return session->embedding ? omt_embedding_charges(session->embedding)->particles
                              : session->settings->particles;
}

omt_status omt_session_follow_charges(omt_session *session, const omt_conditions *conditions,
                                      void *stream, omt_error *error) {
    if (!session->embedding)
        return OMT_OK;
    return omt_embedding_follow(session->embedding, conditions->parameters,
                                session->settings->parameters.count, stream, error);
}

static omt_gradients gradients_of(const omt_session *session, bool forces) {
    const int skipped = forces && session->layout.forces < 0 ? 0 : 1;
    return (omt_gradients){
        .energy = session->layout.energy,
        .count = 1 + session->settings->derivatives.count - skipped,
        .inputs = session->plan.differentiated + skipped,
    };
}

static omt_status fetch(omt_session *session, int item, omt_array *array, omt_error *error) {
    return omt_failure_explain(session->engine->fetch(session->instance, item, array, error),
                               "while its result was read", error);
}

static omt_status fetch_failed(omt_session *session, omt_error *error) {
    omt_array *failed = &session->result.failed;
    failed->data = NULL;
    if (session->layout.failed >= 0)
        return fetch(session, session->layout.failed, failed, error);
    if (session->assertions && session->assertions->count > 0)
        return session->engine->compiler->fetch_failed(session->instance, failed, error);
    return OMT_OK;
}

static omt_status forward_model(omt_session *session, const omt_call *call, omt_error *error) {
    const omt_status status =
        session->engine->forward(session->instance, call, &session->returned, error);
    /* As in openmm-torch, the error of a PythonTorchForce has exactly its function's message. */
    if (status == OMT_MODEL_ERROR && omt_model_form(session->settings->model) == OMT_COMPUTATION)
        return status;
    OMT_TRY(omt_failure_explain(status, "in forward()", error));
    OMT_TRY(omt_outputs_check(&session->returned, session->settings, &session->plan,
                              &session->layout, error));
    if (!session->settled || !session->settings->compile)
        OMT_TRY(omt_outputs_check_charge_gradient(&session->returned, &session->layout, error));
    const bool all = (session->held && !session->plan.contract->portable) ||
                     (call->mode == OMT_CAPTURE && session->engine->capture);
    for (int i = 0; i < session->returned.count && all; i++)
        if (omt_outputs_offers(&session->returned.items[i]))
            OMT_TRY(fetch(session, i, &session->outputs[i], error));
    OMT_TRY(fetch_failed(session, error));
    return fetch(session, session->layout.energy, &session->result.energy, error);
}

/* Returns `status`, unless that is OMT_OK and the join fails. */
static omt_status join_embedding(const omt_session *session, omt_status status, omt_error *error) {
    omt_error ignored;
    const omt_status joined =
        omt_embedding_join(session->embedding, status == OMT_OK ? error : &ignored);
    return status == OMT_OK ? joined : status;
}

static omt_status forward(omt_session *session, omt_mode mode, bool forces, omt_error *error) {
    const omt_call call = omt_session_call(session, mode, forces);
    if (!session->embedding)
        return forward_model(session, &call, error);
    OMT_TRY(omt_embedding_begin(session->embedding, session->plan.variant.dtype, error));
    if (call.potential.data && !session->plan.contract->portable)
        OMT_TRY(omt_embedding_join(session->embedding, error));
    const omt_status status = forward_model(session, &call, error);
    if (status != OMT_OK)
        return join_embedding(session, status, error);
    return omt_embedding_add_energy(session->embedding, &session->result.energy, error);
}

omt_status omt_session_forward(omt_session *session, omt_mode mode, omt_error *error) {
    return forward(session, mode, true, error);
}

omt_status omt_session_output(omt_session *session, const char *name, omt_array *array,
                              omt_error *error) {
    int item = 0;
    OMT_TRY(omt_outputs_find(&session->returned, name, &item, error));
    if (session->plan.contract->portable) /* each of its items costs a pass of its own */
        return fetch(session, item, array, error);
    *array = session->outputs[item];
    return OMT_OK;
}

static omt_status fetch_derivatives(omt_session *session, omt_error *error) {
    for (int i = 0; i < session->settings->derivatives.count; i++) {
        const int parameter = session->plan.differentiated[1 + i] - session->plan.first_parameter;
        OMT_TRY(fetch(session, session->layout.first_derivative + parameter,
                      &session->result.derivatives[i], error));
    }
    return OMT_OK;
}

static omt_status differentiate(omt_session *session, bool forces, omt_error *error) {
    const omt_gradients wanted = gradients_of(session, forces);
    if (wanted.count == 0)
        return OMT_OK;
    if (!session->engine->differentiate)
        return OMT_FAIL(error, OMT_INVALID, "The %s engine takes no gradients.",
                        session->engine->name);
    const bool by_positions = wanted.inputs == session->plan.differentiated;
    omt_array *arrays = session->gradients + !by_positions;
    OMT_TRY(omt_failure_explain(
        session->engine->differentiate(session->instance, &wanted, arrays, error),
        "in its backward pass", error));
    if (by_positions) {
        session->result.forces = arrays[0];
        session->gradient = arrays[0].data ? OMT_YES : OMT_NO;
    }
    return OMT_OK;
}

static omt_status backward(omt_session *session, bool forces, omt_error *error) {
    omt_result *result = &session->result;
    const bool returned = session->layout.forces >= 0;
    result->forces.data = NULL;
    result->sign = returned ? 1 : -1;
    if (returned)
        session->gradient = OMT_YES;
    if (forces && returned)
        OMT_TRY(fetch(session, session->layout.forces, &result->forces, error));
    if (session->layout.first_derivative >= 0)
        return fetch_derivatives(session, error);
    if (!returned && session->plan.variant.no_gradient)
        return OMT_FAIL(error, OMT_MODEL_ERROR,
                        "The model changes its positions in place or leaves PyTorch, so it has no "
                        "gradient. Write x = x * 10, not x *= 10, or return the forces too.");
    /* A capture may follow an evaluation of the energy alone, and must know of a missing gradient
     * first. If that backward pass fails, the capture will say so. */
    if (forces || session->gradient != OMT_UNSTATED || !session->placement.stream ||
        session->settings->graphs == OMT_GRAPHS_OFF)
        return differentiate(session, forces, error);
    session->gradient = OMT_YES;
    const omt_status status = differentiate(session, true, error);
    result->forces.data = NULL;
    return status == OMT_MODEL_ERROR && session->settings->derivatives.count == 0 ? OMT_OK : status;
}

static omt_status backward_embedded(omt_session *session, bool forces, omt_error *error) {
    omt_array charges = {0};
    if (forces && session->layout.charges >= 0)
        OMT_TRY(fetch(session, session->layout.charges, &charges, error));
    if (forces)
        OMT_TRY(omt_embedding_sum_forces(session->embedding, &charges, error));
    return backward(session, forces, error);
}

omt_status omt_session_backward(omt_session *session, bool forces, omt_error *error) {
    omt_result *result = &session->result;
    if (!session->embedding)
        return backward(session, forces, error);
    OMT_TRY(join_embedding(session, backward_embedded(session, forces, error), error));
    if (!forces)
        return OMT_OK;
    return omt_embedding_add_forces(session->embedding, &result->forces, &result->sign, error);
}

static omt_status run(omt_session *session, omt_mode mode, bool forces, omt_error *error) {
    OMT_TRY(forward(session, mode, forces, error));
    return omt_session_backward(session, forces, error);
}

omt_status omt_session_run(omt_session *session, omt_mode mode, omt_error *error) {
    if (!session->takes_turns)
        return run(session, mode, true, error);
    omt_turn_begin();
    const omt_status status = run(session, mode, true, error);
    omt_turn_end();
    return status;
}

static omt_status attempt(omt_session *session, const omt_feeder *feeder, bool forces,
                          omt_error *error) {
    OMT_TRY(feeder->feed(feeder->self, error));
    return run(session, OMT_ORDINARY, forces, error);
}

/* Changes the plan in the way that a failure of this cause suggests, unless it already has been or
 * the contract has settled the matter. */
static bool adapt(omt_session *session, const omt_variant *usual, omt_cause cause) {
    const omt_contract *contract = session->plan.contract;
    omt_variant *variant = &session->plan.variant;
    if (contract->built || contract->portable)
        return false;
    if (omt_model_form(session->settings->model) == OMT_PACKAGE) /* its errors say nothing */
        cause = OMT_CAUSE_DTYPE;
    if (cause == OMT_CAUSE_DEVICE && session->placement.device == OMT_HOST)
        return omt_session_move_to_gpu(session);
    if (cause == OMT_CAUSE_DTYPE && variant->dtype == usual->dtype && !contract->has_dtype)
        variant->dtype = usual->dtype == OMT_FLOAT64 ? OMT_FLOAT32 : OMT_FLOAT64;
    else if (cause == OMT_CAUSE_INDEXED && !variant->indexed &&
             session->plan.count > session->plan.first_parameter)
        variant->indexed = true;
    else if (cause == OMT_CAUSE_GRADIENT && !variant->no_gradient)
        variant->no_gradient = true;
    else
        return false;
    return true;
}

/* Evaluates on one variant after another. A failed attempt leaves no trace in the model's state. */
static omt_status find_variant(omt_session *session, const omt_feeder *feeder, bool forces,
                               omt_error *error) {
    const omt_variant usual = session->plan.variant;
    omt_error with_gradient = {0};
    for (;;) {
        const omt_status status = attempt(session, feeder, forces, error);
        if (status == OMT_OK)
            return OMT_OK;
        if (session->plan.variant.no_gradient == usual.no_gradient)
            with_gradient = *error;
        else if (session->layout.forces < 0) /* it needs its gradient, so say what spoilt that */
            *error = with_gradient;
        omt_error ignored;
        const bool restored = omt_session_restore_state(session, &ignored) == OMT_OK;
        if (status != OMT_MODEL_ERROR || !restored ||
            !adapt(session, &usual, omt_failure_cause(error))) {
            session->plan.variant = usual;
            return status;
        }
    }
}

/* The first evaluation. One made only to learn the variant is then undone. */
static omt_status settle(omt_session *session, const omt_feeder *feeder, bool forces, bool undo,
                         omt_error *error) {
    const double start = omt_now();
    if (!session->held)
        OMT_TRY(omt_session_save_state(session, error));
    omt_status status = find_variant(session, feeder, forces, error);
    if (status == OMT_OK && undo)
        status = omt_session_restore_state(session, error);
    if (!session->held)
        omt_session_drop_state(session);
    session->settled = status == OMT_OK;
    session->report.first_evaluation = omt_now() - start;
    return status;
}

static omt_status stop_compiling(omt_session *session, const char *reason, omt_error *error) {
    session->settings->compile = false;
    session->report.compiled = false;
    omt_assign(session->report.compile_reason, sizeof session->report.compile_reason, reason);
    return omt_session_examine(session, error);
}

static omt_status compile(omt_session *session, omt_error *error) {
    omt_report *report = &session->report;
    if (session->compiled_capacity == session->capacity)
        return OMT_OK;
    const double start = omt_now();
    const omt_call call = omt_session_call(session, OMT_ORDINARY, true);
    const omt_gradients wanted = gradients_of(session, true);
    const omt_status status = omt_failure_explain(
        session->engine->compiler->compile(session->instance, &call, &wanted, error), "to compile",
        error);
    report->compile += omt_now() - start;
    report->compiled = status == OMT_OK;
    session->compiled_capacity = status == OMT_OK ? session->capacity : -1;
    if (status == OMT_OK)
        return omt_session_examine(session, error);
    return session->settings->compile_optional ? stop_compiling(session, error->message, error)
                                               : status;
}

static omt_status evaluate(omt_session *session, const omt_feeder *feeder, bool forces,
                           omt_error *error) {
    if (!session->settings->compile)
        return session->settled ? attempt(session, feeder, forces, error)
                                : settle(session, feeder, forces, false, error);
    if (!session->settled)
        OMT_TRY(settle(session, feeder, true, true, error));
    OMT_TRY(feeder->feed(feeder->self, error));
    OMT_TRY(compile(session, error));
    OMT_TRY(run(session, OMT_ORDINARY, forces, error));
    char reason[sizeof session->report.compile_reason] = "";
    OMT_TRY(session->engine->compiler->uncompiled_reason(session->instance, reason, sizeof reason,
                                                         error));
    return reason[0] ? stop_compiling(session, reason, error) : OMT_OK;
}

static omt_status evaluate_and_check(omt_session *session, const omt_feeder *feeder, bool forces,
                                     omt_error *error) {
    /* A graph goes on writing to the arrays of the last result, which must include the forces. */
    OMT_TRY(evaluate(session, feeder, forces || omt_session_bypasses_graph(session), error));
    double failed = 0;
    if (session->result.failed.data && !session->placement.stream)
        OMT_TRY(feeder->read(feeder->self, &session->result.failed, &failed, error));
    OMT_TRY(omt_session_check_assertions(session, (int64_t)failed, error));
    return omt_probe_missing_gradients(session, feeder, forces, error);
}

omt_status omt_session_evaluate(omt_session *session, const omt_feeder *feeder, bool forces,
                                omt_error *error) {
    if (!session->takes_turns)
        return evaluate_and_check(session, feeder, forces, error);
    omt_turn_begin();
    omt_status status = evaluate_and_check(session, feeder, forces, error);
    double energy = 0;
    if (status == OMT_OK && omt_turns_have_several()) /* wait for the GPU to do the work */
        status = feeder->read(feeder->self, &session->result.energy, &energy, error);
    omt_turn_end();
    return status;
}

omt_status omt_session_check_assertions(const omt_session *session, int64_t failed,
                                        omt_error *error) {
    const omt_names *messages = session->assertions;
    if (failed == 0)
        return OMT_OK;
    if (!messages || failed < 0 || failed > messages->count)
        return OMT_FAIL(error, OMT_MODEL_ERROR,
                        "The model failed its assertion %lld, which its record does not list.",
                        (long long)failed);
    return OMT_FAIL(error, OMT_MODEL_ERROR, "%s", messages->items[failed - 1]);
}

omt_status omt_session_check_lost(const omt_session *session, omt_error *error) {
    if (!session->held)
        return OMT_OK;
    return OMT_FAIL(error, OMT_INVALID,
                    "The model has no outputs here, since a position is NaN or infinite. Set the "
                    "positions again.");
}

void omt_session_note_neighbors(omt_session *session, const omt_neighbor_list *list) {
    session->capacity = list->capacity;
    session->report.neighbor_capacity = list->capacity;
    session->report.neighbor_pairs = list->count;
    session->report.neighbor_builds = list->builds;
}
