/* The search for the pairs of a long-ranged term. A list three times as long as a network's would
 * have 27 times the pairs, so none is stored: an atom tries all the atoms of its structure, or in a
 * large box those of the cells around it, and takes every image that is within the cutoff.
 *
 * A back end builds the loop OMT_EACH_PARTNER(search, partner) from the parts here.
 *
 * In a FAR step reals[0] is the cutoff, and reals[1] the least thickness of a cell, or 0 for no
 * cells. */
#ifndef OMT_NATIVE_FAR_H
#define OMT_NATIVE_FAR_H

/* A box that the cutoff spans more often than this gives an energy of NaN, and not an endless loop.
 */
enum { MOST_IMAGES = 32 };

typedef struct {
    scalar at[3];
} point;

typedef struct {
    point box[3];      /* lower triangular, or zeros */
    scalar inverse[3]; /* of its diagonal */
    bool periodic;
} lattice;

OMT_INLINE lattice lattice_of(const omt_job *job, int structure) {
    const scalar *boxes = (const scalar *)job->evaluation.box;
    const scalar *box = boxes ? boxes + (size_t)structure * job->evaluation.box_step : boxes;
    lattice result = {0};
    result.periodic = box != 0;
    OMT_UNROLLED(axis, 3) {
        OMT_UNROLLED(k, axis + 1) {
            result.box[axis].at[k] = box ? box[3 * axis + k] : 0;
        }
        result.inverse[axis] = box ? 1 / box[4 * axis] : 0;
    }
    return result;
}

OMT_INLINE point position_of(const omt_job *job, int atom) {
    const scalar *x = (const scalar *)job->evaluation.positions + 3 * (size_t)atom;
    const point result = {{x[0], x[1], x[2]}};
    return result;
}

/* In box vectors. */
OMT_INLINE point fractions_of(const lattice *l, point x) {
    OMT_UNROLLED(turn, 3) {
        const int axis = 2 - turn;
        x.at[axis] *= l->inverse[axis];
        OMT_UNROLLED(k, axis) {
            x.at[k] -= x.at[axis] * l->box[axis].at[k];
        }
    }
    return x;
}

/* The box is cut into `counts` cells along its vectors, each `thickness` across. */
typedef struct {
    int counts[3];
    scalar thickness[3];
} cell_grid;

OMT_INLINE cell_grid grid_of(const lattice *l, scalar least, int atoms) {
    scalar squares[3] = {0};
    OMT_UNROLLED(k, 3) {
        point unit = {{0}};
        unit.at[k] = 1;
        unit = fractions_of(l, unit);
        OMT_UNROLLED(axis, 3) {
            squares[axis] += unit.at[axis] * unit.at[axis];
        }
    }
    cell_grid grid;
    const int most = (int)cbrt((double)atoms - 0.5);
    OMT_UNROLLED(axis, 3) {
        const scalar across = 1 / sqrt(squares[axis]);
        const int count = across < least * (scalar)most ? (int)(across / least) : most;
        grid.counts[axis] = count > 1 ? count : 1;
        grid.thickness[axis] = across / (scalar)grid.counts[axis];
    }
    return grid;
}

/* Gives each structure its cells' atoms in order of index, so that sums over them have the same
 * bits on every run. */
OMT_STRUCTURE_OPERATOR(sort_into_cells) {
    await_inputs();
    const omt_evaluation *evaluation = &job->evaluation;
    const omt_cells *cells = &job->cells;
    const int first = evaluation->structure_starts[structure];
    const int end = evaluation->structure_starts[structure + 1];
    const lattice l = lattice_of(job, structure);
    const cell_grid grid = grid_of(&l, (scalar)s->reals[1], end - first);
    const int count = grid.counts[0] * grid.counts[1] * grid.counts[2];
    int *ends = cells->ends + first;
    OMT_EACH_THREAD(cell, 0, count) {
        ends[cell] = 0;
    }
    await_threads();
    OMT_EACH_THREAD(i, first, end) {
        const int atom = omt_member(evaluation, i);
        const point x = fractions_of(&l, position_of(job, atom));
        int cell = 0;
        OMT_UNROLLED(axis, 3) {
            const scalar place = (x.at[axis] - floor(x.at[axis])) * (scalar)grid.counts[axis];
            cell = cell * grid.counts[axis] +
                   (place < (scalar)grid.counts[axis] ? (int)place : grid.counts[axis] - 1);
        }
        cells->cell_of[atom] = cell;
        cells->arrivals[atom] = count_up(ends + cell);
    }
    await_threads();
    OMT_EACH_THREAD(one, 0, 1) {
        for (int cell = 0, sum = first; cell < count; cell++)
            ends[cell] = sum += ends[cell];
    }
    await_threads();
    OMT_EACH_THREAD(i, first, end) {
        const int atom = omt_member(evaluation, i);
        cells->unsorted[ends[cells->cell_of[atom]] - 1 - cells->arrivals[atom]] = atom;
    }
    await_threads();
    OMT_EACH_THREAD(i, first, end) {
        const int atom = cells->unsorted[i];
        const int cell = cells->cell_of[atom];
        const int start = cell > 0 ? ends[cell - 1] : first;
        int site = start;
        for (int other = start; other < ends[cell]; other++)
            site += cells->unsorted[other] < atom;
        cells->sites[site] = atom;
    }
}

/* One atom's search, and the sums that every far term makes. */
typedef struct {
    const omt_job *job;
    int atom, first, end; /* the last two are its structure's, among the members */
    bool has_cells;
    int visits;                           /* of cells */
    int counts[3], lowest[3], spanned[3]; /* the cells along each axis, and those to visit */
    lattice space;
    point position;
    scalar cutoff;
    accumulator energy, force[3], virial[6];
} search;

OMT_INLINE search begin_search(const tile *t, const omt_step *s, int slot) {
    const omt_evaluation *evaluation = &t->job->evaluation;
    search f = {t->job, item_of(t, slot)};
    const int structure = omt_atom_structure(evaluation, f.atom);
    f.first = evaluation->structure_starts[structure];
    f.end = evaluation->structure_starts[structure + 1];
    f.has_cells = s->reals[1] > 0;
    f.visits = 1;
    f.space = lattice_of(t->job, structure);
    f.position = position_of(t->job, f.atom);
    f.cutoff = (scalar)s->reals[0];
    OMT_UNROLLED(axis, 3) {
        const scalar images = f.cutoff * f.space.inverse[axis];
        if (!(images >= 0 && images <= MOST_IMAGES)) {
            f.visits = 0;
            f.energy = sqrt(-f.cutoff);
        }
    }
    if (!f.has_cells || f.visits == 0)
        return f;
    const cell_grid grid = grid_of(&f.space, (scalar)s->reals[1], f.end - f.first);
    int cell = t->job->cells.cell_of[f.atom];
    OMT_UNROLLED(turn, 3) {
        const int axis = 2 - turn;
        const int count = f.counts[axis] = grid.counts[axis];
        const scalar span = f.cutoff / grid.thickness[axis] * (scalar)1.0001 + 1;
        f.spanned[axis] = 2 * span < (scalar)count ? 2 * (int)span + 1 : count;
        f.lowest[axis] = cell % count + count - f.spanned[axis] / 2;
        f.visits *= f.spanned[axis];
        cell /= count;
    }
    return f;
}

typedef struct {
    int first, end;
} site_range;

OMT_INLINE site_range sites_of(const search *f, int visit) {
    site_range range = {f->first, f->end};
    if (!f->has_cells)
        return range;
    int cell = 0;
    OMT_UNROLLED(axis, 3) {
        cell =
            cell * f->counts[axis] + (f->lowest[axis] + visit % f->spanned[axis]) % f->counts[axis];
        visit /= f->spanned[axis];
    }
    const int *ends = f->job->cells.ends + f->first;
    range.first = cell > 0 ? ends[cell - 1] : f->first;
    range.end = ends[cell];
    return range;
}

/* Another atom, or an image of one. */
typedef struct {
    int atom;
    point to; /* from the searching atom */
    scalar square;
} partner;

OMT_INLINE partner partner_at(const search *f, int site) {
    partner p = {f->has_cells ? f->job->cells.sites[site] : omt_member(&f->job->evaluation, site)};
    p.to = position_of(f->job, p.atom);
    OMT_UNROLLED(axis, 3) {
        p.to.at[axis] -= f->position.at[axis];
    }
    return p;
}

/* The first image along one box vector whose coordinate on that axis is above minus the cutoff. */
OMT_INLINE partner first_image(const search *f, partner p, int axis) {
    if (f->space.periodic) {
        const scalar steps = floor((p.to.at[axis] + f->cutoff) * f->space.inverse[axis]);
        OMT_UNROLLED(k, axis + 1) {
            p.to.at[k] -= steps * f->space.box[axis].at[k];
        }
        /* Only a position that has lost all its digits lies lower. */
        p.to.at[axis] = p.to.at[axis] < -2 * f->cutoff ? f->cutoff : p.to.at[axis];
    }
    return p;
}

OMT_INLINE void next_image(const search *f, partner *p, int axis) {
    OMT_UNROLLED(k, axis + 1) {
        p->to.at[k] += f->space.box[axis].at[k];
    }
    if (!f->space.periodic)
        p->to.at[axis] = f->cutoff;
}

OMT_INLINE bool is_in_reach(const search *f, partner *p) {
    const scalar *to = p->to.at;
    p->square = to[0] * to[0] + to[1] * to[1] + to[2] * to[2];
    return p->square < f->cutoff * f->cutoff && (p->atom != f->atom || p->square > (scalar)1e-6);
}

/* Adds the atom's half of a pair's energy, and its force. `pull` is the derivative of the whole
 * energy with respect to the pair's distance, over that distance. */
OMT_INLINE void add_pair(search *f, const partner *p, scalar energy, scalar pull) {
    f->energy += energy / 2;
    OMT_UNROLLED(axis, 3) {
        const scalar force = pull * p->to.at[axis];
        f->force[axis] += force;
        f->virial[axis] += force * p->to.at[axis];
        f->virial[3 + axis] += force * p->to.at[(axis + 1) % 3];
    }
}

OMT_INLINE void add_far_forces(const search *f, const omt_step *s) {
    scalar sums[OMT_FAR_TERMS];
    OMT_UNROLLED(axis, 3) {
        const int next = (axis + 1) % 3;
        sums[axis] = (scalar)sum_lanes(f->force[axis]);
        sums[3 + 4 * axis] = (scalar)sum_lanes(f->virial[axis]) / -2;
        sums[3 + 3 * axis + next] = (scalar)sum_lanes(f->virial[3 + axis]) / -2;
        sums[3 + 3 * next + axis] = sums[3 + 3 * axis + next];
    }
    OMT_EACH_LANE(atom, f->atom, f->atom + 1) {
        scalar *terms = (scalar *)f->job->evaluation.far_terms + OMT_FAR_TERMS * (size_t)atom;
        OMT_UNROLLED(k, OMT_FAR_TERMS) {
            terms[k] = s->has_far_terms ? terms[k] + sums[k] : sums[k];
        }
    }
}

#endif
