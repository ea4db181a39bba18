/* Charge equilibration: the atoms of a structure share out what their charges q lack of its total
 * Q, each by its softness f. The result is q + f^2 (Q - sum q) / (sum f^2 + reals[0]).
 *
 * The input's channels from integers[0] up to integers[1] are charges, and their softness lies
 * integers[2] further on. Channels before them pass through, and those after them become 0.
 * weights[0] has two rows, which give each channel's Q from the structure's charge and unpaired
 * electrons. */
#ifndef OMT_NATIVE_EQUILIBRATION_H
#define OMT_NATIVE_EQUILIBRATION_H

typedef struct {
    int first, end;  /* among the members */
    bool is_charge;  /* this channel */
    vector total;    /* Q */
    vector lack;     /* for each unit of f^2 */
    vector weighted; /* the mean of the gradient, weighted by f^2 */
} balance;

enum { CHUNK_MEMBERS = 16 };

OMT_INLINE balance open_balance(const omt_job *job, const omt_step *s, int structure, int channel) {
    const int *starts = job->evaluation.structure_starts + structure;
    balance b = {starts[0], starts[1], channel >= s->integers[0] && channel < s->integers[1]};
    if (b.is_charge) {
        const scalar *totals = (const scalar *)job->totals + 2 * structure;
        const scalar *shares = weights_of(job, s, 0) + channel - s->integers[0];
        b.total = totals[0] * load_weights(shares) +
                  totals[1] * load_weights(shares + s->integers[1] - s->integers[0]);
    }
    await_inputs();
    return b;
}

/* One atom's charge, its f^2 and, going backward, f^2 times the gradient with respect to the
 * result. */
OMT_INLINE void find_balance_terms(const omt_job *job, const omt_step *s, int member, int channel,
                                   vector terms[3]) {
    const int atom = omt_member(&job->evaluation, member);
    const bool backward = s->in[1].rows > 0;
    const vector *x = stored_column(job, &s->in[backward], atom, channel).at;
    terms[0] = *x;
    terms[1] = terms[2] = x[s->integers[2] / VECTOR] * x[s->integers[2] / VECTOR];
    if (backward)
        terms[2] *= *stored_column(job, &s->in[0], atom, channel).at;
}

/* Goes before a large structure's step, with the same inputs, and gives it an input 2. The sums of
 * those terms over its k-th chunk of members are stored with its k-th member. */
OMT_STRUCTURE_OPERATOR(sum_chunks) {
    const balance b = open_balance(job, s, structure, channel);
    OMT_EACH_OF_SHARE(job, chunk, 0,
                      b.is_charge ? (b.end - b.first + CHUNK_MEMBERS - 1) / CHUNK_MEMBERS : 0) {
        vector sums[3] = {0};
        OMT_UNROLLED(i, CHUNK_MEMBERS) {
            const int member = b.first + chunk * CHUNK_MEMBERS + i;
            vector terms[3];
            find_balance_terms(job, s, member < b.end ? member : b.first, channel, terms);
            OMT_UNROLLED(k, 3) {
                sums[k] += terms[k] * (scalar)(member < b.end);
            }
        }
        const column out =
            stored_column(job, &s->out[0], omt_member(&job->evaluation, b.first + chunk), channel);
        OMT_UNROLLED(k, 3) {
            OMT_ROW(out, k) = sums[k];
        }
    }
}

OMT_INLINE balance find_balance(const omt_job *job, const omt_step *s, int structure, int channel) {
    balance b = open_balance(job, s, structure, channel);
    const int count = s->in[1].rows ? 3 : 2;
    const int end =
        s->in[2].rows ? b.first + (b.end - b.first + CHUNK_MEMBERS - 1) / CHUNK_MEMBERS : b.end;
    vector sums[3] = {0};
    vector lost[3] = {0};
    OMT_EACH_MEMBER(i, b.first, b.is_charge ? end : 0) {
        vector terms[3];
        if (s->in[2].rows)
            OMT_UNROLLED(k, 3) {
                terms[k] = OMT_ROW(
                    stored_column(job, &s->in[2], omt_member(&job->evaluation, i), channel), k);
            }
        else
            find_balance_terms(job, s, i, channel, terms);
        OMT_UNROLLED(k, count) {
            add_compensated(sums + k, lost + k, terms[k]);
        }
    }
    sum_members(sums, count);
    if (b.is_charge) {
        b.lack = (b.total - sums[0]) / (sums[1] + (scalar)s->reals[0]);
        b.weighted = sums[2] / (sums[1] + (scalar)s->reals[0]);
    }
    return b;
}

OMT_STRUCTURE_OPERATOR(equilibrate) {
    const balance b = find_balance(job, s, structure, channel);
    const vector zero = {0};
    OMT_EACH_OF_SHARE(job, i, b.first, b.end) {
        const int atom = omt_member(&job->evaluation, i);
        const vector *x = stored_column(job, &s->in[0], atom, channel).at;
        vector result = zero;
        if (channel < s->integers[1])
            result = *x;
        if (b.is_charge)
            result += x[s->integers[2] / VECTOR] * x[s->integers[2] / VECTOR] * b.lack;
        *stored_column(job, &s->out[0], atom, channel).at = result;
    }
}

/* The inputs are the gradient with respect to the result, and the forward input. */
OMT_STRUCTURE_OPERATOR(equilibrate_gradient) {
    const balance b = find_balance(job, s, structure, channel);
    const int away = s->integers[2];
    const bool is_softness = channel >= s->integers[0] + away && channel < s->integers[1] + away;
    const vector zero = {0};
    OMT_EACH_OF_SHARE(job, i, b.first, is_softness ? 0 : b.end) {
        const int atom = omt_member(&job->evaluation, i);
        vector gradient = zero;
        if (channel < s->integers[1])
            gradient = *stored_column(job, &s->in[0], atom, channel).at - b.weighted;
        vector *grad_x = stored_column(job, &s->out[0], atom, channel).at;
        if (b.is_charge)
            grad_x[away / VECTOR] =
                2 * b.lack * gradient * *stored_column(job, &s->in[1], atom, channel + away).at;
        *grad_x = gradient;
    }
}

#endif
