/* Operators on spherical tensors, or irreducible representations of O(3), as MACE has them.
 *
 * The mathematics of a tensor product and of a symmetric contraction is a polynomial in the model's
 * file. The host interprets it, and a GPU's kernel has it written out term by term. So those
 * operators, and the products of matrices, have a schedule of their own in each back end:
 *
 * convolve_irreps: Input 0 is the senders' features. If it is absent, weights[0] has them for each
 * element or, with integers[OMT_BY_STATE], is the place of their omt_state_table. Input 1 is as
 * radial_tables.h says. The outputs are the messages and, in every channel, the density. reals[0]
 * is the cutoff.
 *
 * convolve_irreps_gradient: Inputs 2 and 3 are the gradients of those outputs. On the host its
 * output is the gradient of input 0, which a GPU leaves in fixed point.
 *
 * mix_irreps: integers[l] counts the features of degree l before the mixing. integers[OMT_BOUNDED]
 * is OMT_NOWHERE, or the particulars of a convolution that needs the size of the largest result in
 * each structure.
 *
 * wide_product: integers[l] counts the features of degree l before the product, and
 * integers[OMT_MOST_DEGREES + l] those after it. A value that is no spherical tensor has a feature
 * of degree 0 for each row, or on a GPU one for them all. weights[0] is the place of a table of
 * matrices, with one for each feature of the result and, within that, each input of its degree. A
 * node that is `by_element` has those for each species. weights[2] is as integers[OMT_BOUNDED]
 * above.
 *
 * contract: The inputs are the features and any density. Output 0 is the polynomial's first output,
 * and any output 1 has them all. The step's table has integers[0] rows of weights for each element.
 *
 * contract_gradient: Inputs 2 and 3 are the gradients of those outputs. */
#ifndef OMT_NATIVE_IRREPS_H
#define OMT_NATIVE_IRREPS_H

/* The row of features that an atom sends. */
OMT_INLINE const scalar *sent_by(const omt_job *job, const omt_step *s, int sender, int width) {
    if (s->integers[OMT_BY_STATE])
        return (const scalar *)OMT_PARTICULARS(omt_state_table, job, s->weights[0])->values +
               (size_t)sender * width;
    return s->in[0].rows ? stored_at(job, &s->in[0], sender)
                         : weights_of(job, s, 0) + sender * width;
}

/* What sent_by() takes: an edge's partner, or its row of a table. */
OMT_INLINE int sender_of(const omt_job *job, const omt_step *s, int index) {
    const int partner = job->evaluation.rows.partners[index];
    if (s->integers[OMT_BY_STATE])
        return OMT_PARTICULARS(omt_state_table, job, s->weights[0])->row_of[partner];
    return s->in[0].rows ? partner : job->species_of[partner];
}

/* Each structure has its own, so that a clash in one costs the others no digits. */
OMT_INLINE unsigned *largest_of(const omt_job *job, int particulars, int atom) {
    return OMT_PARTICULARS(omt_convolution_arrays, job, particulars)->largest +
           omt_atom_structure(&job->evaluation, atom);
}

/* One unit of an atom's fixed point. No sum overflows, and a NaN is passed on. */
OMT_INLINE scalar fixed_point_unit(const omt_job *job, const omt_step *s, int atom) {
    const scalar bound = (scalar) * (const float *)largest_of(job, s->particulars, atom) *
                         convolution_of(job, s)->gain;
    return (bound < (scalar)1e-18 ? (scalar)1e-18 : bound) * (scalar)0x1p-62;
}

OMT_CHANNEL_OPERATOR(from_fixed_point) {
    const omt_convolution_arrays *arrays = convolution_of(t->job, s);
    const int width = s->out[0].width;
    const long long *sums =
        arrays->grad_sender + (size_t)item_of(t, slot) * s->out[0].rows * width + channel;
    const scalar unit = fixed_point_unit(t->job, s, item_of(t, slot));
    OMT_EACH_ROW(row) {
        OMT_UNROLLED(i, VECTOR) {
            OMT_LANE(OMT_ROW(out[0], row), i) = (scalar)sums[row * width + i] * unit;
        }
    }
}

/* One product in a mixing of the channels: of `terms` features of one degree into one. */
typedef struct {
    int matrix, degree, terms;
    int from, to; /* the first row of each */
} mixing;

OMT_INLINE int count_features(const omt_step *s) {
    return s->integers[0] + s->integers[1] + s->integers[2] + s->integers[3];
}

/* Going forward there is one for each degree, and going backward one for each feature. */
OMT_INLINE int count_mixings(const omt_step *s) {
    return s->integers[OMT_TRANSPOSED]
               ? count_features(s)
               : 1 + (s->integers[1] > 0) + (s->integers[2] > 0) + (s->integers[3] > 0);
}

OMT_INLINE mixing mixing_of(const omt_step *s, int index) {
    mixing result = {0};
    int feature = 0;
    int row = 0;
    OMT_UNROLLED(degree, OMT_MOST_DEGREES) {
        const int count = s->integers[degree];
        const mixing forward = {feature, degree, count, row, degree * degree};
        const mixing backward = {index, degree, 1, degree * degree,
                                 row + (index - feature) * (2 * degree + 1)};
        if (count > 0 && (s->integers[OMT_TRANSPOSED] ? index >= feature : index == degree))
            result = s->integers[OMT_TRANSPOSED] ? backward : forward;
        feature += count;
        row += count * (2 * degree + 1);
    }
    return result;
}

/* The part of a wide product that gives the feature to which a `row` of its result belongs. */
OMT_INLINE mixing wide_mixing_of(const omt_step *s, int row) {
    mixing result = {0};
    mixing first = {0};
    OMT_UNROLLED(degree, OMT_MOST_DEGREES) {
        const int width = 2 * degree + 1;
        const int terms = s->integers[degree];
        const int features = s->integers[OMT_MOST_DEGREES + degree];
        const int feature = (row - first.to) / width;
        const mixing own = {first.matrix + feature * terms, degree, terms, first.from,
                            first.to + feature * width};
        if (features > 0 && row >= first.to)
            result = own;
        first.matrix += features * terms;
        first.from += terms * width;
        first.to += features * width;
    }
    return result;
}

OMT_INLINE const scalar *matrices_of(const tile *t, const omt_step *s, int matrix) {
    const omt_mixing_arrays *arrays = OMT_PARTICULARS(omt_mixing_arrays, t->job, s->particulars);
    const int first = s->integers[OMT_BY_ELEMENT] ? t->species * count_features(s) : 0;
    return (const scalar *)arrays->matrices[s->integers[OMT_TRANSPOSED]] +
           (size_t)(first + matrix) * (s->in[0].width * s->in[0].width);
}

OMT_INLINE const scalar *bias_of(const tile *t, const omt_step *s) {
    return (const scalar *)OMT_PARTICULARS(omt_mixing_arrays, t->job, s->particulars)->bias +
           t->species * s->in[0].width;
}

/* The factor on a contraction's features. */
OMT_INLINE scalar normalizer_of(const tile *t, const omt_step *s, int slot, int channel) {
    return s->in[1].rows ? 1 / (1 + home_of(t, &s->in[1], slot)[channel]) : 1;
}

#endif
