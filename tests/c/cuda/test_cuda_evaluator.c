/* Whole evaluations on the simulated driver, with stand-ins for OpenMM and for an engine. */
#include "core/python_package.h"
#include "core/turns.h"
#include "platforms/cuda/evaluator.h"
#include "platforms/cuda/overlap.h"
#include "platforms/cuda/streams.h"
#include "tests/c/cuda/simulated.h"
#include "tests/c/unit.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { ATOMS = 12, PADDED = 32 };

/* ---- The model. An atom's force is (-k x, how many neighbours it has, 0). It asserts x < 50,
 * and has room for x up to a capacity, which an ordinary evaluation grows. */

static bool has_assertion;
static float stiffness; /* a tensor that the user shares with the model */
static int calls;
static bool shares_state;

struct omt_instance {
    CUstream stream;
    double energy, forces[ATOMS][3];
    int64_t failed;
};

static double room;

typedef struct {
    omt_instance *instance;
    const float *positions;
    omt_array pairs, mask;
    double room;
    const float *offset; /* a parameter that is added to the energy past x = 30, or NULL */
} model_work;

static void compute(const void *argument) {
    const model_work *work = argument;
    omt_instance *instance = work->instance;
    *instance = (omt_instance){.stream = instance->stream};
    for (int atom = 0; atom < ATOMS; atom++) {
        const double x = work->positions[3 * atom];
        assert_true(isfinite(x));
        instance->energy += stiffness * x * x / 2;
        instance->energy += work->offset && x > 30 ? *work->offset : 0;
        instance->forces[atom][0] = -stiffness * x;
        instance->failed |= x >= 50 || x >= work->room;
    }
    for (int slot = 0; slot < work->mask.shape[0]; slot++)
        instance->forces[(int)omt_array_get(&work->pairs, slot)][1] +=
            omt_array_get(&work->mask, slot);
    calls++;
}

static omt_status load(const omt_settings *settings, const omt_placement *placement,
                       omt_instance **instance, omt_error *error) {
    (void)settings, (void)error;
    *instance = calloc(1, sizeof **instance);
    (*instance)->stream = placement->stream;
    return OMT_OK;
}

static void unload(omt_instance *instance) {
    free(instance);
}

static omt_status describe(omt_instance *instance, omt_description *description, omt_error *error) {
    static const omt_names none = {0};
    static char *message[] = {"outside the domain"};
    static const omt_names messages = {.items = message, .count = 1};
    (void)instance, (void)error;
    *description = (omt_description){.signature.open = true,
                                     .operators = &none,
                                     .assertions = has_assertion ? &messages : NULL,
                                     .shares_state = shares_state};
    return OMT_OK;
}

static omt_status forward(omt_instance *instance, const omt_call *call, omt_returned *returned,
                          omt_error *error) {
    (void)error;
    model_work work = {instance, call->inputs[0].array.data, .room = room};
    if (call->count >= 4) {
        work.pairs = call->inputs[1].array;
        work.mask = call->inputs[3].array;
    }
    if (call->count == 5)
        work.offset = call->inputs[4].array.data;
    simulated_launch(instance->stream, compute, &work, sizeof work);
    if (call->mode == OMT_ORDINARY && room < 50) {
        cuStreamSynchronize(instance->stream);
        room = work.room = instance->failed ? 50 : room;
        simulated_launch(instance->stream, compute, &work, sizeof work);
    }
    *returned = (omt_returned){
        OMT_SEQUENCE,
        2,
        {{.kind = OMT_REAL}, {.kind = OMT_REAL, .array = {.rank = 2, .shape = {ATOMS, 3}}}}};
    return OMT_OK;
}

static omt_status fetch(omt_instance *instance, int item, omt_array *array, omt_error *error) {
    (void)error;
    *array = item == 0 ? (omt_array){.data = &instance->energy, .dtype = OMT_FLOAT64}
                       : (omt_array){instance->forces, OMT_FLOAT64, 2, {ATOMS, 3}};
    return OMT_OK;
}

static omt_status find_no_gradient(omt_instance *instance, const omt_gradients *wanted,
                                   omt_array *arrays, omt_error *error) {
    (void)instance, (void)error;
    memset(arrays, 0, wanted->count * sizeof *arrays);
    return OMT_OK;
}

static omt_status compile(omt_instance *instance, const omt_call *call, const omt_gradients *wanted,
                          omt_error *error) {
    (void)instance, (void)call, (void)wanted, (void)error;
    return OMT_OK;
}

static omt_status fetch_failed(omt_instance *instance, omt_array *array, omt_error *error) {
    (void)error;
    *array = (omt_array){.data = &instance->failed, .dtype = OMT_INT64};
    return OMT_OK;
}

static omt_status stays_compiled(omt_instance *self, char *reason, size_t size, omt_error *error) {
    (void)self, (void)size, (void)error;
    reason[0] = 0;
    return OMT_OK;
}

static const omt_engine_compiler compiler = {
    .compile = compile, .fetch_failed = fetch_failed, .uncompiled_reason = stays_compiled};

static const omt_engine engine = {.name = "test",
                                  .load = load,
                                  .unload = unload,
                                  .forward = forward,
                                  .fetch = fetch,
                                  .describe = describe,
                                  .differentiate = find_no_gradient,
                                  .compiler = &compiler};

/* ---- OpenMM, whose every use of its arrays is queued on the default stream. */

typedef enum { ALONE, BESIDE_OTHERS, TWO_CONTEXTS, WITHOUT_GRAPH, ARRANGEMENTS } arrangement;

static struct {
    omt_evaluator *evaluator;
    omt_overflow overflow;
    float posq[PADDED][4];
    int64_t forces[3][PADDED];
    int order[ATOMS], cells[ATOMS][4];
    long long step, sorts;
    double scale, derivative, energy;
    int checked;
    bool reads_derivatives;
} openmm;

typedef enum {
    PLAIN,
    ASSERTING,
    UNLISTED,
    WITH_OFFSET,
    TAKING_TURNS,
    SCALED,
    SCALED_WITH_DERIVATIVE
} model_kind;

static void open_context(arrangement how, model_kind kind) {
    const char *kernels[] = {"CalcTorchForce",
                             how == ALONE ? "RemoveCMMotion" : "CalcNonbondedForce"};
    const omt_cuda_context context = {1, 2, kernels, simulated_compiler, &openmm.overflow};
    const omt_session_spec spec = {.system_atoms = ATOMS, .dtype = OMT_FLOAT32};
    omt_model *model = NULL;
    omt_settings *settings = NULL;
    memset(&openmm, 0, sizeof openmm);
    for (int atom = 0; atom < ATOMS; atom++)
        openmm.order[atom] = atom;
    stiffness = 2;
    room = 50;
    has_assertion = kind == ASSERTING;
    shares_state = kind == TAKING_TURNS;
    openmm.scale = 1;
    assert_ok(omt_model_from_python(OMT_CALLABLE, "test", 4, NULL, &model, &failure));
    assert_ok(omt_settings_create(model, &settings, &failure));
    assert_ok(omt_settings_set_cutoff(settings, kind != UNLISTED, &failure));
    settings->outputs_forces = true;
    settings->compile = has_assertion;
    if (kind == WITH_OFFSET) {
        assert_ok(omt_settings_add_parameter(settings, "offset", 1, &failure));
        assert_ok(omt_settings_add_derivative(settings, "offset", &failure));
    }
    if (kind >= SCALED) {
        assert_ok(omt_settings_add_parameter(settings, "lambda", 1, &failure));
        assert_ok(omt_settings_set_scaling(settings, "lambda", &failure));
    }
    if (kind == SCALED_WITH_DERIVATIVE)
        assert_ok(omt_settings_add_derivative(settings, "lambda", &failure));
    settings->graphs = how == WITHOUT_GRAPH ? OMT_GRAPHS_OFF : OMT_GRAPHS_ON;
    simulated_use_context(how != TWO_CONTEXTS);
    assert_ok(omt_evaluator_create(settings, &spec, &context, &openmm.evaluator, &failure));
    omt_settings_free(settings);
    omt_model_release(model);
}

static void close_context(void) {
    omt_evaluator_free(openmm.evaluator);
    omt_overflow_free(&openmm.overflow);
    assert_int_equal(simulated.held, 0);
}

/* The atoms lie on a line. */
typedef struct {
    double spacing, stiffness;
    int order[ATOMS];
} line;

static void queue_on_line(void (*work)(const void *), double spacing, double k) {
    line at = {spacing, k, {0}};
    memcpy(at.order, openmm.order, sizeof at.order);
    simulated_launch(NULL, work, &at, sizeof at);
}

static void place(const void *argument) {
    const line *at = argument;
    memset(openmm.forces, 0, sizeof openmm.forces);
    for (int slot = 0; slot < ATOMS; slot++)
        openmm.posq[slot][0] = (float)(at->spacing * at->order[slot]);
}

static void check_forces(const void *argument) {
    const line *at = argument;
    for (int slot = 0; slot < ATOMS; slot++) {
        const int atom = at->order[slot];
        int neighbors = -1;
        for (int other = 0; other < ATOMS; other++)
            neighbors += abs(other - atom) * at->spacing < 1;
        assert_true(fabs(openmm.forces[0][slot] / 0x1p32 + at->stiffness * at->spacing * atom) <
                    1e-3);
        assert_int_equal(openmm.forces[1][slot], (int64_t)neighbors << 32U);
    }
    openmm.checked++;
}

static omt_status ask(omt_request request, bool valid) {
    request.forces = request.root_forces = true;
    request.root_energy = request.energy;
    request.step = openmm.step;
    const omt_cuda_frame frame = {
        .request = request,
        .conditions = {.parameters = (const double[]){1},
                       .scale = openmm.scale,
                       .derivatives_unread = request.in_step && !openmm.reads_derivatives},
        .derivative_buffer = (uintptr_t)&openmm.derivative,
        .derivative_indices = (const int[]){0},
        .order = {ATOMS, openmm.order, openmm.order, openmm.order, openmm.cells[0], openmm.sorts},
        .source_posq = (uintptr_t)openmm.posq,
        .posq = (uintptr_t)openmm.posq,
        .force_buffer = (uintptr_t)openmm.forces,
        .padded = PADDED,
    };
    CUstream stream = NULL;
    OMT_TRY(omt_evaluator_choose_stream(openmm.evaluator, &openmm, false, &stream, &failure));
    OMT_TRY(omt_evaluator_start(openmm.evaluator, &frame, &failure));
    return omt_evaluator_finish(openmm.evaluator, valid, &openmm.energy, &failure);
}

static const omt_request IN_STEP = {.in_step = true};

static void step(double spacing) {
    queue_on_line(place, spacing, 0);
    assert_ok(ask(IN_STEP, true));
    queue_on_line(check_forces, spacing, 2);
    openmm.step++;
}

static void reverse_order(void) {
    for (int slot = 0; slot < ATOMS; slot++)
        openmm.order[slot] = ATOMS - 1 - openmm.order[slot];
    openmm.sorts++;
}

static const omt_report *report(void) {
    return &omt_evaluator_session(openmm.evaluator)->report;
}

/* ---- Tests */

TEST(each_step_gets_its_own_forces_while_the_list_grows_and_the_atoms_are_sorted) {
    for (int variant = 0; variant < 2 * ARRANGEMENTS; variant++) {
        const double spacings[] = {2, 1.5, 1.75, 0.375, 0.4375, 2, 0.0625, 0.125, 3};
        open_context(variant / 2, variant % 2);
        for (int i = 0; i < 9; i++) {
            if (i % 2)
                reverse_order();
            step(spacings[i]);
        }
        cuStreamSynchronize(NULL);
        assert_int_equal(openmm.checked, 9);
        assert_int_equal(report()->captures, variant / 2 == WITHOUT_GRAPH ? 0 : 3);
        close_context();
    }
}

TEST(a_step_is_one_launch_and_waits_for_no_stream) {
    for (int variant = 0; variant < 4; variant++) {
        const arrangement how = variant / 2;
        open_context(how, variant % 2);
        step(0.75);
        step(0.75);
        simulated = (simulated_counts){.held = simulated.held};
        step(0.875);
        assert_int_equal(simulated.launches,
                         how == ALONE ? 1 : 2); /* the scatter, after the others */
        assert_int_equal(simulated.updates + simulated.waits, 0);
        assert_int_equal(omt_evaluator_starts_first(openmm.evaluator), how == BESIDE_OTHERS);
        close_context();
    }
}

TEST(a_redo_reuses_the_result_in_the_new_order) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, PLAIN);
        step(0.75);
        queue_on_line(place, 0.875, 0);
        assert_ok(ask(IN_STEP, false));
        cuStreamSynchronize(NULL);
        calls = 0;
        reverse_order();
        queue_on_line(place, 0.875, 0);
        assert_ok(ask((omt_request){.in_step = true, .repeated = true}, true));
        queue_on_line(check_forces, 0.875, 2);
        close_context();
        assert_int_equal(calls, 0);
    }
}

static void stiffen(const void *argument) {
    stiffness = (float)((const line *)argument)->stiffness;
}

TEST(the_model_waits_for_pytorchs_default_stream) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, PLAIN);
        step(0.75);
        queue_on_line(place, 0.75, 0);
        simulated_use_context(true);
        queue_on_line(stiffen, 0, 5);
        simulated_use_context(how != TWO_CONTEXTS);
        assert_ok(ask(IN_STEP, true));
        queue_on_line(check_forces, 0.75, 5);
        close_context();
    }
}

static void assert_no_forces(void) {
    cuStreamSynchronize(NULL);
    for (int slot = 0; slot < ATOMS; slot++)
        assert_true(openmm.forces[0][slot] == 0);
}

TEST(a_failed_assertion_or_a_lost_atom_fails_its_own_step_and_adds_nothing) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, ASSERTING);
        step(49.9999 / (ATOMS - 1)); /* a capture's check may leave the domain */
        queue_on_line(place, 5, 0);
        assert_int_equal(ask(IN_STEP, true), OMT_MODEL_ERROR);
        assert_non_null(strstr(failure.message, "outside the domain"));
        assert_no_forces();
        step(2);
        queue_on_line(place, NAN, 0);
        assert_refused(ask(IN_STEP, true), "cannot place");
        assert_no_forces();
        step(3);
        assert_int_equal(report()->cuda_graph, how != WITHOUT_GRAPH);
        close_context();
    }
}

TEST(a_model_that_outgrows_its_own_capacity_is_redone_and_captured_again) {
    for (arrangement how = 0; how < WITHOUT_GRAPH; how++) {
        open_context(how, ASSERTING);
        room = 22.0001; /* which a capture's check passes */
        const double spacings[] = {2, 1.5, 3, 4};
        for (int i = 0; i < 4; i++) {
            step(spacings[i]);
            assert_int_equal(report()->captures, 1 + (i >= 2));
        }
        close_context();
    }
}

TEST(a_mark_that_the_host_hears_of_late_spares_its_step_and_fails_the_next) {
    for (arrangement how = ALONE; how <= BESIDE_OTHERS; how++) {
        open_context(how, PLAIN);
        step(2);
        queue_on_line(stiffen, 0, 1e12);
        assert_ok(ask(IN_STEP, true));
        assert_ok(ask(IN_STEP, true));
        assert_true(openmm.energy == INFINITY && isnan(openmm.posq[1][0]));
        openmm.step++;
        assert_int_equal(ask(IN_STEP, true), OMT_MODEL_ERROR);
        queue_on_line(stiffen, 0, 2);
        step(2);

        queue_on_line(stiffen, 0, 1e12);
        assert_ok(ask((omt_request){.energy = true}, true));
        assert_int_equal(openmm.overflow.count, ATOMS - 1);
        close_context();
    }
}

TEST(scaling_needs_no_capture_and_at_zero_no_model_unless_for_the_derivative) {
    for (int variant = 0; variant < 2 * ARRANGEMENTS; variant++) {
        const bool differentiated = variant % 2;
        open_context(variant / 2, SCALED + differentiated);
        step(2);
        const double scales[] = {0.25, 0, -3, 0.5};
        const double energy = 4 * 506; /* the sum of x^2 */
        for (int i = 0; i < 8; i++) {
            cuStreamSynchronize(NULL);
            calls = 0;
            openmm.derivative = 0;
            openmm.scale = scales[i / 2];
            queue_on_line(place, 2, 0);
            assert_ok(ask((omt_request){.in_step = true, .energy = i % 2}, true));
            queue_on_line(check_forces, 2, 2 * openmm.scale);
            cuStreamSynchronize(NULL);
            assert_true(i % 2 == 0 || openmm.energy == openmm.scale * energy);
            assert_true(openmm.derivative == differentiated * energy);
            assert_int_equal(calls, openmm.scale != 0 || differentiated);
        }
        assert_int_equal(report()->captures, variant / 2 != WITHOUT_GRAPH);
        close_context();
    }
}

TEST(a_model_with_no_list_is_shown_no_nan_and_its_answer_is_not_believed) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, UNLISTED);
        for (int i = 0; i < 2; i++) { /* before it has ever run, and once it has a graph */
            queue_on_line(place, NAN, 0);
            assert_ok(ask((omt_request){.energy = true}, true));
            assert_true(isnan(openmm.energy) && isnan(openmm.overflow.excess[0].force));
            queue_on_line(place, 2, 0);
            assert_ok(ask((omt_request){.energy = true}, true));
            assert_true(openmm.energy == 4 * 506 && openmm.overflow.count == 0);
        }
        assert_int_equal(report()->captures, how != WITHOUT_GRAPH);
        queue_on_line(place, NAN, 0);
        assert_ok(ask(IN_STEP, true));
        cuStreamSynchronize(NULL);
        assert_ok(ask(IN_STEP, true)); /* hears of the mark */
        openmm.step++;
        if (how != TWO_CONTEXTS) /* there the caller settles what was collected */
            assert_int_equal(ask(IN_STEP, true), OMT_MODEL_ERROR);
        close_context();
    }
}

TEST(a_missing_gradient_by_a_parameter_is_checked_after_a_capture_whenever_it_may_be_read) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, WITH_OFFSET);
        step(2);
        queue_on_line(place, 2.5, 0);
        assert_ok(ask((omt_request){.energy = true}, true));
        queue_on_line(check_forces, 2.5, 2);
        cuStreamSynchronize(NULL);
        calls = 0;
        step(3);
        cuStreamSynchronize(NULL);
        assert_int_equal(calls, 1);
        assert_int_equal(ask((omt_request){.energy = true}, true), OMT_MODEL_ERROR);
        assert_non_null(strstr(failure.message, "'offset', but has no gradient"));
        openmm.reads_derivatives = true;
        assert_int_equal(ask(IN_STEP, true), OMT_MODEL_ERROR);
        step(2);
        assert_int_equal(report()->captures, how != WITHOUT_GRAPH);
        close_context();
    }
}

static void *evaluate_first(void *unused) {
    (void)unused;
    simulated_use_context(true);
    step(2);
    return NULL;
}

/* This thread stands for a model that has its turn, and then makes a Context. A deadlock ends in
 * the alarm. */
TEST(a_model_that_has_its_turn_can_take_the_capture_lock_while_another_waits) {
    open_context(ALONE, TAKING_TURNS);
    pthread_t other = 0;
    alarm(60);
    omt_turn_begin();
    assert_int_equal(pthread_create(&other, NULL, evaluate_first, NULL), 0);
    usleep(200000);
    omt_capture_lock();
    omt_capture_unlock();
    omt_turn_end();
    pthread_join(other, NULL);
    alarm(0);
    assert_int_equal(report()->captures, 1);
    close_context();
}

TEST(a_model_does_not_run_beside_a_force_that_moves_atoms_while_it_works) {
    const char *kernels[] = {"CalcTorchForce", "CalcHarmonicBondForce", "CalcAmoebaVdwForce"};
    assert_true(omt_overlap_suits(kernels, 2));
    assert_false(omt_overlap_suits(kernels, 3));
}

TEST(an_atm_force_on_many_particles_keeps_the_gpu_busy_for_long) {
    const char *kernels[] = {"CalcTorchForce", "CalcNonbondedForce", "CalcATMForce"};
    assert_int_equal(omt_overlap_load(kernels, 3, 50), OMT_GPU_FREE);
    assert_int_equal(omt_overlap_load(kernels, 2, 50000), OMT_GPU_BUSY);
    assert_int_equal(omt_overlap_load(kernels, 3, 5000), OMT_GPU_BUSY);
    assert_int_equal(omt_overlap_load(kernels, 3, 50000), OMT_GPU_BUSY_FOR_LONG);
}

TEST(hopper_has_its_own_target_unless_the_compiler_refuses_it) {
    const char *refusal = "Error compiling program: nvrtc: error: --gpu-architecture (-arch) "
                          "defined more than once\n"; /* as NVRTC 12.6 has it */
    assert_non_null(strstr(omt_cuda_options(9), "compute_90a"));
    assert_null(strstr(omt_cuda_options(12), "-arch"));
    assert_string_equal(omt_cuda_other_options(refusal), omt_cuda_options(8));
    assert_null(omt_cuda_other_options("Error compiling program: expected a declaration"));
}

int main(void) {
    static const omt_python python = {.engine = &engine};
    omt_python_install(&python);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            each_step_gets_its_own_forces_while_the_list_grows_and_the_atoms_are_sorted),
        cmocka_unit_test(a_step_is_one_launch_and_waits_for_no_stream),
        cmocka_unit_test(a_redo_reuses_the_result_in_the_new_order),
        cmocka_unit_test(the_model_waits_for_pytorchs_default_stream),
        cmocka_unit_test(a_failed_assertion_or_a_lost_atom_fails_its_own_step_and_adds_nothing),
        cmocka_unit_test(a_model_that_outgrows_its_own_capacity_is_redone_and_captured_again),
        cmocka_unit_test(a_mark_that_the_host_hears_of_late_spares_its_step_and_fails_the_next),
        cmocka_unit_test(scaling_needs_no_capture_and_at_zero_no_model_unless_for_the_derivative),
        cmocka_unit_test(a_model_with_no_list_is_shown_no_nan_and_its_answer_is_not_believed),
        cmocka_unit_test(
            a_missing_gradient_by_a_parameter_is_checked_after_a_capture_whenever_it_may_be_read),
        cmocka_unit_test(a_model_that_has_its_turn_can_take_the_capture_lock_while_another_waits),
        cmocka_unit_test(a_model_does_not_run_beside_a_force_that_moves_atoms_while_it_works),
        cmocka_unit_test(an_atm_force_on_many_particles_keeps_the_gpu_busy_for_long),
        cmocka_unit_test(hopper_has_its_own_target_unless_the_compiler_refuses_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
