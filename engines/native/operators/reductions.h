/* Operators that sum over a structure's atoms, or over an item's channels, of which integers[0] is
 * the number before padding. */
#ifndef OMT_NATIVE_REDUCTIONS_H
#define OMT_NATIVE_REDUCTIONS_H

/* Over the place `i` of each number of input 0, and its `channel`, up to `end`. */
#define OMT_EACH_NUMBER(end)                                                                       \
    OMT_REPEAT(row, s->in[0].rows)                                                                 \
    OMT_EACH_LANE(channel, 0, end) for (int i = row * s->in[0].width + channel; i >= 0; i = -1)

/* Gives all the rows together a mean of 0 and a variance of 1. reals[0] is added to the variance.
 * With integers[1] the mean is taken to be 0 already. Output 1 begins with the factor. */
OMT_ITEM_OPERATOR(layer_norm) {
    const scalar *x = home_of(t, &s->in[0], slot);
    scalar *y = home_of(t, &s->out[0], slot);
    const scalar share = 1 / (scalar)(s->in[0].rows * s->integers[0]);
    scalar mean = 0;
    OMT_EACH_NUMBER(s->integers[0]) {
        mean += x[i];
    }
    mean = s->integers[1] ? 0 : sum_lanes(mean) * share;
    scalar squares = 0;
    OMT_EACH_NUMBER(s->integers[0]) {
        squares += (x[i] - mean) * (x[i] - mean);
    }
    const scalar factor = 1 / sqrt(sum_lanes(squares) * share + (scalar)s->reals[0]);
    OMT_EACH_NUMBER(s->in[0].width) {
        y[i] = channel < s->integers[0] ? (x[i] - mean) * factor : 0;
    }
    OMT_EACH_LANE(i, 0, s->out[1].width) {
        home_of(t, &s->out[1], slot)[i] = factor;
    }
}

/* From the gradient with respect to the norm's output, that output, and the factor. */
OMT_ITEM_OPERATOR(layer_norm_gradient) {
    const scalar *grad_y = home_of(t, &s->in[0], slot);
    const scalar *y = home_of(t, &s->in[1], slot);
    const scalar factor = *home_of(t, &s->in[2], slot);
    scalar *grad_x = home_of(t, &s->out[0], slot);
    const scalar share = 1 / (scalar)(s->in[0].rows * s->integers[0]);
    scalar mean = 0;
    scalar overlap = 0;
    OMT_EACH_NUMBER(s->integers[0]) {
        mean += grad_y[i];
        overlap += grad_y[i] * y[i];
    }
    mean = s->integers[1] ? 0 : sum_lanes(mean) * share;
    overlap = sum_lanes(overlap) * share;
    OMT_EACH_NUMBER(s->in[0].width) {
        grad_x[i] = channel < s->integers[0] ? factor * (grad_y[i] - mean - overlap * y[i]) : 0;
    }
}

/* The result's first channel is the sum, and its others are 0. */
OMT_ITEM_OPERATOR(sum_channels) {
    const scalar *x = home_of(t, &s->in[0], slot);
    scalar sum = 0;
    OMT_EACH_NUMBER(s->integers[0]) {
        sum += x[i];
    }
    sum = sum_lanes(sum);
    OMT_EACH_LANE(i, 0, s->out[0].width) {
        home_of(t, &s->out[0], slot)[i] = i == 0 ? sum : 0;
    }
}

/* Kahan's sum, whose error does not grow with the number of atoms. */
OMT_INLINE void add_compensated(vector *sum, vector *lost, vector term) {
    const vector corrected = term + *lost;
    const vector next = *sum + corrected;
    *lost = corrected - (next - *sum);
    *sum = next;
}

/* Of a value with one row. It is its own transpose. */
OMT_STRUCTURE_OPERATOR(average) {
    await_inputs();
    const omt_evaluation *evaluation = &job->evaluation;
    const int *start = evaluation->structure_starts + structure;
    vector sum = {0};
    vector lost = {0};
    OMT_EACH_MEMBER(i, start[0], start[1]) {
        add_compensated(&sum, &lost,
                        *stored_column(job, &s->in[0], omt_member(evaluation, i), channel).at);
    }
    sum_members(&sum, 1);
    OMT_EACH_OF_SHARE(job, i, start[0], start[1]) {
        *stored_column(job, &s->out[0], omt_member(evaluation, i), channel).at =
            sum / (scalar)(start[1] - start[0]);
    }
}

/* One lane's part of the input's scalar product with weights[0]. */
OMT_INLINE double weigh_channels(const tile *t, const omt_step *s, int slot) {
    const scalar *x = home_of(t, &s->in[0], slot);
    double sum = 0;
    OMT_EACH_NUMBER(s->integers[0]) {
        sum += (double)x[i] * weights_of(t->job, s, 0)[i];
    }
    return sum;
}

/* That product is the energy, so the weights are its gradient. */
OMT_ITEM_OPERATOR(add_energy) {
    add_atom_energy(t->job, s, item_of(t, slot), weigh_channels(t, s, slot));
}

/* That product is the job's report, or with integers[1] is added to it. */
OMT_ITEM_OPERATOR(report) {
    const double sum = sum_lanes(weigh_channels(t, s, slot));
    OMT_EACH_LANE(atom, item_of(t, slot), item_of(t, slot) + 1) {
        t->job->report[atom] = s->integers[1] ? t->job->report[atom] + sum : sum;
    }
}

#endif
