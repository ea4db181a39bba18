#include "engines/native/backends/cuda/twins.h"

#include <string.h>

enum {
    OPERANDS = OMT_INPUTS + OMT_OUTPUTS,
    /* Offsets that are not constants slow most kernels a little, so only a model with more kernels
     * than this shares any but its spread products. */
    MANY_KERNELS = 48,
};

int *omt_offset_at(omt_step *step, int place) {
    place %= OMT_STEP_OFFSETS;
    if (place < OMT_INPUTS)
        return &step->in[place].stored;
    if (place < OPERANDS)
        return &step->out[place - OMT_INPUTS].stored;
    return place == OPERANDS ? &step->particulars : &step->weights[place - OPERANDS - 1];
}

static int offset_of(omt_node *nodes, int place) {
    return *omt_offset_at(&nodes[place / OMT_STEP_OFFSETS].step, place);
}

/* Operands are counted through a kernel's nodes too. */
static omt_value value_at(const omt_node *nodes, int place) {
    const omt_node *node = &nodes[place / OPERANDS];
    place %= OPERANDS;
    return place < OMT_INPUTS ? node->in[place] : node->out[place - OMT_INPUTS];
}

static bool have_same_wiring(const omt_node *a, const omt_node *b, int count) {
    for (int i = 0; i < count * OPERANDS; i++)
        for (int k = 0; k < i; k++)
            if ((value_at(a, i) == value_at(a, k)) != (value_at(b, i) == value_at(b, k)))
                return false;
    return true;
}

/* But for their offsets. A step with details has code of its own. */
static bool are_alike(omt_node a, omt_node b) {
    for (int place = 0; place < OMT_STEP_OFFSETS; place++) {
        int *x = omt_offset_at(&a.step, place);
        const int y = *omt_offset_at(&b.step, place);
        *x = (*x | y) & ~OMT_OFFSET_BITS ? *x : y;
    }
    const omt_step *s = &a.step;
    const omt_step *t = &b.step;
    bool same = !a.details && !b.details && a.width == b.width && s->kind == t->kind &&
                s->particulars == t->particulars && s->has_energies == t->has_energies &&
                s->has_far_terms == t->has_far_terms && s->written_shares == t->written_shares;
    for (size_t i = 0; i < sizeof s->reals / sizeof *s->reals; i++)
        same &= s->reals[i] == t->reals[i];
#define SAME(field) (memcmp(&s->field, &t->field, sizeof s->field) == 0)
    return same && SAME(weights) && SAME(integers) && SAME(grid) && SAME(in) && SAME(out);
}

static bool are_twins(const omt_schedule *schedule, const omt_kernel *a, const omt_kernel *b) {
    const omt_node *x = schedule->nodes + a->first;
    const omt_node *y = schedule->nodes + b->first;
    const int count = a->end - a->first;
    if (a->kind != b->kind || a->on_edges != b->on_edges || a->by_element != b->by_element ||
        a->scratch != b->scratch || count != b->end - b->first)
        return false;
    for (int n = 0; n < count; n++)
        if (a->first + n == schedule->last_energy || b->first + n == schedule->last_energy ||
            x[n].phase - x->phase != y[n].phase - y->phase || !are_alike(x[n], y[n]))
            return false;
    return have_same_wiring(x, y, count);
}

/* Adds the places at which `other` differs from the twins' first, unless they are too many. */
static bool join(const omt_schedule *schedule, omt_twin *twin, const omt_kernel *other) {
    omt_node *first = schedule->nodes + schedule->kernels[twin->first].first;
    omt_twin joined = *twin;
    for (int place = 0; place < (other->end - other->first) * OMT_STEP_OFFSETS; place++) {
        bool is_new = offset_of(first, place) != offset_of(schedule->nodes + other->first, place);
        for (int i = 0; i < twin->count; i++)
            is_new &= twin->places[i] != place;
        if (is_new && joined.count == OMT_MOST_OFFSETS)
            return false;
        if (is_new)
            joined.places[joined.count++] = place;
    }
    *twin = joined;
    return true;
}

void omt_find_twins(const omt_schedule *schedule, omt_twin *twins) {
    const omt_kernel *kernels = schedule->kernels;
    for (int index = 0; index < schedule->kernel_count; index++) {
        const bool shares =
            kernels[index].kind == OMT_SPREAD_KERNEL || schedule->kernel_count > MANY_KERNELS;
        int first = shares ? 0 : index;
        while (first < index && !(twins[first].first == first &&
                                  are_twins(schedule, &kernels[first], &kernels[index]) &&
                                  join(schedule, &twins[first], &kernels[index])))
            first++;
        twins[index] = (omt_twin){first};
    }
}

void omt_list_offsets(const omt_schedule *schedule, const omt_twin *twins, int kernel,
                      int offsets[OMT_MOST_OFFSETS]) {
    const omt_twin *first = &twins[twins[kernel].first];
    for (int i = 0; i < first->count; i++)
        offsets[i] = offset_of(schedule->nodes + schedule->kernels[kernel].first, first->places[i]);
}
