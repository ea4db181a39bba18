/* How the host mixes and contracts the spherical tensors of a tile: see operators/irreps.h. It is
 * compiled once for each `scalar`. */

static void run_mix_irreps(const tile *t, const omt_node *node) {
    const omt_step *s = &node->step;
    const size_t width = (size_t)node->width;
    for (int index = 0; index < count_mixings(s); index++) {
        const mixing m = mixing_of(s, index);
        multiply_rows(t, s,
                      (row_product){matrices_of(t, s, m.matrix), width, width, 2 * m.degree + 1,
                                    m.terms, m.from, m.to});
    }
    for (int slot = 0; s->integers[OMT_HAS_BIAS] && slot < t->count; slot++)
        add_multiple(home_of(t, &s->out[0], slot), 1, bias_of(t, s), width);
}

static void run_wide_product(const tile *t, const omt_node *node) {
    const omt_step *s = &node->step;
    const scalar *matrices = OMT_PARTICULARS(omt_matrix_table, t->job, s->weights[0])->values;
    const size_t inputs = (size_t)s->in[0].width;
    const size_t outputs = (size_t)s->out[0].width;
    for (int row = 0; row < s->out[0].rows;) {
        const mixing m = wide_mixing_of(s, row);
        multiply_rows(t, s,
                      (row_product){matrices + m.matrix * inputs * outputs, inputs, outputs,
                                    2 * m.degree + 1, m.terms, m.from, m.to});
        row += 2 * m.degree + 1;
    }
}

/* A polynomial is interpreted for this many vectors of channels at once. */
enum { BATCH = OMT_LANES / VECTOR > 4 ? 4 : OMT_LANES / VECTOR };

typedef struct {
    vector at[BATCH];
} batch;

/* The variables of a contraction and of its gradient, after a first one that is 1. */
typedef struct {
    batch at[1 + 2 * OMT_MOST_HARMONICS + OMT_MOST_CONTRACTED];
} batch_variables;

OMT_INLINE batch *batch_at(const tile *t, const omt_operand *x, int slot, int row, int channel) {
    return (batch *)(home_of(t, x, slot) + row * x->width + channel);
}

OMT_INLINE void evaluate_batch(const omt_polynomial *polynomial, const batch *variables,
                               batch *out) {
    const omt_term *term = polynomial->terms;
    for (int output = 0; output < polynomial->outputs; output++) {
        batch sums = {0};
        for (; term < polynomial->terms + polynomial->count && term->output == output; term++) {
            const int *f = term->factors;
            OMT_UNROLLED(i, BATCH) {
                sums.at[i] += (scalar)term->coefficient * variables[f[0]].at[i] *
                              variables[f[1]].at[i] *
                              (variables[f[2]].at[i] * variables[f[3]].at[i]);
            }
        }
        out[output] = sums;
    }
}

/* Sets the variables that the tile's atoms share. Returns the first after them. */
OMT_INLINE batch *load_contraction_weights(const tile *t, const omt_step *s, int channel,
                                           batch *variables) {
    const size_t width = (size_t)s->in[0].width;
    const scalar *weights = table_of(t->job, s) + width * t->species * s->integers[0] + channel;
    OMT_UNROLLED(i, BATCH) {
        variables[OMT_NO_FACTOR].at[i] = (vector){0} + 1;
    }
    for (int k = 0; k < s->integers[0]; k++)
        variables[s->in[0].rows + k] = *(const batch *)(weights + k * width);
    return variables + s->in[0].rows + s->integers[0];
}

/* Returns the normalizer. */
OMT_INLINE scalar load_features(const tile *t, const omt_step *s, int slot, int channel,
                                batch *variables) {
    const scalar normalizer = normalizer_of(t, s, slot, channel);
    for (int m = 0; m < s->in[0].rows; m++)
        OMT_UNROLLED(i, BATCH) {
            variables[m].at[i] = batch_at(t, &s->in[0], slot, m, channel)->at[i] * normalizer;
        }
    return normalizer;
}

OMT_VECTORIZED void run_contract(const tile *t, const omt_node *node) {
    const omt_step *s = &node->step;
    const omt_contraction *contraction = node->details;
    batch_variables variables;
    batch values[OMT_MOST_HARMONICS];
    for (int channel = 0; channel < node->width; channel += BATCH * VECTOR) {
        load_contraction_weights(t, s, channel, variables.at + 1);
        for (int slot = 0; slot < t->count; slot++) {
            load_features(t, s, slot, channel, variables.at + 1);
            evaluate_batch(&contraction->polynomial, variables.at + 1, values);
            *batch_at(t, &s->out[0], slot, 0, channel) = values[0];
            for (int m = 0; m < s->out[1].rows; m++)
                *batch_at(t, &s->out[1], slot, m, channel) = values[m];
        }
    }
}

OMT_VECTORIZED void run_contract_gradient(const tile *t, const omt_node *node) {
    const omt_step *s = &node->step;
    const omt_contraction *contraction = node->details;
    batch_variables variables;
    batch *features = variables.at + 1;
    batch values[OMT_MOST_HARMONICS];
    for (int channel = 0; channel < node->width; channel += BATCH * VECTOR) {
        batch *grad_output = load_contraction_weights(t, s, channel, features);
        for (int slot = 0; slot < t->count; slot++) {
            const scalar normalizer = load_features(t, s, slot, channel, features);
            for (int m = 0; m < contraction->polynomial.outputs; m++)
                grad_output[m] =
                    s->in[3].rows ? *batch_at(t, &s->in[3], slot, m, channel) : (batch){0};
            for (int i = 0; s->in[2].rows && i < BATCH; i++)
                grad_output->at[i] += batch_at(t, &s->in[2], slot, 0, channel)->at[i];
            evaluate_batch(&contraction->gradient, features, values);
            batch grad_density = {0};
            for (int m = 0; m < s->out[0].rows; m++)
                OMT_UNROLLED(i, BATCH) {
                    const vector gradient = values[m].at[i] * normalizer;
                    batch_at(t, &s->out[0], slot, m, channel)->at[i] = gradient;
                    grad_density.at[i] -= gradient * features[m].at[i];
                }
            if (s->out[1].rows)
                *batch_at(t, &s->out[1], slot, 0, channel) = grad_density;
        }
    }
}
