/* Prepares a convolution's radial network: as splines, or as weights to run on each edge. */
#include "engines/native/nodes.h"
#include "engines/native/vectorized.h"

#include <math.h>
#include <string.h>

typedef double scalar, accumulator;
enum { OMT_WIDEST_RADIAL = OMT_MOST_FEATURES };
#include "engines/native/operators/radial_network.h"
#include "engines/native/operators/splines.h"

/* Larger tables take seconds to fill. That still pays for a model so wide that the pairs of a
 * molecule's few elements need them, since its networks are slow too. */
static const double MOST_TABLE_BYTES = 128e6, MOST_BYTES_OF_FEW_TABLES = 1e9;
enum { FEW_TABLES = 100 };
static const double NEAREST = 1e-12; /* nm: the basis divides by the distance */

/* Pairs of elements whose radii have the same sum, their reach, have the same functions, unless the
 * network is given the elements too. */
typedef struct {
    int count;
    int *pairs; /* [count]: one of each class */
} pair_classes;

typedef struct {
    omt_graph *g;
    const omt_radial_network *network;
    int paths, channels;
    pair_classes classes;
    const double *reaches; /* nm, [species, species] */
    omt_memory scratch;    /* on the host */
} builder;

static bool takes_elements(const omt_radial_network *network) {
    return network->hidden.ends || network->density_hidden.ends;
}

static void classify_pairs(builder *b, omt_convolution_arrays *arrays) {
    omt_setup *setup = b->g->setup;
    const size_t pairs = (size_t)setup->species_count * setup->species_count;
    const omt_tensor *radii = b->network->radii;
    pair_classes *classes = &b->classes;
    int *table_of = omt_memory_reserve(&b->scratch, pairs, sizeof *table_of);
    double *reaches = omt_memory_reserve(&b->scratch, pairs, sizeof *reaches);
    classes->pairs = omt_memory_reserve(&b->scratch, pairs, sizeof(int));
    for (size_t pair = 0; classes->pairs && pair < pairs; pair++) {
        reaches[pair] = omt_number(radii, (size_t)setup->elements[pair / setup->species_count]) +
                        omt_number(radii, (size_t)setup->elements[pair % setup->species_count]);
        int *table = &table_of[pair];
        *table = takes_elements(b->network) ? classes->count : 0;
        while (*table < classes->count && reaches[classes->pairs[*table]] != reaches[pair])
            ++*table;
        if (*table == classes->count)
            classes->pairs[classes->count++] = (int)pair;
    }
    b->reaches = reaches;
    arrays->table_of = omt_memory_copy(&setup->arrays, table_of, pairs, sizeof *table_of);
}

static const double *group_matrices(const omt_perceptron *layers, omt_memory *scratch,
                                    size_t *count) {
    size_t starts[OMT_MOST_RADIAL_LAYERS + 1] = {0};
    for (int k = 0; k < layers->depth; k++)
        starts[k + 1] =
            starts[k] + (size_t)omt_tensor_length(layers->matrices[k], 0) *
                            omt_round_up(omt_tensor_length(layers->matrices[k], 1), OMT_UNIT_GROUP);
    *count = starts[layers->depth];
    double *values = omt_memory_reserve(scratch, *count, sizeof *values);
    for (int k = 0; values && k < layers->depth; k++) {
        const size_t inputs = (size_t)omt_tensor_length(layers->matrices[k], 0);
        const size_t outputs = (size_t)omt_tensor_length(layers->matrices[k], 1);
        for (size_t i = 0; i < inputs * outputs; i++) {
            const size_t row = i % outputs / OMT_UNIT_GROUP * inputs + i / outputs;
            values[starts[k] + row * OMT_UNIT_GROUP + i % outputs % OMT_UNIT_GROUP] =
                omt_tensor_get(layers->matrices[k], i);
        }
    }
    return values;
}

static const double *join_norms(const omt_perceptron *layers, omt_memory *scratch, size_t *count) {
    *count = 0;
    for (int k = 0; k < layers->depth; k++)
        *count += omt_array_count(&layers->norms[k]->array);
    double *values = omt_memory_reserve(scratch, *count, sizeof *values);
    double *next = values;
    for (int k = 0; values && k < layers->depth; k++)
        for (size_t i = 0; i < omt_array_count(&layers->norms[k]->array); i++)
            *next++ = omt_tensor_get(layers->norms[k], i);
    return values;
}

/* Widens `span` to hold any of its layers. */
static omt_perceptron_arrays place_perceptron(builder *b, const omt_perceptron *layers,
                                              omt_dtype dtype, omt_memory *memory, int *span) {
    omt_perceptron_arrays arrays = {layers->depth};
    int widths[OMT_MOST_RADIAL_LAYERS + 1] = {omt_tensor_length(b->network->frequencies, 0)};
    for (int k = 0; k <= layers->depth; k++) {
        widths[k] = k > 0 ? omt_tensor_length(layers->matrices[k - 1], 1) : widths[0];
        if (omt_round_up(widths[k], OMT_UNIT_GROUP) >= *span)
            *span = omt_round_up(widths[k], OMT_UNIT_GROUP) + 1;
    }
    arrays.widths = omt_memory_copy(memory, widths, (size_t)layers->depth + 1, sizeof *widths);
    size_t count = 0;
    const double *values = group_matrices(layers, &b->scratch, &count);
    arrays.matrices = omt_memory_convert(memory, values, count, dtype);
    if (!layers->ends)
        return arrays;
    values = join_norms(layers, &b->scratch, &count);
    arrays.norms = omt_memory_convert(memory, values, count, dtype);
    values = omt_select_species(b->g, layers->ends, widths[1], widths[1], &count);
    arrays.ends = omt_memory_convert(memory, values, count, dtype);
    return arrays;
}

/* The arrays are in `memory`, and the matrices have `dtype`. */
static omt_network_arrays place_network(builder *b, omt_dtype dtype, omt_memory *memory) {
    const omt_radial_network *network = b->network;
    const omt_setup *setup = b->g->setup;
    const omt_tensor *constants = network->agnesi ? network->agnesi : network->soft;
    omt_network_arrays arrays = {
        .cutoff = setup->portable->cutoff,
        .power = network->envelope_power,
        .envelope_last = network->envelope_last,
        .transform = network->agnesi ? OMT_AGNESI
                     : network->soft ? OMT_SOFT
                                     : OMT_NO_TRANSFORM,
        .span = omt_round_up(omt_tensor_length(network->last, 0), OMT_SPLINE_ORDER) + 1,
        .species_count = setup->species_count};
    for (int i = 0; i < omt_tensor_length(constants, 0); i++)
        arrays.constants[i] = omt_tensor_get(constants, i);
    arrays.frequencies =
        omt_memory_copy(memory, omt_tensor_values(network->frequencies, &b->scratch),
                        (size_t)omt_tensor_length(network->frequencies, 0), sizeof(double));
    arrays.reaches = omt_memory_copy(
        memory, b->reaches, (size_t)setup->species_count * setup->species_count, sizeof(double));
    arrays.hidden = place_perceptron(b, &network->hidden, dtype, memory, &arrays.span);
    arrays.density_hidden =
        place_perceptron(b, &network->density_hidden, dtype, memory, &arrays.span);
    arrays.density =
        omt_memory_copy(memory, omt_tensor_values(network->density, &b->scratch),
                        (size_t)omt_tensor_length(network->density, 0), sizeof(double));
    return arrays;
}

typedef struct {
    omt_network_arrays network;
    int width;        /* of its last hidden layer */
    const int *pairs; /* of each table */
} tabulation;

OMT_VECTORIZED void evaluate(const void *self, int table, double distance, omt_features *out) {
    const tabulation *t = self;
    const int width = t->width;
    double values[OMT_WIDEST_RADIAL + OMT_SPLINE_ORDER] = {0};
    double slopes[OMT_WIDEST_RADIAL + OMT_SPLINE_ORDER] = {0};
    run_radial_network(&t->network, t->pairs[table], fmax(distance, NEAREST), values, slopes);
    memcpy(out->value, values, width * sizeof *values);
    memcpy(out->slope, slopes, width * sizeof *slopes);
    out->value[width] = values[t->network.span - 1];
    out->slope[width] = slopes[t->network.span - 1];
}

/* A failure is kept in the builder's scratch. */
static omt_splines tabulate(builder *b, pair_classes classes) {
    const omt_setup *setup = b->g->setup;
    const omt_tensor *last = b->network->last;
    const tabulation t = {place_network(b, OMT_FLOAT64, &b->scratch), omt_tensor_length(last, 0),
                          classes.pairs};
    const omt_distance_functions functions = {.evaluate = evaluate,
                                              .self = &t,
                                              .cutoff = setup->portable->cutoff,
                                              .tables = classes.count,
                                              .width = omt_tensor_length(last, 0),
                                              .outputs = omt_tensor_length(last, 1),
                                              .matrix = omt_tensor_values(last, &b->scratch),
                                              .has_extra = b->network->density != NULL,
                                              .as_differences = true};
    omt_splines splines = {0};
    if (b->scratch.status == OMT_OK)
        b->scratch.status =
            omt_tabulate(&functions, setup->dtype, setup->workers, &b->scratch, &splines);
    return splines;
}

/* Judges by the shortest and the longest reach, which also give `largest`. */
static bool tables_fit(builder *b, double *largest) {
    int ends[2] = {0};
    for (const int *pair = b->classes.pairs; pair < b->classes.pairs + b->classes.count; pair++) {
        ends[0] = b->reaches[*pair] < b->reaches[ends[0]] ? *pair : ends[0];
        ends[1] = b->reaches[*pair] >= b->reaches[ends[1]] ? *pair : ends[1];
    }
    const omt_splines splines = tabulate(b, (pair_classes){2, ends});
    *largest = splines.largest;
    return (double)b->classes.count * splines.knots * (double)b->network->model_functions *
               omt_pad_channels(b->channels) / b->channels *
               (double)omt_dtype_size(b->g->setup->dtype) <=
           (b->classes.count <= FEW_TABLES ? MOST_BYTES_OF_FEW_TABLES : MOST_TABLE_BYTES);
}

static void place_tables(builder *b, omt_convolution_arrays *arrays, double *largest) {
    omt_setup *setup = b->g->setup;
    const omt_splines splines = tabulate(b, b->classes);
    if (b->scratch.status != OMT_OK)
        return;
    *largest = splines.largest;
    arrays->grid = splines.grid;
    arrays->knots = splines.knots;
    arrays->radial =
        omt_place_splines(setup, &b->scratch, &splines, b->classes.count, b->paths, b->channels);
    arrays->density =
        omt_place_numbers(setup, splines.extra, (size_t)b->classes.count * splines.knots);
}

/* The host multiplies by the last matrix as by any other. A GPU reads its rows as it does knots. */
static const void *place_last_matrix(builder *b) {
    omt_setup *setup = b->g->setup;
    const size_t width = (size_t)omt_tensor_length(b->network->last, 0);
    const size_t paths = (size_t)b->paths;
    const size_t channels = (size_t)b->channels;
    const size_t padded = (size_t)omt_pad_channels(b->channels);
    const size_t count = omt_round_up((int)width, OMT_SPLINE_ORDER) * paths * padded;
    double *values = omt_memory_reserve(&b->scratch, count, sizeof *values);
    for (size_t i = 0; values && i < width * paths * channels; i++) {
        const size_t input = i / channels / paths;
        const size_t output =
            omt_knot_index(setup, paths, padded, i / channels % paths, i % channels);
        values[setup->gpu ? input * paths * padded + output
                          : omt_matrix_index(setup, width, input, output)] =
            omt_tensor_get(b->network->last, i);
    }
    return omt_place_numbers(setup, values, count);
}

static omt_value run_on_edges(builder *b, omt_step *convolution) {
    omt_graph *g = b->g;
    const omt_network_arrays arrays = place_network(b, g->setup->dtype, &g->setup->arrays);
    convolution->integers[OMT_LAST_WIDTH] = omt_tensor_length(b->network->last, 0);
    convolution->integers[OMT_SPAN] = arrays.span;
    omt_step step = {OMT_OP_radial_features,
                     .particulars = omt_keep_particulars(g, &arrays, sizeof arrays)};
    step.integers[OMT_SPAN] = arrays.span;
    return omt_emit(g, (omt_node){.step = step},
                    (omt_shape){.rows = 1, .channels = 2 * arrays.span, .on_edges = true},
                    OMT_NO_SHAPE);
}

omt_value omt_place_radial_network(omt_graph *g, const omt_radial_network *network, int channels,
                                   omt_step *step, omt_convolution_arrays *arrays,
                                   double *largest) {
    builder b = {g, network, step->integers[OMT_PATHS], channels,
                 .scratch = {.error = g->scratch.error}};
    omt_value features = OMT_NO_VALUE;
    step->integers[OMT_HAS_DENSITY] = network->density != NULL;
    step->integers[OMT_BY_PAIR] = network->radii || takes_elements(network);
    classify_pairs(&b, arrays);
    /* This is the slow part of loading, and is of no use once the GPU's memory has run out. */
    if (omt_graph_check(g, &b.scratch) && g->setup->arrays.status == OMT_OK) {
        if (b.classes.count == 1 || tables_fit(&b, largest)) {
            place_tables(&b, arrays, largest);
        } else {
            arrays->radial = place_last_matrix(&b);
            features = run_on_edges(&b, step);
        }
    }
    omt_graph_check(g, &b.scratch);
    omt_memory_free(&b.scratch);
    return features;
}
