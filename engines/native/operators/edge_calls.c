/* The calls of graph.h for operators along the edges. */
#include "engines/native/nodes.h"

#include <math.h>

static omt_step walk(const omt_graph *g, omt_operator kind, omt_radial radial, int weights) {
    return (omt_step){kind,
                      {radial.weights, weights},
                      {OMT_NO_GRADIENT, radial.cutoff < g->setup->portable->cutoff},
                      {radial.cutoff},
                      .grid = radial.grid};
}

static omt_radial envelope_alone(double cutoff) {
    return (omt_radial){.cutoff = cutoff, .weights = OMT_NOWHERE};
}

omt_radial omt_tabulate_radial(omt_graph *g, const omt_distance_functions *functions, int paths) {
    omt_radial radial = {.cutoff = functions->cutoff, .channels = functions->outputs / paths};
    omt_splines splines;
    /* This is the slow part of loading, and is of no use once the GPU's memory has run out. */
    if (!omt_graph_is_sound(g) || g->setup->arrays.status != OMT_OK)
        return radial;
    const omt_status status =
        omt_tabulate(functions, g->setup->dtype, g->setup->workers, &g->scratch, &splines);
    if (status != OMT_OK) {
        g->scratch.status = status;
        return radial;
    }
    const size_t width = (size_t)omt_pad_channels(radial.channels);
    double *knot = omt_reserve_weights(g, width * paths * splines.knots, &radial.weights);
    for (int k = 0; knot && k < splines.knots; k++, knot += width * paths)
        for (int i = 0; i < functions->outputs; i++)
            knot[omt_knot_index(g->setup, paths, width, i / radial.channels, i % radial.channels)] =
                splines.outputs[(size_t)k * functions->outputs + i];
    radial.grid = splines.grid;
    return radial;
}

omt_value omt_embed_tensors(omt_graph *g, omt_radial radial, const omt_tensor *const elements[3]) {
    const int table = omt_place_by_element(g, elements, 3, radial.channels);
    return omt_emit(g, (omt_node){.step = walk(g, OMT_OP_embed_tensors, radial, table)},
                    (omt_shape){.rows = OMT_COMPONENTS, .channels = radial.channels}, OMT_NO_SHAPE);
}

omt_value omt_convolve(omt_graph *g, omt_value x, omt_radial radial, const omt_tensor *itself) {
    const int own = omt_place_rows(g, itself, 0, OMT_PARTS, radial.channels);
    return omt_emit(g, (omt_node){walk(g, OMT_OP_convolve_tensors, radial, own), .in = {x}},
                    g->shapes[x], OMT_NO_SHAPE);
}

omt_value omt_convolve_weighted(omt_graph *g, omt_value x, omt_value weights, double cutoff) {
    const omt_step step = walk(g, OMT_OP_convolve_tensors, envelope_alone(cutoff), 0);
    return omt_emit(g, (omt_node){step, .in = {x, OMT_NO_VALUE, weights}}, g->shapes[x],
                    OMT_NO_SHAPE);
}

omt_value omt_edge_inputs(omt_graph *g, omt_radial basis, omt_value x) {
    const omt_shape rows = {.rows = 3,
                            .channels = g->shapes[x].channels,
                            .first_channels = basis.channels,
                            .on_edges = true};
    g->recomputes_edges = true;
    return omt_emit(g, (omt_node){walk(g, OMT_OP_edge_inputs, basis, 0), .in = {x}}, rows,
                    OMT_NO_SHAPE);
}

omt_shells omt_make_shells(omt_graph *g, double cutoff, const omt_tensor *centers,
                           const omt_tensor *widths, const omt_tensor *combinations) {
    const size_t count = (size_t)omt_tensor_length(centers, 0);
    const size_t channels = count * omt_tensor_length(combinations, 0);
    const size_t width = (size_t)omt_pad_channels((int)channels);
    omt_shells shells = {.cutoff = cutoff, .count = (int)count};
    double *values = omt_reserve_weights(g, 2 * count, &shells.gaussians);
    for (size_t i = 0; values && i < count; i++) {
        values[i] = omt_tensor_get(centers, i);
        values[count + i] = omt_tensor_get(widths, i);
    }
    values = omt_reserve_weights(g, 2 * count * width, &shells.combinations);
    shells.transposed = shells.combinations + (int)(count * width);
    for (size_t i = 0; values && i < channels * count; i++) {
        const size_t feature = i / count / count * count;
        const size_t shell = i / count % count;
        values[shell * width + feature + i % count] =
            values[(count + i % count) * width + feature + shell] = omt_tensor_get(combinations, i);
    }
    return shells;
}

omt_value omt_describe_shells(omt_graph *g, omt_value x, omt_shells shells) {
    const omt_shape sums = {.rows = 4, .channels = g->shapes[x].channels};
    const omt_shape three = {.rows = 3, .channels = sums.channels};
    omt_step sum = walk(g, OMT_OP_convolve_shells, envelope_alone(shells.cutoff), shells.gaussians);
    sum.integers[2] = shells.count;
    const omt_step square = {OMT_OP_shell_invariants,
                             {shells.combinations, shells.transposed},
                             .integers = {shells.count}};
    const omt_value summed = omt_emit(g, (omt_node){sum, .in = {x}}, sums, OMT_NO_SHAPE);
    return omt_emit(g, (omt_node){square, .in = {x, summed}}, three, three);
}

static omt_step enveloped(const omt_graph *g, omt_operator kind, omt_envelope envelope) {
    omt_step step = walk(g, kind, envelope_alone(g->setup->portable->cutoff), 0);
    step.integers[2] = envelope.power;
    step.integers[3] = envelope.most_edges;
    return step;
}

omt_value omt_expand_edges(omt_graph *g, omt_envelope envelope, const omt_tensor *frequencies,
                           omt_polynomial angular) {
    const omt_shape shape = {1, omt_tensor_length(frequencies, 0) * angular.outputs,
                             .on_edges = true};
    const size_t width = (size_t)omt_width_of(&shape);
    omt_step step = enveloped(g, OMT_OP_expand_edges, envelope);
    double *rows = omt_reserve_weights(g, (1 + OMT_MONOMIALS) * width, &step.weights[1]);
    for (int first = 0; rows && first < shape.channels; first += angular.outputs) {
        for (int i = 0; i < angular.outputs; i++)
            rows[first + i] = omt_tensor_get(frequencies, (size_t)first / angular.outputs) / M_PI;
        for (const omt_term *term = angular.terms; term < angular.terms + angular.count; term++) {
            const int *f = term->factors;
            if (f[3] != OMT_NO_FACTOR)
                omt_graph_refuse(g, "The native engine expands edges only up to third order.");
            rows[(1 + omt_monomial_index(f[0] + 1, f[1] + 1, f[2] + 1)) * width + first +
                 term->output] = term->coefficient;
        }
    }
    return omt_emit(g, (omt_node){.step = step}, shape, OMT_NO_SHAPE);
}

/* Of gather_ends or its transpose, for a value of the edges. */
static omt_step at_ends(const omt_graph *g, omt_operator kind, const omt_shape *of_edges) {
    omt_step step = walk(g, kind, envelope_alone(g->setup->portable->cutoff), 0);
    step.integers[2] = of_edges->rows;
    step.integers[3] = omt_width_of(of_edges);
    return step;
}

omt_value omt_gather_ends(omt_graph *g, omt_value x) {
    const omt_shape shape = {1, g->shapes[x].channels, .on_edges = true};
    return omt_emit(g, (omt_node){at_ends(g, OMT_OP_gather_ends, &shape), .in = {x}}, shape,
                    OMT_NO_SHAPE);
}

omt_value omt_attend(omt_graph *g, omt_value x, omt_value logits, omt_envelope envelope) {
    const omt_shape weighted = {2, g->shapes[x].channels, .on_edges = true};
    x = omt_emit(g, (omt_node){enveloped(g, OMT_OP_attend, envelope), .in = {logits, x}}, weighted,
                 OMT_NO_SHAPE);
    return omt_emit(g, (omt_node){at_ends(g, OMT_OP_sum_edges, &weighted), .in = {x}},
                    (omt_shape){2, weighted.channels}, OMT_NO_SHAPE);
}
