/* The calls of graph.h for products with matrices, and the placing of those matrices. */
#include "engines/native/nodes.h"

#include "core/text.h"
#include "engines/native/backends/cuda/halves.h"
#include "engines/native/backends/cuda/plan.h"

enum { WIDEST_LAYER = 4096, MOST_LAYERS = 8 };

static int count_numbers(const omt_shape *x) {
    return x->rows * x->channels + (x->first_channels ? x->first_channels - x->channels : 0);
}

/* Where number `index` of a value lies once its rows are padded. */
static size_t padded_index(const omt_shape *x, int index) {
    const int first = x->first_channels ? x->first_channels : x->channels;
    if (index < first)
        return (size_t)index;
    return (size_t)(1 + (index - first) / x->channels) * omt_width_of(x) +
           (index - first) % x->channels;
}

/* A matrix from the numbers of one shape to those of another, within a larger one. */
typedef struct {
    const double *first;
    size_t length; /* of the larger one's rows */
    omt_shape from, to;
    bool is_wide; /* it is a wide product's */
} submatrix;

static size_t place_of(const omt_setup *setup, const submatrix *m, bool transposed, size_t row,
                       size_t column) {
    const size_t inputs = (size_t)omt_size_of(transposed ? &m->to : &m->from);
    const size_t outputs = (size_t)omt_size_of(transposed ? &m->from : &m->to);
    const size_t input = transposed ? column : row;
    const size_t output = transposed ? row : column;
    return m->is_wide ? omt_wide_index(setup, inputs, outputs, input, output)
                      : omt_matrix_index(setup, inputs, input, output);
}

/* Writes it, or its transpose, as the back end takes it. A place there is the sum of one for the
 * row and one for the column. */
static void lay_out(const omt_setup *setup, submatrix m, bool transposed, double *placed,
                    omt_memory *scratch) {
    const size_t columns = (size_t)count_numbers(&m.to);
    size_t *places = omt_memory_reserve(scratch, columns, sizeof *places);
    for (size_t k = 0; places && k < columns; k++)
        places[k] = place_of(setup, &m, transposed, 0, padded_index(&m.to, (int)k));
    for (int i = 0; placed && places && i < count_numbers(&m.from); i++) {
        double *row = placed + place_of(setup, &m, transposed, padded_index(&m.from, i), 0);
        for (size_t k = 0; k < columns; k++)
            row[places[k]] = m.first[i * m.length + k];
    }
}

/* The features of each degree. A value that is no spherical tensor has a scalar in each row. */
static void count_features(const omt_shape *x, int features[OMT_MOST_DEGREES]) {
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++)
        features[degree] = x->features[degree];
    features[0] = features[0] ? features[0] : x->rows;
}

/* Matrices that are too large for the job's weights, and in float32 on a GPU are in halves. */
static int place_table(omt_graph *g, omt_memory *scratch, const double *placed, size_t count,
                       bool is_wide) {
    double unit = 1;
    const void *values = g->setup->gpu && g->setup->dtype == OMT_FLOAT32
                             ? omt_place_halves(g->setup, scratch, placed, count, is_wide, &unit)
                             : omt_place_numbers(g->setup, placed, count);
    const omt_matrix_table table = {values, (float)unit};
    return omt_keep_particulars(g, &table, sizeof table);
}

/* The table that operators/irreps.h describes, for a step or for its transpose. */
static int place_wide_matrices(omt_graph *g, const omt_step *step, const submatrix *of_degree,
                               size_t element_step, bool transposed) {
    const omt_setup *setup = g->setup;
    const int *before = step->integers;
    const int *after = step->integers + OMT_MOST_DEGREES;
    const size_t size = (size_t)omt_size_of(&of_degree->from) * omt_size_of(&of_degree->to);
    const int sets = element_step > 0 ? setup->species_count : 1;
    size_t count = 0;
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++)
        count += size * sets * before[degree] * after[degree];
    omt_memory scratch = {.error = g->scratch.error};
    double *placed = omt_memory_reserve(&scratch, count, sizeof *placed);
    double *next = placed;
    for (int k = 0; placed && k < sets * OMT_MOST_DEGREES; k++) {
        const int degree = k % OMT_MOST_DEGREES;
        for (int i = 0; i < before[degree] * after[degree]; i++, next += size) {
            submatrix m = of_degree[degree];
            const size_t from = (size_t)(transposed ? i / after[degree] : i % before[degree]);
            const size_t to = (size_t)(transposed ? i % after[degree] : i / before[degree]);
            m.first += setup->elements[k / OMT_MOST_DEGREES] * element_step +
                       from * m.from.channels * m.length + to * m.to.channels;
            lay_out(setup, m, transposed, next, &scratch);
        }
    }
    const int table = place_table(g, &scratch, placed, count, true);
    omt_graph_check(g, &scratch);
    omt_memory_free(&scratch);
    return table;
}

omt_value omt_multiply_irreps(omt_graph *g, omt_value x, omt_shape y,
                              const double *const matrices[OMT_MOST_DEGREES], size_t element_step) {
    omt_step step = {OMT_OP_wide_product, {[2] = OMT_NOWHERE}};
    count_features(&g->shapes[x], step.integers);
    count_features(&y, step.integers + OMT_MOST_DEGREES);
    submatrix of_degree[OMT_MOST_DEGREES];
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++)
        of_degree[degree] =
            (submatrix){matrices[degree],
                        (size_t)step.integers[OMT_MOST_DEGREES + degree] * y.channels,
                        {1, g->shapes[x].channels},
                        {1, y.channels},
                        .is_wide = true};
    for (int transposed = 0; transposed <= g->shapes[x].varies; transposed++)
        step.weights[transposed] =
            place_wide_matrices(g, &step, of_degree, element_step, transposed);
    return omt_emit(g, (omt_node){step, .in = {x}, .by_element = element_step > 0}, y,
                    OMT_NO_SHAPE);
}

/* A product with `count` matrices from x to y, which lie side by side in rows of `length` numbers.
 * Several matrices are one for each part of a tensor. `weights` of the step are the matrices and
 * their transposes: among the job's weights or, in halves, as tables among its particulars. */
static omt_value multiply(omt_graph *g, omt_value value, omt_shape y, const double *matrices,
                          int length, int count) {
    if (!omt_graph_is_sound(g))
        return OMT_NO_VALUE;
    submatrix m = {matrices, (size_t)length, g->shapes[value], y};
    if (count > 1)
        m.from.rows = m.to.rows = 1;
    const size_t inputs = (size_t)omt_size_of(&m.from);
    const size_t outputs = (size_t)omt_size_of(&m.to);
    const bool is_wide = count == 1 && y.on_edges && !g->recomputes_edges &&
                         omt_multiplies_wide(g->setup, inputs * outputs);
    const bool in_halves = count == 1 && omt_multiplies_halves(g->setup, y.on_edges,
                                                               inputs > outputs ? inputs : outputs);
    omt_node node = {{OMT_OP_dense, .integers = {count, in_halves}}, .in = {value}};
    if (is_wide) /* from one scalar feature, which has all the rows, to another */
        node.step =
            (omt_step){OMT_OP_wide_product, {[2] = OMT_NOWHERE}, {1, [OMT_MOST_DEGREES] = 1}};
    m.is_wide = is_wide;
    const bool in_table = is_wide || in_halves;
    for (int transposed = 0; transposed <= m.from.varies; transposed++) {
        omt_memory scratch = {.error = g->scratch.error};
        double *placed = in_table ? omt_memory_reserve(&scratch, inputs * outputs, sizeof *placed)
                                  : omt_reserve_weights(g, count * inputs * outputs,
                                                        &node.step.weights[transposed]);
        for (size_t part = 0; placed && part < (size_t)count; part++) {
            m.first = matrices + part * count_numbers(&m.to);
            lay_out(g->setup, m, transposed, placed + part * inputs * outputs, &scratch);
        }
        if (in_table)
            node.step.weights[transposed] =
                place_table(g, &scratch, placed, inputs * outputs, is_wide);
        omt_graph_check(g, &scratch);
        omt_memory_free(&scratch);
    }
    return omt_emit(g, node, y, OMT_NO_SHAPE);
}

/* With the columns of `matrix` from `first` on. */
static omt_value multiply_columns(omt_graph *g, omt_value x, const omt_tensor *matrix, int first,
                                  omt_shape y) {
    omt_memory scratch = {.error = g->scratch.error};
    const double *values = omt_tensor_values(matrix, &scratch);
    x = omt_graph_check(g, &scratch)
            ? multiply(g, x, y, values + first, omt_tensor_length(matrix, 1), 1)
            : OMT_NO_VALUE;
    omt_memory_free(&scratch);
    return x;
}

/* With the numbers of `bias` from `first` on. */
static omt_value activate(omt_graph *g, omt_value x, const omt_tensor *bias, int first,
                          omt_activation activation) {
    const omt_shape y = g->shapes[x];
    omt_step step = {OMT_OP_activate, .integers = {activation}};
    if (bias)
        step.weights[0] = omt_place_rows(g, bias, first, y.rows, y.channels);
    else
        omt_reserve_weights(g, (size_t)omt_size_of(&y), &step.weights[0]);
    return omt_emit(g, (omt_node){step, .in = {x}}, y, activation == OMT_LINEAR ? OMT_NO_SHAPE : y);
}

omt_value omt_multiply(omt_graph *g, omt_value x, const omt_tensor *matrix, int rows) {
    return multiply_columns(g, x, matrix, 0,
                            omt_reshaped(g, x, rows, omt_tensor_length(matrix, 1) / rows));
}

omt_value omt_activate(omt_graph *g, omt_value x, const omt_tensor *bias,
                       omt_activation activation) {
    return activate(g, x, bias, 0, activation);
}

omt_layer omt_take_layer(omt_graph *g, const char *name, int inputs, int outputs) {
    const omt_axis columns = {outputs ? outputs : 1, outputs ? outputs : WIDEST_LAYER};
    const omt_tensor *matrix =
        omt_reader_take(&g->reader, name, OMT_SHAPE(OMT_EXACTLY(inputs), columns));
    char bias[64] = "";
    omt_append(bias, sizeof bias, "%s.bias", name);
    return (omt_layer){matrix, omt_take_row(g, bias, omt_tensor_length(matrix, 1)), 0};
}

omt_value omt_apply(omt_graph *g, omt_value x, omt_layer layer, int rows, int channels,
                    omt_activation activation) {
    x = multiply_columns(g, x, layer.matrix, layer.first, omt_reshaped(g, x, rows, channels));
    return activate(g, x, layer.bias, layer.first, activation);
}

omt_value omt_dense(omt_graph *g, omt_value x, const char *name, int rows, int channels,
                    omt_activation activation) {
    const omt_layer layer = omt_take_layer(g, name, count_numbers(&g->shapes[x]), rows * channels);
    return omt_apply(g, x, layer, rows, omt_tensor_length(layer.matrix, 1) / rows, activation);
}

omt_value omt_dense_layers(omt_graph *g, omt_value x, int first, int outputs,
                           omt_activation between, omt_activation last) {
    for (int layer = first;; layer++) {
        char name[16] = "";
        char next[16] = "";
        omt_append(name, sizeof name, "%d", layer);
        omt_append(next, sizeof next, "%d", layer + 1);
        if (layer + 1 == MOST_LAYERS || !omt_reader_has(&g->reader, next))
            return omt_dense(g, x, name, 1, outputs, last);
        x = omt_dense(g, x, name, 1, 0, between);
    }
}

omt_value omt_project(omt_graph *g, omt_value x, const double *weights) {
    return multiply(g, x, omt_reshaped(g, x, 1, 1), weights, 1, 1);
}

omt_value omt_mix(omt_graph *g, omt_value x, const char *name) {
    const int channels = g->shapes[x].channels;
    const omt_tensor *matrices = omt_take_matrix(g, name, channels, OMT_PARTS * channels);
    return multiply(g, x, g->shapes[x], omt_tensor_values(matrices, &g->scratch),
                    OMT_PARTS * channels, OMT_PARTS);
}

omt_value omt_map_irreps(omt_graph *g, omt_value x, const char *name, int scalars, int channels) {
    int features[OMT_MOST_DEGREES];
    count_features(&g->shapes[x], features);
    omt_shape y = {.channels = channels};
    omt_memory scratch = {.error = g->scratch.error};
    const double *matrices[OMT_MOST_DEGREES] = {0};
    for (int degree = 0; degree < OMT_MOST_DEGREES && features[degree] > 0; degree++) {
        char own[64] = "";
        omt_append(own, sizeof own, "%s.%d", name, degree);
        y.features[degree] = degree == 0 ? scalars : 1;
        y.rows += y.features[degree] * (2 * degree + 1);
        matrices[degree] =
            omt_tensor_values(omt_take_matrix(g, own, features[degree] * g->shapes[x].channels,
                                              y.features[degree] * channels),
                              &scratch);
    }
    x = omt_graph_check(g, &scratch) ? omt_multiply_irreps(g, x, y, matrices, 0) : OMT_NO_VALUE;
    omt_memory_free(&scratch);
    return x;
}
