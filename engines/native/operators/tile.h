/* What the operators are written against. This file and the operators' are both C headers and
 * kernel text. A back end has defined these before it includes them:
 *
 *   scalar, vector, VECTOR      a number, and the VECTOR channels that one thread takes at once
 *   accumulator                 a number for a long sum
 *   exponential(x), sigmoid(x)  of a vector; the first is for arguments up to 0
 *   sign_of(x)                  1 or -1 for each of a vector's numbers
 *   smaller(x, bound)           of a vector and a scalar; a NaN stays
 *   unless_negative(x, test)    x, but 0 where the vector `test` is negative
 *   square_root(x)              of a vector
 *   raise_complement(x, power)  (1 - x)^power of a vector, with no loss where x is small
 *   inverse_root(x)             of a scalar
 *   sin_pi(x), cos_pi(x)        of pi times an accumulator
 *   as_aligned(address)         tells the compiler that a row begins there
 *   load_weights(address)       a vector that no step writes
 *   read_splines(...)           as in backends/host/primitives.h
 *   OMT_REPEAT(i, count)        a loop whose count the step fixes, which a kernel unrolls
 *   OMT_EACH_LANE(i, a, b)      over i from a up to b, shared among the threads that have one item
 *   sum_lanes(x)                over those threads
 *   sum_for_lane(x, count, i)   that sum of x[i], where x has 32 numbers, 0 from `count` on, and
 *                               OMT_EACH_LANE takes i through them all
 *   OMT_EACH_VECTOR(c, width)   over an item's channels, among those threads
 *   sum_vectors(x)              over those threads, and over a vector's numbers
 *   OMT_EACH_WARP(i, a, b)      over i, shared among the groups of such threads that have one tile
 *   OMT_EACH_MEMBER(i, a, b)    over i, among the threads that have one channel of a structure
 *   sum_members(sums, count)    over those
 *   OMT_EACH_OF_SHARE(job, i, a, b)  as OMT_EACH_MEMBER, but other groups of threads may take part
 *   OMT_EACH_THREAD(i, a, b)    the same, among all the threads that have one structure or tile
 *   await_threads(), count_up() a barrier among those, and an atomic increment
 *   await_inputs()              returns once the steps before this one are complete */
#ifndef OMT_NATIVE_TILE_H
#define OMT_NATIVE_TILE_H

#define OMT_PI 3.14159265358979323846

typedef struct {
    int receiver, sender; /* the row's atom, and its partner */
    scalar distance;
} edge_ends;

/* Some items, which are atoms or edges. Each has a slot of scratch. They are consecutive, unless an
 * operator has weights for each element: then they are atoms of one element. */
typedef struct {
    const omt_job *job;
    int first, count;
    scalar *scratch;
    int slot_step;
    int size;              /* at least `count`, and a constant in a kernel */
    const edge_ends *ends; /* [count], for edges */
    bool has_one_element;
    int species;      /* that element, among those present */
    const int *atoms; /* [size]: its atoms, of which the last may repeat */
} tile;

OMT_INLINE int item_of(const tile *t, int slot) {
    return t->has_one_element ? t->atoms[slot] : t->first + slot;
}

/* Gives a tile the atoms of one row of what omt_place_tiles() made. */
OMT_INLINE void choose_atoms(tile *t, const int *tiles, int index) {
    t->has_one_element = true;
    t->atoms = tiles + (size_t)index * (t->size + 2);
    t->count = t->size > 1 ? t->atoms[t->size] : 1;
    t->species = t->atoms[t->size + 1];
}

/* One channel of a value: in registers on a GPU, and in memory on the host. */
typedef struct {
    vector *at;
    int step; /* from one row to the next */
} column;

#define OMT_ROW(x, row) ((x).at[(row) * (x).step])
#define OMT_LANE(x, i) (((scalar *)&(x))[i]) /* one of a vector's numbers */

/* What a walk works out about an edge, once for all channels. */
typedef struct {
    /* The weights of the splines' coefficients. With no splines: the envelope, and the distance. */
    scalar value[OMT_SPLINE_ORDER];
    int knot; /* negative beyond the cutoff */
    int partner;
    scalar direction[3];
    int species; /* of the partner */
    scalar slope[OMT_SPLINE_ORDER];
    int item, reverse; /* this edge and the one that leads back, among the edges' values */
} __attribute__((aligned(16))) edge;

/* A CHANNEL operator gives one channel of one item from the same channel of its inputs. Those that
 * follow each other become one loop on a GPU, with their values in registers. */
#define OMT_CHANNEL_OPERATOR(name)                                                                 \
    OMT_INLINE void name(OMT_UNUSED const tile *t, OMT_UNUSED const omt_step *s,                   \
                         OMT_UNUSED int slot, OMT_UNUSED int channel, OMT_UNUSED const column *in, \
                         const column *out)

/* An ITEM operator has a whole atom or edge. A FAR one is the same, but searches for its own pairs,
 * and gets kernels that suit such long work. */
#define OMT_ITEM_OPERATOR(name) OMT_INLINE void name(const tile *t, const omt_step *s, int slot)

/* A TILE operator has all the items of a tile. */
#define OMT_TILE_OPERATOR(name) OMT_INLINE void name(const tile *t, const omt_step *s)

/* A WALK operator adds one edge's part to one channel of an atom's `sums`, which begin as input 3
 * and become output 0. `own` is the atom's input 1. It is called for the atom's edge to `itself`
 * too. Going backward it adds to `grad`: the gradient with respect to the direction, and then to
 * the distance.
 *
 * reals[0] is the cutoff, and weights[0] the splines on `grid` or OMT_NOWHERE. integers[0] is an
 * omt_edge_gradient, and integers[1] says that the list reaches past the cutoff. */
#define OMT_WALK_OPERATOR(name)                                                                    \
    OMT_INLINE void name(const omt_job *job, const omt_step *s, OMT_UNUSED int atom, int channel,  \
                         const edge *e, bool itself, OMT_UNUSED column own, column sums,           \
                         OMT_UNUSED vector *grad)

/* A STRUCTURE operator has one channel of all the atoms of a structure. It calls await_inputs()
 * once, and before that reads only what no step writes. */
#define OMT_STRUCTURE_OPERATOR(name)                                                               \
    OMT_INLINE void name(const omt_job *job, const omt_step *s, int structure,                     \
                         OMT_UNUSED int channel)

OMT_INLINE scalar *stored_at(const omt_job *job, const omt_operand *x, int item) {
    return (scalar *)(x->on_edges ? job->edge_values : job->atom_values) +
           (size_t)item * x->stride + x->stored;
}

OMT_INLINE scalar *home_of(const tile *t, const omt_operand *x, int slot) {
    return x->scratch == OMT_NOWHERE ? stored_at(t->job, x, item_of(t, slot))
                                     : t->scratch + slot * t->slot_step + x->scratch;
}

OMT_INLINE column column_at(scalar *first, const omt_operand *x, int channel) {
    const column result = {(vector *)(first + channel), x->width / VECTOR};
    return result;
}

OMT_INLINE column stored_column(const omt_job *job, const omt_operand *x, int item, int channel) {
    return column_at(stored_at(job, x, item), x, channel);
}

OMT_INLINE const scalar *weights_of(const omt_job *job, const omt_step *s, int which) {
    return as_aligned((const scalar *)job->weights) + s->weights[which];
}

OMT_INLINE const scalar *table_of(const omt_job *job, const omt_step *s) {
    return (const scalar *)OMT_PARTICULARS(omt_table, job, s->particulars)->values;
}

OMT_INLINE const scalar *totals_of(const omt_job *job, int atom) {
    return (const scalar *)job->totals + 2 * omt_atom_structure(&job->evaluation, atom);
}

OMT_INLINE void add_to_energy(const omt_job *job, const omt_step *s, int atom, double energy) {
    double *energies = job->evaluation.atom_energies;
    energies[atom] = energy + (s->has_energies ? energies : job->constants)[atom];
}

/* `energy` is each lane's part. */
OMT_INLINE void add_atom_energy(const omt_job *job, const omt_step *s, int atom, double energy) {
    energy = sum_lanes(energy);
    OMT_EACH_LANE(i, atom, atom + 1) {
        add_to_energy(job, s, i, energy);
    }
}

OMT_INLINE scalar measure_edge(const omt_job *job, int index, scalar direction[3]) {
    const scalar *v = (const scalar *)job->evaluation.rows.vectors + 3 * (size_t)index;
    const scalar distance = sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2]);
    const scalar inverse = 1 / distance;
    OMT_UNROLLED(axis, 3) {
        direction[axis] = v[axis] * inverse;
    }
    return distance;
}

/* cos^2(pi r / 2 cutoff), and 0 beyond the cutoff. Near it the cosine magnifies its angle's
 * rounding. */
OMT_INLINE scalar cosine_envelope(scalar distance, double cutoff, scalar *slope) {
    const accumulator turn = distance * (accumulator)(1 / (2 * cutoff));
    const accumulator whole = cos_pi(turn);
    const accumulator cosine = 2 * turn >= 1 ? 0 : whole;
    *slope = (scalar)((accumulator)(-OMT_PI / cutoff) * cosine * sin_pi(turn));
    return (scalar)(cosine * cosine);
}

/* Whether fewer than `count` of an atom's edges are shorter than this one. */
OMT_INLINE bool is_among_shortest(const omt_job *job, int atom, int index, int count) {
    const int *start = job->evaluation.rows.starts + atom;
    if (start[1] - start[0] <= count)
        return true;
    scalar direction[3];
    const scalar distance = measure_edge(job, index, direction);
    for (int other = start[0]; other < start[1]; other++)
        count -= other != index && measure_edge(job, other, direction) < distance;
    return count > 0;
}

/* The index of the pair of elements at an edge's ends. */
OMT_INLINE int pair_of(const omt_job *job, int atom, int partner) {
    return job->species_of[atom] * job->species_count + job->species_of[partner];
}

OMT_INLINE edge describe_edge(const omt_job *job, const omt_step *s, int atom, int index) {
    const omt_rows *rows = &job->evaluation.rows;
    const scalar cutoff = (scalar)s->reals[0];
    edge e = {{0}};
    const scalar distance = measure_edge(job, index, e.direction);
    e.partner = rows->partners[index];
    e.species = s->in[0].rows ? 0 : job->species_of[e.partner];
    e.item = rows->atoms + index;
    if ((s->integers[0] != OMT_NO_GRADIENT && s->in[2].rows) || s->kind == OMT_OP_sum_edges)
        e.reverse = rows->atoms + omt_reverse_edge(rows, atom, index);
    if (s->weights[0] != OMT_NOWHERE) {
        e.knot = omt_spline_weights(distance, cutoff, s->grid, e.value, e.slope);
    } else {
        e.value[0] = cosine_envelope(distance, s->reals[0], e.slope);
        e.value[1] = distance;
    }
    if (s->integers[1] && distance >= cutoff)
        e.knot = -1;
    return e;
}

OMT_INLINE edge edge_to_itself(const omt_job *job, int atom) {
    edge e = {{1}};
    e.partner = e.item = e.reverse = atom;
    e.species = job->species_of[atom];
    return e;
}

OMT_INLINE edge_ends find_ends(const omt_job *job, int item) {
    const omt_rows *rows = &job->evaluation.rows;
    const int index = item - rows->atoms;
    edge_ends ends = {item, item, 0};
    if (index < 0)
        return ends;
    int high = rows->atoms;
    for (ends.receiver = 0; high - ends.receiver > 1;) {
        const int middle = (ends.receiver + high) / 2;
        if (rows->starts[middle] <= index)
            ends.receiver = middle;
        else
            high = middle;
    }
    scalar direction[3];
    ends.sender = rows->partners[index];
    ends.distance = measure_edge(job, index, direction);
    return ends;
}

/* `grad` is the gradient with respect to an edge's vector. */
OMT_INLINE void add_vector_gradient(const omt_job *job, const omt_step *s, int share, int index,
                                    const scalar grad[3]) {
    typedef struct {
        scalar at[4];
    } __attribute__((aligned(16))) packet;
    const omt_evaluation *evaluation = &job->evaluation;
    packet *gradient =
        (packet *)evaluation->gradients + (size_t)share * evaluation->rows.capacity + index;
    packet sum = {{0}};
    if (share < s->written_shares)
        sum = *gradient;
    OMT_UNROLLED(axis, 3) {
        sum.at[axis] += grad[axis];
    }
    *gradient = sum;
}

/* `grad` is the gradient with respect to an edge's direction, and then to its distance. Only the
 * first's part across the edge counts. */
OMT_INLINE void add_edge_gradient(const omt_job *job, const omt_step *s, int share, int index,
                                  const scalar grad[4]) {
    scalar u[3];
    const scalar inverse = 1 / measure_edge(job, index, u);
    const scalar parallel = grad[0] * u[0] + grad[1] * u[1] + grad[2] * u[2];
    scalar grad_vector[3];
    OMT_UNROLLED(axis, 3) {
        grad_vector[axis] = (grad[axis] - parallel * u[axis]) * inverse + grad[3] * u[axis];
    }
    add_vector_gradient(job, s, share, index, grad_vector);
}

#endif
