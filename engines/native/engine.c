/* The native engine: a portable model behind the table of core/engine.h. */
#include "core/engine.h"

#include "engines/native/memory.h"
#include "engines/native/potential.h"

#include <sched.h>
#include <stdlib.h>

enum { ENERGY, FORCES, ATOM_ENERGIES, VIRIAL, STRUCTURE_ENERGIES, EXTRA, ITEMS };

struct omt_instance {
    omt_potential *potential;
    omt_item items[ITEMS];
    /* The buffer "external_potential" on the host, and where the model runs; or no data. */
    omt_array external;
    void *external_input;
    omt_memory host, arrays;
};

/* On a platform with no threads of its own, as many as the CPU platform would take. */
static int count_threads(const omt_placement *placement) {
    const char *text = getenv("OPENMM_CPU_THREADS");
    long long count = 1;
    cpu_set_t usable;
    if (placement->threads > 0)
        return placement->threads;
    if (text && omt_parse_integer(text, 1, INT32_MAX, &count))
        return (int)count;
    return sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
}

static void unload(omt_instance *instance) {
    omt_potential_free(instance->potential);
    omt_memory_free(&instance->arrays);
    omt_memory_free(&instance->host);
    free(instance);
}

static omt_status add_external_potential(omt_instance *instance, const omt_potential_spec *spec,
                                         omt_error *error) {
    const size_t size = omt_dtype_size(spec->dtype);
    instance->host = (omt_memory){.error = error};
    instance->arrays = (omt_memory){.gpu = spec->gpu, .stream = spec->stream, .error = error};
    void *zeros = omt_memory_reserve(&instance->host, (size_t)spec->atoms, size);
    OMT_TRY(instance->host.status);
    instance->external = (omt_array){zeros, spec->dtype, 1, {spec->atoms}};
    instance->external_input =
        spec->gpu ? omt_memory_copy(&instance->arrays, zeros, (size_t)spec->atoms, size) : zeros;
    return instance->arrays.status;
}

static omt_status load(const omt_settings *settings, const omt_placement *placement,
                       omt_instance **instance, omt_error *error) {
    const int atoms = placement->atoms;
    const omt_potential_spec spec = {.portable = omt_model_portable(settings->model),
                                     .dtype = placement->dtype,
                                     .atoms = atoms,
                                     .atomic_numbers = settings->atomic_numbers,
                                     .gpu = placement->gpu,
                                     .stream = placement->stream,
                                     .threads = count_threads(placement),
                                     .periodic = settings->periodic || settings->num_boxes > 0,
                                     .has_structure_boxes = settings->num_boxes > 0,
                                     .has_external_potential =
                                         settings->external_potential ||
                                         settings->embedding.charges == OMT_MODEL_CHARGES,
                                     .structures = settings->num_structures,
                                     .structure_of = settings->structure_of,
                                     .charges = settings->charges,
                                     .multiplicities = settings->multiplicities};
    omt_potential *potential = NULL;
    OMT_TRY(omt_potential_create(&spec, &potential, error));
    omt_instance *created = malloc(sizeof *created);
    if (!created) {
        omt_potential_free(potential);
        return OMT_OUT_OF_MEMORY(error);
    }
    const omt_evaluation *results = omt_potential_results(potential);
    *created = (omt_instance){
        .potential = potential,
        .items =
            {
                [ENERGY] = {"energy", .array = {.data = results->energy, .dtype = OMT_FLOAT64}},
                [FORCES] = {"forces", .array = {results->forces, spec.dtype, 2, {atoms, 3}}},
                [ATOM_ENERGIES] = {"atom_energies",
                                   .array = {results->atom_energies, OMT_FLOAT64, 1, {atoms}}},
                [VIRIAL] = {"virial", .array = {results->virial, OMT_FLOAT64, 2, {3, 3}}},
                [STRUCTURE_ENERGIES] = {"structure_energies",
                                        .array = {results->structure_energies,
                                                  OMT_FLOAT64,
                                                  1,
                                                  {spec.structures > 0 ? spec.structures : 1}}},
            },
    };
    omt_item *extra = &created->items[EXTRA];
    const char *name = omt_potential_extra(potential, &extra->array);
    omt_assign(extra->name, sizeof extra->name, name ? name : "");
    const omt_status status =
        settings->external_potential ? add_external_potential(created, &spec, error) : OMT_OK;
    if (status == OMT_OK)
        *instance = created;
    else
        unload(created);
    return status;
}

static omt_status forward(omt_instance *instance, const omt_call *call, omt_returned *returned,
                          omt_error *error) {
    const void *embedded = call->potential.data;
    omt_geometry geometry = {.external_potential = embedded ? embedded : instance->external_input,
                             .awaits_branch = embedded != NULL};
    omt_rows *rows = &geometry.rows;
    for (const omt_input *input = call->inputs; input < call->inputs + call->count; input++) {
        if (input->role == OMT_POSITIONS) {
            geometry.positions = input->array.data;
        } else if (input->role == OMT_BOX || input->role == OMT_STRUCTURE_BOXES) {
            geometry.box = input->array.data;
        } else if (input->role == OMT_STARTS) {
            rows->starts = input->array.data;
            rows->atoms = (int)input->array.shape[0] - 1;
        } else if (input->role == OMT_PARTNERS) {
            rows->partners = input->array.data;
            rows->capacity = (int)input->array.shape[0];
        } else if (input->role == OMT_VECTORS) {
            rows->vectors = input->array.data;
        }
    }
    returned->container = OMT_DICT;
    returned->count = instance->items[EXTRA].name[0] ? ITEMS : EXTRA;
    for (int item = 0; item < ITEMS; item++)
        returned->items[item] = instance->items[item];
    return omt_potential_energy(instance->potential, &geometry, error);
}

/* The backward pass runs only when something needs it. */
static omt_status fetch(omt_instance *instance, int item, omt_array *array, omt_error *error) {
    *array = instance->items[item].array;
    if (item == FORCES)
        return omt_potential_forces(instance->potential, error);
    if (item == STRUCTURE_ENERGIES)
        return omt_potential_structure_energies(instance->potential, error);
    if (item == EXTRA)
        return omt_potential_compute_extra(instance->potential, error);
    return item == VIRIAL ? omt_potential_virial(instance->potential, error) : OMT_OK;
}

static const omt_names *buffer_names(omt_instance *instance) {
    static char *names[] = {"external_potential"};
    static const omt_names lists[] = {{names, 0}, {names, 1}};
    return &lists[instance->external.data != NULL];
}

static omt_status read_buffer(omt_instance *instance, int index, omt_array *array,
                              omt_error *error) {
    (void)index, (void)error;
    *array = instance->external;
    return OMT_OK;
}

static omt_status write_buffer(omt_instance *instance, int index, const omt_array *array,
                               omt_error *error) {
    const omt_array *external = &instance->external;
    const omt_gpu *gpu = instance->arrays.gpu;
    (void)index;
    for (size_t atom = 0; atom < omt_array_count(external); atom++)
        omt_array_set(external, atom, omt_array_get(array, atom));
    return gpu ? gpu->upload(instance->external_input, external->data, omt_array_bytes(external),
                             instance->arrays.stream, error)
               : OMT_OK;
}

const omt_engine omt_native_engine = {
    .name = "native",
    .load = load,
    .unload = unload,
    .forward = forward,
    .fetch = fetch,
    .buffers = &(const omt_engine_buffers){buffer_names, read_buffer, write_buffer},
};
