/* Electrostatic embedding on the simulated driver, against the host's sums. The Python tests hold
 * those to the formula. */
#include "core/host.h"
#include "core/python_package.h"
#include "platforms/cuda/evaluator.h"
#include "tests/c/cuda/simulated.h"
#include "tests/c/unit.h"

#include <math.h>
#include <stdlib.h>

/* Enough for a list to be filled in rounds, and for more spheres than are loaded at once. */
enum { MOST_PARTICLES = 67000, MOST_ATOMS = 520 };

/* ---- The model has no energy of its own, and an atom's charge is sin(x). */

struct omt_instance {
    CUstream stream;
    int atoms;
    double energy, charges[MOST_ATOMS], gradient[MOST_ATOMS][3];
};

typedef struct {
    omt_instance *instance;
    omt_array positions, potential;
} model_work;

static void compute(const void *argument) {
    const model_work *work = argument;
    omt_instance *instance = work->instance;
    instance->energy = 0;
    for (size_t atom = 0; atom < (size_t)instance->atoms; atom++) {
        const double x = omt_array_get(&work->positions, 3 * atom);
        const double potential = omt_array_get(&work->potential, atom);
        instance->charges[atom] = sin(x);
        instance->energy += sin(x) * potential;
        instance->gradient[atom][0] = cos(x) * potential;
    }
}

static omt_status load(const omt_settings *settings, const omt_placement *placement,
                       omt_instance **instance, omt_error *error) {
    (void)settings, (void)error;
    *instance = calloc(1, sizeof **instance);
    (*instance)->stream = placement->stream;
    (*instance)->atoms = placement->atoms;
    return OMT_OK;
}

static void unload(omt_instance *instance) {
    free(instance);
}

static omt_status forward(omt_instance *instance, const omt_call *call, omt_returned *returned,
                          omt_error *error) {
    const model_work work = {instance, call->inputs[0].array, call->potential};
    (void)error;
    if (instance->stream)
        simulated_launch(instance->stream, compute, &work, sizeof work);
    else
        compute(&work);
    *returned =
        (omt_returned){OMT_DICT,
                       2,
                       {{.name = "energy"},
                        {.name = "charges", .array = {.rank = 1, .shape = {instance->atoms}}}}};
    return OMT_OK;
}

static omt_status fetch(omt_instance *instance, int item, omt_array *array, omt_error *error) {
    (void)error;
    *array = item == 0 ? (omt_array){.data = &instance->energy, .dtype = OMT_FLOAT64}
                       : (omt_array){instance->charges, OMT_FLOAT64, 1, {instance->atoms}};
    return OMT_OK;
}

static omt_status differentiate(omt_instance *instance, const omt_gradients *wanted,
                                omt_array *arrays, omt_error *error) {
    (void)wanted, (void)error;
    *arrays = (omt_array){instance->gradient, OMT_FLOAT64, 2, {instance->atoms, 3}};
    return OMT_OK;
}

static const omt_engine engine = {.name = "test",
                                  .load = load,
                                  .unload = unload,
                                  .forward = forward,
                                  .fetch = fetch,
                                  .differentiate = differentiate};

/* ---- OpenMM. The particles lie near the points of a lattice, in a triclinic box. */

typedef enum {
    BESIDE_OTHERS,
    ON_ITS_STREAM,
    TWO_CONTEXTS,
    WITHOUT_GRAPH,
    ARRANGEMENTS
} arrangement;

static struct {
    omt_evaluator *evaluator;
    omt_host *host;
    omt_overflow overflow;
    int particles, side;
    double charges[MOST_PARTICLES], masses[MOST_PARTICLES], positions[MOST_PARTICLES][3];
    float posq[MOST_PARTICLES][4];
    int64_t forces[3][MOST_PARTICLES];
    int order[MOST_PARTICLES], cells[MOST_PARTICLES][4];
    long long step;
} openmm;

static const double SPACING = 0.25; /* nm */
/* kJ/mol/nm, in float32 sums of pairs whose forces reach some thousands. */
static const double ROUNDING = 1e-2;

static omt_settings *make_settings(int atoms) {
    int particles[MOST_ATOMS];
    double polarizabilities[MOST_ATOMS];
    omt_model *model = NULL;
    omt_settings *settings = NULL;
    assert_ok(omt_model_from_python(OMT_CALLABLE, "test", 4, NULL, &model, &failure));
    assert_ok(omt_settings_create(model, &settings, &failure));
    omt_model_release(model);
    for (int atom = 0; atom < atoms; atom++) {
        particles[atom] = 5 + atom;
        polarizabilities[atom] = 0.0005 * (atom % 4);
    }
    assert_ok(omt_settings_set_particles(settings, particles, atoms, &failure));
    assert_ok(
        omt_settings_set_embedding(settings, "model", polarizabilities, atoms, 2, 1.3, &failure));
    assert_ok(omt_settings_add_parameter(settings, "lambda_electrostatics", 1, &failure));
    return settings;
}

static void open_context(arrangement how, int particles, int atoms) {
    static char *names[] = {"lambda_electrostatics"};
    static const omt_charge_offset offsets[] = {{0, 6, 0.5}, {0, 1, -0.25}};
    const char *kernels[] = {"CalcTorchForce", "CalcNonbondedForce"};
    const omt_cuda_context context = {how == ON_ITS_STREAM ? 2 : 1, 2, kernels, simulated_compiler,
                                      &openmm.overflow};
    const omt_force_field field = {.particles = particles,
                                   .charges = openmm.charges,
                                   .masses = openmm.masses,
                                   .parameters = {names, 1},
                                   .num_offsets = 2,
                                   .offsets = offsets,
                                   .periodic = true,
                                   .cutoff = 0.55,
                                   .alpha = 3};
    const omt_session_spec spec = {
        .system_atoms = particles, .dtype = OMT_FLOAT32, .force_field = &field};
    memset(&openmm, 0, sizeof openmm);
    openmm.particles = particles;
    openmm.side = (int)ceil(cbrt(particles));
    for (int i = 0; i < particles; i++) {
        openmm.charges[i] = i % 5 == 0 ? 0 : cos(i);
        openmm.masses[i] = 1;
    }
    omt_settings *settings = make_settings(atoms);
    settings->graphs = how == WITHOUT_GRAPH ? OMT_GRAPHS_OFF : OMT_GRAPHS_ON;
    simulated_use_context(how != TWO_CONTEXTS);
    assert_ok(omt_evaluator_create(settings, &spec, &context, &openmm.evaluator, &failure));
    assert_ok(omt_host_create(settings, &spec, "Reference", &openmm.host, &failure));
    omt_settings_free(settings);
}

static void close_context(void) {
    omt_evaluator_free(openmm.evaluator);
    omt_host_free(openmm.host);
    omt_overflow_free(&openmm.overflow);
    assert_int_equal(simulated.held, 0);
}

/* Each step has other positions, another order and another box. */
static omt_conditions move(const double *lambda) {
    const double spacing = SPACING * (1 + 0.01 * (double)openmm.step);
    const double edge = spacing * openmm.side;
    memset(openmm.forces, 0, sizeof openmm.forces);
    for (int slot = 0; slot < openmm.particles; slot++) {
        const int i = openmm.order[slot] = (int)((slot + 37 * openmm.step) % openmm.particles);
        const int point[] = {i % openmm.side, i / openmm.side % openmm.side,
                             i / openmm.side / openmm.side};
        for (int axis = 0; axis < 3; axis++) {
            const double shift = 0.04 * sin((double)(7 * i + axis + openmm.step));
            openmm.positions[i][axis] = openmm.posq[slot][axis] =
                (float)(spacing * point[axis] + shift);
        }
    }
    return (omt_conditions){
        {edge, 0, 0, spacing, edge, 0, -spacing, spacing, edge}, lambda, 0.5, 0};
}

static void check_against_host(const omt_conditions *conditions, const double *energy) {
    static double expected[MOST_PARTICLES][3];
    int pushed = 0;
    memset(expected, 0, sizeof expected);
    omt_host_gather(openmm.host, openmm.positions[0]);
    assert_ok(omt_host_evaluate(openmm.host, conditions, true, &failure));
    omt_host_scatter(openmm.host, conditions->scale, expected[0]);
    for (int slot = 0; slot < openmm.particles; slot++)
        for (int axis = 0; axis < 3; axis++) {
            const double force = expected[openmm.order[slot]][axis];
            assert_true(fabs((double)openmm.forces[axis][slot] / 0x1p32 - force) < ROUNDING);
            pushed += fabs(force) > 1;
        }
    assert_true(pushed > 100);
    const double host = omt_host_scalar(&omt_host_session(openmm.host)->result.energy);
    assert_true(!energy || fabs(*energy - conditions->scale * host) < 2e-3);
}

static void evaluate(double lambda, bool in_step) {
    const omt_cuda_frame frame = {
        .request = {true, !in_step, true, !in_step, false, in_step, openmm.step},
        .conditions = move(&lambda),
        .order = {openmm.particles, openmm.order, openmm.order, openmm.order, openmm.cells[0],
                  openmm.step},
        .source_posq = (uintptr_t)openmm.posq,
        .posq = (uintptr_t)openmm.posq,
        .force_buffer = (uintptr_t)openmm.forces,
        .padded = MOST_PARTICLES,
    };
    CUstream stream = NULL;
    double energy = 0;
    assert_ok(omt_evaluator_choose_stream(openmm.evaluator, &openmm, false, &stream, &failure));
    assert_ok(omt_evaluator_start(openmm.evaluator, &frame, &failure));
    assert_ok(omt_evaluator_finish(openmm.evaluator, true, &energy, &failure));
    cuStreamSynchronize(stream);
    check_against_host(&frame.conditions, in_step ? NULL : &energy);
    openmm.step++;
}

TEST(the_kernels_follow_the_positions_the_order_the_box_and_the_charges) {
    for (arrangement how = 0; how < ARRANGEMENTS; how++) {
        open_context(how, 500, 11);
        evaluate(1, false);
        evaluate(1, true);
        evaluate(0.25, true);
        evaluate(0, false);
        assert_int_equal(omt_evaluator_session(openmm.evaluator)->report.captures,
                         how != WITHOUT_GRAPH);
        close_context();
    }
}

TEST(a_step_is_still_one_graph_and_the_scatter) {
    open_context(BESIDE_OTHERS, 500, 11);
    evaluate(1, true);
    simulated = (simulated_counts){.held = simulated.held};
    evaluate(1, true);
    assert_int_equal(simulated.launches, 2);
    assert_int_equal(simulated.waits, 1); /* the test's own */
    close_context();
}

TEST(only_a_large_system_paces_the_host) {
    for (int large = 0; large < 2; large++) {
        open_context(BESIDE_OTHERS, large ? 10000 : 500, 11);
        evaluate(1, true);
        simulated.waits = 0;
        assert_ok(omt_evaluator_pace(openmm.evaluator, &failure));
        assert_int_equal(simulated.waits, large);
        close_context();
    }
}

/* Only a portable model has structures, so this runs the embedding with no session. */
static void embed_two_structures(const omt_placement *placement, double *energy, double *forces) {
    enum { ATOMS = 10, PARTICLES = 500 };
    static const double ones[] = {1, 1};
    static const int structure_of[ATOMS] = {0, 0, 1, 1, 0, 1, 0, 0, 1, 1};
    static double positions[PARTICLES + 3][3];
    const omt_force_field field = {.particles = PARTICLES,
                                   .charges = openmm.charges,
                                   .masses = openmm.masses,
                                   .cutoff = INFINITY};
    omt_settings *settings = make_settings(ATOMS);
    omt_embedding *embedding = NULL;
    assert_ok(omt_settings_set_structures(settings, structure_of, ATOMS, ones, ones, 2, &failure));
    assert_ok(omt_embedding_create(settings, &field, placement, OMT_FLOAT32, &embedding, &failure));
    for (int row = 0; row < PARTICLES; row++)
        memcpy(positions[row], openmm.positions[omt_embedding_charges(embedding)->particles[row]],
               sizeof *positions);
    omt_array sums[2] = {0};
    double sign = 1;
    omt_embedding_bind(embedding, positions[0]);
    assert_ok(omt_embedding_follow(embedding, NULL, 0, placement->stream, &failure));
    assert_ok(omt_embedding_begin(embedding, OMT_FLOAT32, &failure));
    assert_ok(omt_embedding_add_energy(embedding, &sums[0], &failure));
    assert_ok(omt_embedding_sum_forces(embedding, &(omt_array){0}, &failure));
    assert_ok(omt_embedding_join(embedding, &failure));
    assert_ok(omt_embedding_add_forces(embedding, &sums[1], &sign, &failure));
    cuCtxSynchronize();
    *energy = omt_array_get(&sums[0], 0);
    memcpy(forces, sums[1].data, omt_array_bytes(&sums[1]));
    omt_embedding_free(embedding);
    omt_settings_free(settings);
}

TEST(each_structure_is_a_source_for_the_other) {
    static double forces[2][3 * 500];
    double energies[2];
    open_context(WITHOUT_GRAPH, 500, 10);
    move(NULL);
    embed_two_structures(&omt_evaluator_session(openmm.evaluator)->placement, energies, forces[0]);
    embed_two_structures(&omt_host_session(openmm.host)->placement, energies + 1, forces[1]);
    assert_true(fabs(energies[0] - energies[1]) < 2e-3 && fabs(energies[1]) > 1);
    for (int i = 0; i < 3 * 500; i++)
        assert_true(fabs(forces[0][i] - forces[1][i]) < 2e-3);
    close_context();
}

TEST(a_large_region_in_a_large_system) {
    open_context(WITHOUT_GRAPH, MOST_PARTICLES, MOST_ATOMS);
    evaluate(1, false);
    close_context();
}

int main(void) {
    static const omt_python python = {.engine = &engine};
    omt_python_install(&python);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_kernels_follow_the_positions_the_order_the_box_and_the_charges),
        cmocka_unit_test(a_step_is_still_one_graph_and_the_scatter),
        cmocka_unit_test(only_a_large_system_paces_the_host),
        cmocka_unit_test(each_structure_is_a_source_for_the_other),
        cmocka_unit_test(a_large_region_in_a_large_system),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
