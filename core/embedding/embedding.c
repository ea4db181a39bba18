#include "core/embedding/embedding.h"

#include "core/embedding/host_sums.h"
#include "core/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char omt_source_embedding_pairs[], omt_source_embedding_kernels[];

enum { LIST_SOURCES, SUM_FIELDS, SUM_ENERGY, SUM_FORCES, ADD_MODEL_FORCES, KERNELS };

enum {
    ALIGNMENT = 256,
    RECEIVERS_PER_SHARE = 64, /* a list's forces get a block for each so many */
    MOST_SHARES = 8,
};

struct omt_embedding {
    omt_charges charges;
    omt_embedding_job job;
    const omt_gpu *gpu; /* NULL for the host */
    void *stream;
    char *memory; /* holds all the job's arrays */
    omt_sphere *spheres;
    void *module, *kernels[KERNELS];
};

static void *take(uintptr_t *next, size_t count, size_t size) {
    const uintptr_t start = *next;
    *next += (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return (void *)start;
}

/* Points the arrays into `memory`, and returns the bytes that they need. */
static size_t lay_out(omt_embedding *embedding) {
    omt_embedding_job *job = &embedding->job;
    const size_t lists = embedding->gpu ? OMT_SOURCE_LISTS : 1;
    const size_t receivers = (size_t)job->num_receivers;
    uintptr_t next = (uintptr_t)embedding->memory;
    job->list_length = (job->rows - job->first_source + (int)lists - 1) / (int)lists;
    job->sources = take(&next, lists * job->list_length, sizeof *job->sources);
    job->counts = take(&next, lists, sizeof *job->counts);
    job->responses = take(&next, receivers, sizeof *job->responses);
    job->energy = take(&next, 1, sizeof *job->energy);
    job->forces = take(&next, (size_t)3 * job->rows, sizeof *job->forces);
    if (embedding->charges.replaces)
        job->potential.data = take(&next, (size_t)job->atoms, sizeof(double));
    if (embedding->gpu) {
        job->charges = take(&next, (size_t)job->rows, sizeof *job->charges);
        job->receivers = take(&next, receivers, sizeof *job->receivers);
    } else {
        embedding->spheres = take(&next, (size_t)omt_count_spheres(job), sizeof(omt_sphere));
    }
    return next - (uintptr_t)embedding->memory;
}

static omt_status allocate(omt_embedding *embedding, omt_error *error) {
    const size_t bytes = lay_out(embedding);
    if (embedding->gpu)
        OMT_TRY(embedding->gpu->allocate(bytes, (void **)&embedding->memory, error));
    else
        embedding->memory = aligned_alloc(ALIGNMENT, bytes);
    if (!embedding->memory)
        return OMT_OUT_OF_MEMORY(error);
    lay_out(embedding);
    return OMT_OK;
}

static omt_status compile(omt_embedding *embedding, omt_dtype dtype, omt_error *error) {
    static const char *const names[KERNELS] = {"listSources", "sumFields", "sumEmbeddedEnergy",
                                               "sumEmbeddedForces", "addModelForces"};
    const omt_gpu *gpu = embedding->gpu;
    char *source = NULL;
    if (asprintf(&source, "typedef %s scalar;\n%s%s", dtype == OMT_FLOAT64 ? "double" : "float",
                 omt_source_embedding_pairs, omt_source_embedding_kernels) < 0)
        return OMT_OUT_OF_MEMORY(error);
    const omt_status status = gpu->compile(gpu, source, &embedding->module, error);
    free(source);
    OMT_TRY(status);
    for (int i = 0; i < KERNELS; i++)
        OMT_TRY(gpu->find(embedding->module, names[i], 0, &embedding->kernels[i], error));
    return OMT_OK;
}

/* Samplers evaluate again only the forces that declare a parameter which differs between states. */
omt_status omt_embedding_separate_parameters(omt_settings *settings, const omt_force_field *field,
                                             omt_error *error) {
    for (int i = 0; i < field->parameters.count; i++) {
        const char *name = field->parameters.items[i];
        const bool scales = settings->scaling && strcmp(settings->scaling, name) == 0;
        if (!scales && omt_names_find(&settings->parameters, name) < 0)
            return OMT_FAIL(error, OMT_INVALID,
                            "The NonbondedForce's charges depend on '%.200s', so electrostatic "
                            "embedding does too. Apply alchemy or add the offsets before "
                            "createMixedSystem(), or give the model's force that parameter with "
                            "addGlobalParameter().",
                            name);
        if (scales ? settings->scaling_derivative
                   : omt_names_find(&settings->derivatives, name) >= 0)
            return OMT_FAIL(error, OMT_INVALID,
                            "Electrostatic embedding has no derivative by '%.200s', since the "
                            "NonbondedForce's charges depend on it. Take a finite difference.",
                            name);
        if (!scales)
            omt_settings_withhold_parameter(settings, name);
    }
    return OMT_OK;
}

static omt_status set_up(omt_embedding *embedding, const omt_settings *settings,
                         const omt_force_field *field, int atoms, omt_dtype dtype,
                         omt_error *error) {
    const omt_charges *charges = &embedding->charges;
    OMT_TRY(omt_charges_create(&embedding->charges, settings, atoms, field, error));
    embedding->job =
        (omt_embedding_job){.charges = charges->charges,
                            .receivers = charges->receivers,
                            .alpha = field->alpha,
                            .cutoff = field->cutoff,
                            .rows = charges->rows,
                            .atoms = atoms,
                            .num_receivers = charges->num_receivers,
                            .first_source = settings->structure_of ? 0 : charges->num_receivers,
                            .periodic = field->periodic};
    OMT_TRY(allocate(embedding, error));
    return embedding->gpu ? compile(embedding, dtype, error) : OMT_OK;
}

omt_status omt_embedding_create(const omt_settings *settings, const omt_force_field *field,
                                const omt_placement *placement, omt_dtype dtype,
                                omt_embedding **embedding, omt_error *error) {
    omt_embedding *created = calloc(1, sizeof *created);
    if (!created)
        return OMT_OUT_OF_MEMORY(error);
    created->gpu = placement->gpu;
    created->stream = placement->stream;
    const omt_status status = set_up(created, settings, field, placement->atoms, dtype, error);
    if (status == OMT_OK)
        *embedding = created;
    else
        omt_embedding_free(created);
    return status;
}

void omt_embedding_free(omt_embedding *embedding) {
    if (!embedding)
        return;
    if (!embedding->gpu)
        free(embedding->memory);
    else if (embedding->memory)
        embedding->gpu->release(embedding->memory);
    if (embedding->gpu && embedding->module)
        embedding->gpu->unload(embedding->module);
    omt_charges_free(&embedding->charges);
    free(embedding);
}

omt_charges *omt_embedding_charges(omt_embedding *embedding) {
    return &embedding->charges;
}

void omt_embedding_bind(omt_embedding *embedding, const double *positions) {
    embedding->job.positions = positions;
}

omt_status omt_embedding_follow(omt_embedding *embedding, const double *values, int first,
                                void *stream, omt_error *error) {
    omt_charges *charges = &embedding->charges;
    const omt_embedding_job *job = &embedding->job;
    const omt_gpu *gpu = embedding->gpu;
    const omt_row_span span = omt_charges_follow(charges, values ? values + first : NULL);
    if (!gpu || span.first >= span.end)
        return OMT_OK;
    charges->is_new = true; /* until the GPU has them */
    OMT_TRY(gpu->upload((void *)(job->charges + span.first), charges->charges + span.first,
                        (size_t)(span.end - span.first) * sizeof(double), stream, error));
    OMT_TRY(gpu->upload((void *)job->receivers, charges->receivers,
                        (size_t)job->num_receivers * sizeof(omt_receiver), stream, error));
    charges->is_new = false;
    return OMT_OK;
}

omt_array omt_embedding_potential(const omt_embedding *embedding, omt_dtype dtype) {
    return (omt_array){embedding->job.potential.data, dtype, 1, {embedding->job.atoms}};
}

static omt_status launch(const omt_embedding *embedding, int kernel, int blocks, void *stream,
                         omt_error *error) {
    const omt_launch launch = {.kernel = embedding->kernels[kernel],
                               .blocks = {(unsigned)blocks, 1},
                               .threads = OMT_EMBEDDING_THREADS,
                               .argument = &embedding->job};
    return embedding->gpu->launch(&launch, stream, error);
}

/* On the branch, after what the model has queued so far. */
static omt_status launch_beside(const omt_embedding *embedding, int kernel, int blocks,
                                omt_error *error) {
    const omt_gpu *gpu = embedding->gpu;
    OMT_TRY(gpu->order(gpu, embedding->stream, gpu->branch, error));
    return launch(embedding, kernel, blocks, gpu->branch, error);
}

omt_status omt_embedding_join(const omt_embedding *embedding, omt_error *error) {
    const omt_gpu *gpu = embedding->gpu;
    return gpu ? gpu->order(gpu, gpu->branch, embedding->stream, error) : OMT_OK;
}

static omt_reals reals_of(const omt_array *array) {
    return (omt_reals){array->data, array->dtype == OMT_FLOAT64};
}

omt_status omt_embedding_begin(omt_embedding *embedding, omt_dtype dtype, omt_error *error) {
    omt_embedding_job *job = &embedding->job;
    job->potential.is_double = dtype == OMT_FLOAT64;
    if (embedding->gpu) {
        OMT_TRY(launch_beside(embedding, LIST_SOURCES, OMT_SOURCE_LISTS, error));
        return launch(embedding, SUM_FIELDS, job->num_receivers, embedding->gpu->branch, error);
    }
    omt_sum_fields(job, embedding->spheres);
    return OMT_OK;
}

omt_status omt_embedding_add_energy(omt_embedding *embedding, omt_array *energy, omt_error *error) {
    omt_embedding_job *job = &embedding->job;
    job->model_energy = reals_of(energy);
    *energy = (omt_array){.data = job->energy, .dtype = OMT_FLOAT64};
    if (embedding->gpu)
        return launch_beside(embedding, SUM_ENERGY, 1, error);
    omt_sum_embedded_energy(job);
    return OMT_OK;
}

omt_status omt_embedding_sum_forces(omt_embedding *embedding, const omt_array *charges,
                                    omt_error *error) {
    omt_embedding_job *job = &embedding->job;
    job->model_charges = reals_of(charges);
    if (!embedding->gpu) {
        omt_sum_embedded_forces(job);
        return OMT_OK;
    }
    int shares = job->num_receivers / RECEIVERS_PER_SHARE + 1;
    shares = shares < MOST_SHARES ? shares : MOST_SHARES;
    return launch_beside(embedding, SUM_FORCES, job->num_receivers + shares * OMT_SOURCE_LISTS,
                         error);
}

omt_status omt_embedding_add_forces(omt_embedding *embedding, omt_array *forces, double *sign,
                                    omt_error *error) {
    omt_embedding_job *job = &embedding->job;
    const int components = 3 * job->atoms;
    job->model_forces = reals_of(forces);
    job->model_sign = *sign;
    *forces = (omt_array){job->forces, OMT_FLOAT64, 2, {job->rows, 3}};
    *sign = 1;
    if (embedding->gpu)
        return launch(embedding, ADD_MODEL_FORCES, components / OMT_EMBEDDING_THREADS + 1,
                      embedding->stream, error);
    for (int index = 0; index < components; index++)
        omt_add_model_force(job, index);
    return OMT_OK;
}
