#include "engines/native/potential.h"

#include "core/text.h"
#include "engines/native/program.h"
#include "engines/native/workers.h"

#include <stdlib.h>
#include <string.h>

enum { ATOMS_PER_WORKER = 6 };

typedef void builder(omt_graph *g);

static const struct {
    const char *name; /* as a file's record has it */
    builder *build;
} ARCHITECTURES[] = {{"mace", omt_build_mace},
                     {"gated_mace", omt_build_gated_mace},
                     {"ani", omt_build_ani},
                     {"tensornet", omt_build_tensornet},
                     {"tensornet2", omt_build_tensornet2},
                     {"aimnet2", omt_build_aimnet2},
                     {"orb", omt_build_orb}};

struct omt_potential {
    omt_setup setup;
    omt_program program;
    omt_memory per_edge;
    omt_evaluation evaluation;
    bool differentiated; /* this evaluation's gradients and forces have been computed */
    void *module, *sum_forces, *sum_virial, *sum_structures; /* on a GPU */
};

static omt_status choose_architecture(const char *name, builder **build, omt_error *error) {
    for (size_t i = 0; !*build && i < sizeof ARCHITECTURES / sizeof *ARCHITECTURES; i++)
        if (strcmp(ARCHITECTURES[i].name, name) == 0)
            *build = ARCHITECTURES[i].build;
    if (*build)
        return OMT_OK;
    return OMT_FAIL(error, OMT_INVALID,
                    "The portable model has the architecture '%.64s', which this openmmtorch does "
                    "not know. Upgrade openmmtorch.",
                    name);
}

static omt_status list_species(omt_setup *setup, const int *atomic_numbers, omt_error *error) {
    int *species_of = omt_memory_reserve(&setup->host, (size_t)setup->atoms, sizeof *species_of);
    OMT_TRY(setup->host.status);
    for (int atom = 0; atom < setup->atoms; atom++) {
        int element = 0;
        OMT_TRY(omt_portable_element(setup->portable, atomic_numbers[atom], &element, error));
        int species = 0;
        while (species < setup->species_count && setup->elements[species] != element)
            species++;
        if (species == setup->species_count)
            setup->elements[setup->species_count++] = element;
        species_of[atom] = species;
    }
    setup->species_of = species_of;
    return OMT_OK;
}

static omt_status list_structures(omt_potential *potential) {
    omt_setup *setup = &potential->setup;
    omt_evaluation *evaluation = &potential->evaluation;
    const size_t atoms = (size_t)setup->atoms;
    const size_t count = (size_t)setup->structures;
    int *starts = omt_memory_reserve(&setup->host, count + 2, sizeof *starts);
    int *members =
        setup->structure_of ? omt_memory_reserve(&setup->host, atoms, sizeof(int)) : NULL;
    OMT_TRY(setup->host.status);
    for (size_t atom = 0; members && atom < atoms; atom++)
        starts[setup->structure_of[atom] + 2]++;
    for (size_t i = 2; i < count + 2; i++)
        starts[i] += starts[i - 1];
    for (size_t atom = 0; members && atom < atoms; atom++)
        members[starts[setup->structure_of[atom] + 1]++] = (int)atom;
    starts[count] = setup->atoms;
    setup->structure_starts = starts;
    evaluation->structure_starts = omt_memory_copy(&setup->arrays, starts, count + 1, sizeof(int));
    evaluation->members = omt_memory_copy(&setup->arrays, members, atoms, sizeof(int));
    evaluation->structure_of =
        omt_memory_copy(&setup->arrays, setup->structure_of, atoms, sizeof(int));
    evaluation->structure_energies = omt_memory_reserve(&setup->arrays, count, sizeof(double));
    return OMT_OK; /* a GPU's failure is kept, so that a faulty file is still named as such */
}

/* A charge, a spin or a potential that the model cannot take would be silently ignored. */
static omt_status check_states(const omt_setup *setup, omt_error *error) {
    if (setup->has_external_potential && !setup->gives_charges)
        return OMT_FAIL(error, OMT_INVALID,
                        "The force has an external potential, but this model gives no charges to "
                        "feel it. Choose one that does, such as AIMNet2.");
    for (int i = 0; setup->charges && i < setup->structures; i++) {
        if (setup->charges[i] != 0 && !setup->takes_charge)
            return OMT_FAIL(
                error, OMT_INVALID,
                "The force has a total charge of %g, but this model takes no charge. "
                "Choose one that does, such as AIMNet2 or AceFF, or leave the charge at 0.",
                setup->charges[i]);
        if (setup->multiplicities[i] != 1 && !setup->takes_spin)
            return OMT_FAIL(
                error, OMT_INVALID,
                "The force has a multiplicity of %g, but this model takes no spin. Choose "
                "one that does, such as AIMNet2-NSE, or leave the multiplicity at 1.",
                setup->multiplicities[i]);
    }
    return OMT_OK;
}

static omt_status compile(omt_potential *potential, omt_error *error) {
    const omt_gpu *gpu = potential->setup.gpu;
    omt_program *program = &potential->program;
    char *text = NULL;
    size_t size = 0;
    FILE *source = open_memstream(&text, &size);
    if (!source)
        return OMT_OUT_OF_MEMORY(error);
    omt_emit_kernels(&potential->setup, &program->schedule, program->plans, program->twins, source);
    const bool failed = ferror(source) != 0;
    const omt_status status = fclose(source) != 0 || failed
                                  ? OMT_OUT_OF_MEMORY(error)
                                  : gpu->compile(gpu, text, &potential->module, error);
    free(text);
    OMT_TRY(status);
    OMT_TRY(gpu->find(potential->module, "sumForces", 0, &potential->sum_forces, error));
    OMT_TRY(gpu->find(potential->module, "sumVirial", 0, &potential->sum_virial, error));
    OMT_TRY(gpu->find(potential->module, "sumStructures", 0, &potential->sum_structures, error));
    return omt_program_find_kernels(program, potential->module, error);
}

static omt_status set_up(omt_potential *potential, const omt_potential_spec *spec,
                         omt_error *error) {
    omt_setup *setup = &potential->setup;
    omt_evaluation *evaluation = &potential->evaluation;
    const size_t atoms = (size_t)setup->atoms;
    builder *build = spec->build;
    OMT_TRY(choose_architecture(setup->portable->architecture, &build, error));
    OMT_TRY(list_species(setup, spec->atomic_numbers, error));
    OMT_TRY(list_structures(potential));
    OMT_TRY(omt_program_build(&potential->program, setup, build, error));
    OMT_TRY(check_states(setup, error));
    evaluation->shares = potential->program.schedule.shares;
    evaluation->box_step = spec->has_structure_boxes ? 9 : 0;
    if (setup->has_far_terms)
        evaluation->far_terms =
            omt_memory_reserve(&setup->arrays, OMT_FAR_TERMS * atoms, omt_dtype_size(setup->dtype));
    evaluation->energy = omt_memory_reserve(&setup->arrays, 1, sizeof(double));
    evaluation->atom_energies = omt_memory_reserve(&setup->arrays, atoms, sizeof(double));
    evaluation->virial = omt_memory_reserve(&setup->arrays, 9, sizeof(double));
    evaluation->forces =
        omt_memory_reserve(&setup->arrays, 3 * atoms, omt_dtype_size(setup->dtype));
    OMT_TRY(setup->arrays.status);
    return setup->gpu ? compile(potential, error) : OMT_OK;
}

static int count_workers(const omt_potential_spec *spec) {
    int workers = spec->atoms / ATOMS_PER_WORKER;
    workers = workers < spec->threads ? workers : spec->threads;
    workers = workers < OMT_MOST_WORKERS ? workers : OMT_MOST_WORKERS;
    return workers > 1 ? workers : 1;
}

static bool may_use_avx512(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512f") && !omt_is_turned_off("OPENMMTORCH_AVX512");
#else
    return false;
#endif
}

omt_status omt_potential_create(const omt_potential_spec *spec, omt_potential **potential,
                                omt_error *error) {
    omt_potential *created = calloc(1, sizeof *created);
    if (!created)
        return OMT_OUT_OF_MEMORY(error);
    created->per_edge = (omt_memory){.gpu = spec->gpu, .stream = spec->stream, .error = error};
    created->setup =
        (omt_setup){.portable = spec->portable,
                    .dtype = spec->dtype,
                    .atoms = spec->atoms,
                    .structures = spec->structures > 0 ? spec->structures : 1,
                    .structure_of = spec->structure_of,
                    .charges = spec->structures > 0 ? spec->charges : NULL,
                    .multiplicities = spec->structures > 0 ? spec->multiplicities : NULL,
                    .periodic = spec->periodic,
                    .has_external_potential = spec->has_external_potential,
                    .gpu = spec->gpu,
                    .stream = spec->stream,
                    .workers = count_workers(spec),
                    .avx512 = may_use_avx512(),
                    .host = {.error = error},
                    .arrays = created->per_edge};
    const omt_status status = set_up(created, spec, error);
    if (status == OMT_OK)
        *potential = created;
    else
        omt_potential_free(created);
    return status;
}

void omt_potential_free(omt_potential *potential) {
    if (!potential)
        return;
    omt_setup *setup = &potential->setup;
    omt_program_free(&potential->program);
    omt_memory_free(&potential->per_edge);
    omt_memory_free(&setup->arrays);
    omt_memory_free(&setup->host);
    if (potential->module)
        setup->gpu->unload(potential->module);
    free(potential);
}

const omt_evaluation *omt_potential_results(const omt_potential *potential) {
    return &potential->evaluation;
}

const char *omt_potential_extra(const omt_potential *potential, omt_array *array) {
    *array = potential->setup.extra;
    return potential->setup.extra_name;
}

omt_status omt_potential_compute_extra(omt_potential *potential, omt_error *error) {
    return omt_program_report(&potential->program, error);
}

omt_status omt_potential_energy(omt_potential *potential, const omt_geometry *geometry,
                                omt_error *error) {
    const omt_rows *rows = &geometry->rows;
    omt_evaluation *evaluation = &potential->evaluation;
    const bool resized = !evaluation->gradients || rows->capacity != evaluation->rows.capacity;
    evaluation->rows = *rows;
    evaluation->positions = geometry->positions;
    evaluation->box = geometry->box;
    evaluation->external_potential = geometry->external_potential;
    potential->differentiated = false;
    if (resized) {
        const int shares = evaluation->shares > 0 ? evaluation->shares : 1;
        omt_memory_free(&potential->per_edge);
        potential->per_edge.error = error;
        evaluation->gradients =
            omt_memory_reserve(&potential->per_edge, (size_t)shares * (size_t)rows->capacity,
                               4 * omt_dtype_size(potential->setup.dtype));
        OMT_TRY(potential->per_edge.status);
    }
    return omt_program_forward(&potential->program, evaluation, geometry->awaits_branch, error);
}

static omt_status launch(const omt_potential *potential, void *kernel, int blocks, bool early,
                         omt_error *error) {
    const omt_setup *setup = &potential->setup;
    const omt_launch launch = {.kernel = kernel,
                               .blocks = {(unsigned)blocks, 1},
                               .threads = OMT_FORCE_THREADS,
                               .argument = &potential->evaluation,
                               .early =
                                   early && omt_starts_early(setup, &potential->program.schedule)};
    return setup->gpu->launch(&launch, setup->stream, error);
}

/* On the host each gradient is one share. */
static void sum_forces(const omt_evaluation *evaluation, omt_dtype dtype) {
    const omt_rows *rows = &evaluation->rows;
    const omt_array gradients = {.data = evaluation->gradients, .dtype = dtype};
    const omt_array far = {.data = evaluation->far_terms, .dtype = dtype};
    const omt_array forces = {.data = evaluation->forces, .dtype = dtype};
    for (int atom = 0; atom < rows->atoms; atom++) {
        double force[3] = {0};
        for (size_t axis = 0; far.data && axis < 3; axis++)
            force[axis] = omt_array_get(&far, OMT_FAR_TERMS * (size_t)atom + axis);
        for (int edge = rows->starts[atom]; edge < rows->starts[atom + 1]; edge++) {
            const size_t reverse = (size_t)omt_reverse_edge(rows, atom, edge);
            for (size_t axis = 0; axis < 3; axis++)
                force[axis] += omt_array_get(&gradients, 4 * (size_t)edge + axis) -
                               omt_array_get(&gradients, 4 * reverse + axis);
        }
        for (size_t axis = 0; axis < 3; axis++)
            omt_array_set(&forces, 3 * (size_t)atom + axis, force[axis]);
    }
}

static void sum_virial(const omt_evaluation *evaluation, omt_dtype dtype) {
    const omt_rows *rows = &evaluation->rows;
    const omt_array gradients = {.data = evaluation->gradients, .dtype = dtype};
    const omt_array vectors = {.data = (void *)rows->vectors, .dtype = dtype};
    const omt_array far = {.data = evaluation->far_terms, .dtype = dtype};
    memset(evaluation->virial, 0, 9 * sizeof(double));
    for (size_t atom = 0; far.data && atom < (size_t)rows->atoms; atom++)
        for (size_t k = 0; k < 9; k++)
            evaluation->virial[k] += omt_array_get(&far, OMT_FAR_TERMS * atom + 3 + k);
    for (size_t edge = 0; edge < (size_t)rows->starts[rows->atoms]; edge++)
        for (size_t k = 0; k < 9; k++)
            evaluation->virial[k] -= omt_array_get(&vectors, 3 * edge + k / 3) *
                                     omt_array_get(&gradients, 4 * edge + k % 3);
}

omt_status omt_potential_forces(omt_potential *potential, omt_error *error) {
    const omt_setup *setup = &potential->setup;
    if (potential->differentiated)
        return OMT_OK;
    potential->differentiated = true;
    OMT_TRY(omt_program_backward(&potential->program, error));
    if (setup->gpu)
        return launch(potential, potential->sum_forces,
                      (setup->atoms - 1) / (OMT_FORCE_THREADS / OMT_LANES) + 1, true, error);
    sum_forces(&potential->evaluation, setup->dtype);
    return OMT_OK;
}

omt_status omt_potential_virial(omt_potential *potential, omt_error *error) {
    OMT_TRY(omt_potential_forces(potential, error));
    if (potential->setup.gpu)
        return launch(potential, potential->sum_virial, 9, false, error);
    sum_virial(&potential->evaluation, potential->setup.dtype);
    return OMT_OK;
}

omt_status omt_potential_structure_energies(omt_potential *potential, omt_error *error) {
    const omt_setup *setup = &potential->setup;
    const omt_evaluation *evaluation = &potential->evaluation;
    if (setup->gpu)
        return launch(potential, potential->sum_structures, setup->structures, false, error);
    memset(evaluation->structure_energies, 0, setup->structures * sizeof(double));
    for (int atom = 0; atom < setup->atoms; atom++)
        evaluation->structure_energies[omt_atom_structure(evaluation, atom)] +=
            evaluation->atom_energies[atom];
    return OMT_OK;
}
