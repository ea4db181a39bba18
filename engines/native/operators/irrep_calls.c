/* The calls of graph.h for spherical tensors, and for the readout that follows them. */
#include "core/neighbors_geometry.h"
#include "engines/native/backends/cuda/plan.h"
#include "engines/native/nodes.h"

#include <math.h>

/* One feature of each of the first `degrees`. */
static omt_shape irreps_up_to(int degrees, int channels) {
    omt_shape shape = {.rows = degrees * degrees, .channels = channels};
    for (int degree = 0; degree < degrees; degree++)
        shape.features[degree] = 1;
    return shape;
}

static const void *place_for_species(omt_graph *g, const omt_tensor *tensor, int length,
                                     int padded) {
    size_t count = 0;
    const double *values = omt_select_species(g, tensor, length, padded, &count);
    return omt_place_numbers(g->setup, values, count);
}

static const void *place_channels(omt_graph *g, const omt_tensor *tensor, int channels) {
    return place_for_species(g, tensor, channels, omt_pad_channels(channels));
}

/* Bounds the sum, over a whole row, of the couplings times the harmonics. */
static double bound_coupling(const omt_tensor_product *product) {
    double harmonics[OMT_MOST_HARMONICS] = {0};
    for (int i = 0; i < product->harmonics.count; i++)
        harmonics[product->harmonics.terms[i].output] +=
            fabs(product->harmonics.terms[i].coefficient);
    double bound = 0;
    for (int p = 0; p < product->path_count; p++) {
        const omt_polynomial *coupling = &product->paths[p].coupling;
        for (int i = 0; i < coupling->count; i++)
            bound +=
                fabs(coupling->terms[i].coefficient) * harmonics[coupling->terms[i].factors[1]];
    }
    return bound * OMT_LONGEST_ROW;
}

static const omt_convolution *keep_convolution(const omt_tensor_product *product,
                                               omt_memory *memory) {
    omt_convolution kept = {*product, omt_polynomial_gradient(&product->harmonics, 3, memory)};
    kept.product.harmonics = omt_polynomial_copy(product->harmonics, memory);
    for (int p = 0; p < product->path_count; p++)
        kept.product.paths[p].coupling = omt_polynomial_copy(product->paths[p].coupling, memory);
    return omt_memory_copy(memory, &kept, 1, sizeof kept);
}

omt_value omt_convolve_irreps(omt_graph *g, omt_value x, const omt_tensor_product *product,
                              const omt_radial_network *network, omt_value *density) {
    *density = OMT_NO_VALUE;
    if (!omt_graph_is_sound(g))
        return OMT_NO_VALUE;
    omt_setup *setup = g->setup;
    const omt_shape sent = g->shapes[x];
    const size_t width = (size_t)omt_width_of(&sent);
    omt_node node = {{OMT_OP_convolve_irreps, .reals = {setup->portable->cutoff}},
                     .in = {x},
                     .details = keep_convolution(product, &setup->host),
                     .host_scratch = (1 + (size_t)2 * OMT_HOST_TILE * product->path_count) * width};
    node.step.integers[OMT_PATHS] = product->path_count;
    const omt_step *origin = &omt_origin_of(g, x)->step;
    if (origin->kind == OMT_OP_look_up && origin->integers[0]) {
        node.step.weights[0] = origin->weights[0];
        node.in[0] = OMT_NO_VALUE;
    } else if (origin->kind == OMT_OP_look_up_state) {
        node.step.weights[0] = origin->particulars;
        node.step.integers[OMT_BY_STATE] = true;
        node.in[0] = OMT_NO_VALUE;
    }

    omt_convolution_arrays arrays = {0};
    double largest = 0;
    node.in[1] = omt_place_radial_network(g, network, sent.channels, &node.step, &arrays, &largest);
    if (node.in[0] && setup->gpu) {
        arrays.gain = (float)(largest * bound_coupling(product));
        arrays.largest =
            omt_memory_reserve(&setup->arrays, (size_t)setup->structures, sizeof *arrays.largest);
        arrays.grad_sender = omt_memory_reserve(&setup->arrays, setup->atoms * width * sent.rows,
                                                sizeof *arrays.grad_sender);
    }
    node.step.particulars = omt_keep_particulars(g, &arrays, sizeof arrays);

    omt_shape messages = {.channels = sent.channels};
    for (const omt_path *path = product->paths; path < product->paths + product->path_count;
         path++) {
        messages.features[path->degree]++;
        messages.rows += 2 * path->degree + 1;
    }
    x = omt_emit(g, node, messages,
                 network->density ? irreps_up_to(1, sent.channels) : OMT_NO_SHAPE);
    *density = omt_second_output(g, x);
    return x;
}

static const void *place_matrices(omt_graph *g, omt_matrices matrices, int features, size_t side,
                                  bool by_element, bool transposed) {
    omt_setup *setup = g->setup;
    const size_t all = (size_t)features * (by_element ? setup->species_count : 1);
    const size_t width = (size_t)omt_pad_channels((int)side);
    omt_memory scratch = {.error = g->scratch.error};
    double *values = omt_memory_reserve(&scratch, all * width, width * sizeof *values);
    for (size_t i = 0; values && i < all; i++) {
        const size_t element = by_element ? setup->elements[i / features] : 0;
        const size_t source =
            element * matrices.count + matrices.first + i % features * matrices.step;
        for (size_t row = 0; row < side; row++)
            for (size_t column = 0; column < side; column++)
                values[i * width * width + (transposed
                                                ? omt_matrix_index(setup, width, column, row)
                                                : omt_matrix_index(setup, width, row, column))] =
                    omt_tensor_get(matrices.tensor, (source * side + row) * side + column);
    }
    const void *placed = omt_place_numbers(setup, values, all * width * width);
    omt_graph_check(g, &scratch);
    omt_memory_free(&scratch);
    return placed;
}

/* For matrices that follow each other, one for each of x's features. */
static omt_value mix_widely(omt_graph *g, omt_value x, omt_shape y, const omt_tensor *tensor,
                            size_t element_step) {
    omt_memory scratch = {.error = g->scratch.error};
    const double *matrices[OMT_MOST_DEGREES] = {omt_tensor_values(tensor, &scratch)};
    for (int degree = 1; matrices[0] && degree < OMT_MOST_DEGREES; degree++)
        matrices[degree] = matrices[degree - 1] +
                           (size_t)g->shapes[x].features[degree - 1] * y.channels * y.channels;
    x = omt_graph_check(g, &scratch) ? omt_multiply_irreps(g, x, y, matrices, element_step)
                                     : OMT_NO_VALUE;
    omt_memory_free(&scratch);
    return x;
}

omt_value omt_mix_irreps(omt_graph *g, omt_value x, omt_matrices matrices, const omt_tensor *bias) {
    if (!omt_graph_is_sound(g))
        return OMT_NO_VALUE;
    const omt_shape shape =
        g->shapes[x].rows == 1 ? irreps_up_to(1, g->shapes[x].channels) : g->shapes[x];
    const size_t side = (size_t)shape.channels;
    const bool by_element = omt_array_count(&matrices.tensor->array) > matrices.count * side * side;
    omt_step step = {OMT_OP_mix_irreps};
    int features = 0;
    int degrees = 0;
    for (; degrees < OMT_MOST_DEGREES && shape.features[degrees] > 0; degrees++)
        features += step.integers[degrees] = shape.features[degrees];
    if (!bias && matrices.count == features && g->shapes[x].rows > 1 &&
        omt_mixes_wide(g->setup, features * side * side))
        return mix_widely(g, x, irreps_up_to(degrees, shape.channels), matrices.tensor,
                          by_element ? features * side * side : 0);
    step.integers[OMT_BY_ELEMENT] = by_element;
    step.integers[OMT_HAS_BIAS] = bias != NULL;
    step.integers[OMT_BOUNDED] = OMT_NOWHERE;
    const omt_mixing_arrays arrays = {
        {place_matrices(g, matrices, features, side, by_element, false),
         place_matrices(g, matrices, features, side, by_element, true)},
        bias ? place_channels(g, bias, shape.channels) : NULL};
    step.particulars = omt_keep_particulars(g, &arrays, sizeof arrays);
    return omt_emit(g, (omt_node){step, .in = {x}, .by_element = true},
                    irreps_up_to(degrees, shape.channels), OMT_NO_SHAPE);
}

omt_value omt_gate_irreps(omt_graph *g, omt_value x, omt_value residual, omt_value density,
                          double per_density) {
    const omt_shape *shape = &g->shapes[x];
    const omt_step step = {OMT_OP_gate_irreps, .integers = {shape->features[0]},
                           .reals = {per_density}};
    return omt_emit(g, (omt_node){step, .in = {x, residual, density}},
                    irreps_up_to(shape->features[0], shape->channels), OMT_NO_SHAPE);
}

omt_value omt_contract(omt_graph *g, omt_value x, omt_value density, omt_polynomial polynomial,
                       const omt_tensor *weights, omt_value *features) {
    if (features)
        *features = OMT_NO_VALUE;
    if (!omt_graph_is_sound(g))
        return OMT_NO_VALUE;
    omt_memory *host = &g->setup->host;
    const int channels = g->shapes[x].channels;
    const omt_contraction kept = {omt_polynomial_copy(polynomial, host),
                                  omt_polynomial_gradient(&polynomial, g->shapes[x].rows, host)};
    const omt_node node = {{OMT_OP_contract, .integers = {omt_tensor_length(weights, 1)},
                            .particulars = omt_keep_table(g, place_channels(g, weights, channels))},
                           .in = {x, density},
                           .by_element = true,
                           .details = omt_memory_copy(host, &kept, 1, sizeof kept)};
    const int degrees = features ? (int)sqrt(polynomial.outputs) : 0;
    x = omt_emit(g, node, irreps_up_to(1, channels), irreps_up_to(degrees, channels));
    if (features)
        *features = omt_second_output(g, x);
    return x;
}

void omt_add_readout(omt_graph *g, const omt_value *scalars, int count, const omt_tensor *matrix,
                     const omt_tensor *bias, const omt_tensor *weights) {
    if (!omt_graph_is_sound(g))
        return;
    const int hidden = omt_tensor_length(weights, 0);
    const omt_shape shape = {.rows = 1, .channels = hidden + 1};
    const int table = omt_keep_table(g, place_channels(g, matrix, g->shapes[scalars[0]].channels));
    omt_value units = OMT_NO_VALUE;
    for (int first = 0; first < count; first += OMT_INPUTS - 1) {
        omt_node node = {
            {OMT_OP_project_scalars, .integers = {hidden + 1, count, first}, .particulars = table},
            .in = {[OMT_INPUTS - 1] = units},
            .by_element = true};
        for (int i = 0; i < OMT_INPUTS - 1 && first + i < count; i++)
            node.in[i] = scalars[first + i];
        units = omt_emit(g, node, shape, OMT_NO_SHAPE);
    }
    const omt_step step = {OMT_OP_add_unit_energies,
                           {omt_place_rows(g, weights, 0, 1, hidden)},
                           {hidden + 1},
                           .particulars =
                               omt_keep_table(g, place_for_species(g, bias, hidden, hidden))};
    omt_emit(g, (omt_node){step, .in = {units}, .by_element = true}, shape, OMT_NO_SHAPE);
}
