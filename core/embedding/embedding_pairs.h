/* The mathematics of electrostatic embedding, for the host and the GPU. This file is both a C
 * header and kernel text, so it uses built-in types only. docs/ml-mm.md has the
 * equations.
 *
 * The System's particles are numbered by rows: the model's atoms, their virtual sites, then the
 * rest. The first two are the receivers. A charge is a source for every structure but its own.
 * Separations are taken in double precision, and functions of them in `omt_real`. */
#ifndef OMT_EMBEDDING_PAIRS_H
#define OMT_EMBEDDING_PAIRS_H

#ifdef __CUDACC_RTC__
#define OMT_PAIR_FUNCTION static __device__ __forceinline__
typedef scalar omt_real;
#else
#include <math.h>
#include <stdbool.h>
#define OMT_PAIR_FUNCTION static inline
typedef double omt_real;
#endif

enum {
    OMT_NO_STRUCTURE = -1,
    OMT_RECEIVERS_PER_SPHERE = 8,
    /* On a GPU the rows are dealt out to this many lists of sources. The host has one. */
    OMT_SOURCE_LISTS = 128,
    OMT_EMBEDDING_THREADS = 256, /* few enough to share a multiprocessor with a model's block */
};

#define OMT_COULOMB 138.93545764438198 /* kJ nm/mol/e^2 */

typedef struct {
    double coupling;       /* multiplies the potential and the field that it feels */
    double replaced;       /* the force field's charge, if the model's takes its place, or 0 */
    double polarizability; /* nm^3, divided by epsilon */
    double damping;        /* s/r in Thole's function, in 1/nm; 0 for none */
    int structure;
} omt_receiver;

/* A charge that may be within the cutoff of a receiver. */
typedef struct {
    double position[3];
    double charge;
    int row, structure;
} omt_source;

/* What a receiver makes of all the sources. */
typedef struct {
    double energy;    /* but for that of the model's charge, which the model adds */
    double dipole[3]; /* -dE/d(field) */
} omt_response;

/* Holds a run of consecutive receivers, and all that is within the cutoff of them. */
typedef struct {
    double center[3];
    double radius2; /* negative if it is too large for the nearest image to decide */
} omt_sphere;

/* An array of float or double that a model owns. A null one is zeros. */
typedef struct {
    void *data;
    int is_double;
} omt_reals;

/* All the arrays are where the model runs. */
typedef struct {
    const double *positions; /* nm, [rows + 3, 3]: the last three are the box vectors */
    const double *charges;   /* the force field's, [rows] */
    const omt_receiver *receivers;
    omt_source *sources; /* [lists, list_length] */
    int *counts;         /* [lists] */
    omt_response *responses;
    omt_reals potential; /* kJ/mol/e, [atoms]; null unless the model's charges are used */
    omt_reals model_charges, model_energy, model_forces;
    double model_sign;       /* -1 if `model_forces` is the gradient */
    double *energy, *forces; /* the sums: one, and [rows, 3] */
    double alpha, cutoff;    /* 1/nm and nm */
    int rows, atoms, num_receivers, list_length;
    int first_source; /* the receivers are sources only if there are several structures */
    int periodic;
} omt_embedding_job;

/* Lower triangular, with one vector in each row. */
typedef struct {
    double vectors[3][3];
    double inverse[3]; /* of the diagonal; zero if there is no box */
} omt_embedding_box;

OMT_PAIR_FUNCTION double omt_reals_get(omt_reals array, int index) {
    if (!array.data)
        return 0;
    return array.is_double ? ((const double *)array.data)[index]
                           : ((const float *)array.data)[index];
}

OMT_PAIR_FUNCTION const double *omt_position_of(const omt_embedding_job *job, int row) {
    return job->positions + 3LL * row;
}

OMT_PAIR_FUNCTION omt_embedding_box omt_box_of(const omt_embedding_job *job) {
    omt_embedding_box box;
    for (int k = 0; k < 3; k++) {
        for (int axis = 0; axis < 3; axis++)
            box.vectors[k][axis] = omt_position_of(job, job->rows + k)[axis];
        box.inverse[k] = job->periodic ? 1 / box.vectors[k][k] : 0;
    }
    return box;
}

/* to - from, for the image that OpenMM would choose. Returns its square. */
OMT_PAIR_FUNCTION double omt_separate(const omt_embedding_box *box, const double *to,
                                      const double *from, double d[3]) {
    for (int axis = 0; axis < 3; axis++)
        d[axis] = to[axis] - from[axis];
    for (int k = 2; k >= 0; k--) {
        const double images = rint(d[k] * box->inverse[k]);
        for (int axis = 0; axis <= k; axis++)
            d[axis] -= images * box->vectors[k][axis];
    }
    return d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
}

/* ---- Which charges are near */

OMT_PAIR_FUNCTION int omt_count_spheres(const omt_embedding_job *job) {
    return (job->num_receivers - 1) / OMT_RECEIVERS_PER_SPHERE + 1;
}

OMT_PAIR_FUNCTION omt_sphere omt_sphere_at(const omt_embedding_job *job,
                                           const omt_embedding_box *box, int index) {
    const int first = index * OMT_RECEIVERS_PER_SPHERE;
    omt_sphere sphere;
    double farthest2 = 0;
    for (int axis = 0; axis < 3; axis++)
        sphere.center[axis] = omt_position_of(job, first)[axis];
    for (int k = 1; k < OMT_RECEIVERS_PER_SPHERE; k++) {
        const int row = first + k < job->num_receivers ? first + k : first;
        double d[3];
        farthest2 = fmax(farthest2, omt_separate(box, omt_position_of(job, row), sphere.center, d));
    }
    const double radius = (sqrt(farthest2) + job->cutoff) * (1 + 1e-6);
    const double narrowest = fmax(box->inverse[0], fmax(box->inverse[1], box->inverse[2]));
    sphere.radius2 = 2 * radius * narrowest < 1 ? radius * radius : -1;
    return sphere;
}

OMT_PAIR_FUNCTION bool omt_sphere_holds(const omt_sphere *sphere, const omt_embedding_box *box,
                                        const double *position) {
    double d[3];
    return sphere->radius2 < 0 || omt_separate(box, position, sphere->center, d) < sphere->radius2;
}

OMT_PAIR_FUNCTION omt_source omt_source_at(const omt_embedding_job *job, int row) {
    omt_source source;
    for (int axis = 0; axis < 3; axis++)
        source.position[axis] = omt_position_of(job, row)[axis];
    source.charge = job->charges[row];
    source.row = row;
    source.structure = row < job->num_receivers ? job->receivers[row].structure : OMT_NO_STRUCTURE;
    return source;
}

/* ---- One receiver and one source */

/* The source's potential is Coulomb's constant times `potential`, whose gradient is -`slope` d. Its
 * damped field is `field` d, and the gradient of that factor is `curvature` d. */
typedef struct {
    omt_real d[3]; /* from the source to the receiver */
    omt_real potential, slope, field, curvature;
} omt_pair;

/* 1 - (1 + s + s^2/2) exp(-s), whose terms cancel where two particles overlap. */
OMT_PAIR_FUNCTION omt_real omt_thole(omt_real s, omt_real decay) {
    if (s > 1)
        return 1 - (1 + s + s * s / 2) * decay;
    omt_real series = 1;
    for (int n = sizeof(omt_real) == sizeof(float) ? 11 : 19; n > 3; n--)
        series = 1 + series * s * (omt_real)(1.0 / n);
    return series * s * s * s / 6 * decay;
}

/* Returns false if the two do not interact. */
OMT_PAIR_FUNCTION bool omt_pair_of(const omt_embedding_job *job, const omt_embedding_box *box,
                                   int row, const omt_source *source, omt_pair *pair) {
    const omt_receiver *receiver = &job->receivers[row];
    double d[3];
    const double distance2 = omt_separate(box, omt_position_of(job, row), source->position, d);
    if (!(distance2 < job->cutoff * job->cutoff) || receiver->structure == source->structure ||
        source->charge == 0 || (receiver->coupling == 0 && receiver->replaced == 0))
        return false;
    const omt_real alpha = (omt_real)job->alpha;
    const omt_real charge = (omt_real)source->charge;
    const omt_real r2 = (omt_real)distance2;
    const omt_real r = sqrt(r2);
    const omt_real gaussian =
        charge * alpha * (omt_real)1.1283791670955126 * exp(-alpha * alpha * r2); /* 2/sqrt(pi) */
    for (int axis = 0; axis < 3; axis++)
        pair->d[axis] = (omt_real)d[axis];
    pair->potential = charge * erfc(alpha * r) / r;
    pair->field = pair->slope = (pair->potential + gaussian) / r2;
    pair->curvature = -(3 * pair->slope + 2 * alpha * alpha * gaussian) / r2;
    if (receiver->damping > 0) {
        const omt_real s = (omt_real)receiver->damping * r;
        const omt_real decay = exp(-s);
        const omt_real thole = omt_thole(s, decay);
        pair->field *= thole;
        pair->curvature = pair->curvature * thole + pair->slope * s * s * s * decay / (2 * r2);
    }
    return true;
}

/* `sums` is the field, then the potential. */
OMT_PAIR_FUNCTION void omt_add_field(const omt_embedding_job *job, const omt_embedding_box *box,
                                     int row, const omt_source *source, double sums[4]) {
    omt_pair pair;
    if (!omt_pair_of(job, box, row, source, &pair))
        return;
    for (int axis = 0; axis < 3; axis++)
        sums[axis] += pair.field * pair.d[axis];
    sums[3] += pair.potential;
}

/* Stores what follows from a receiver's `sums` over all the sources. */
OMT_PAIR_FUNCTION void omt_respond(const omt_embedding_job *job, int row, const double sums[4]) {
    const omt_receiver *receiver = &job->receivers[row];
    omt_response *response = &job->responses[row];
    const double potential = OMT_COULOMB * sums[3];
    const double stiffness =
        OMT_COULOMB * receiver->coupling * receiver->coupling * receiver->polarizability;
    double energy = -receiver->replaced * potential;
    for (int axis = 0; axis < 3; axis++) {
        response->dipole[axis] = stiffness * sums[axis];
        energy -= stiffness * sums[axis] * sums[axis] / 2;
    }
    response->energy = energy;
    if (!job->potential.data || row >= job->atoms)
        return;
    if (job->potential.is_double)
        ((double *)job->potential.data)[row] = receiver->coupling * potential;
    else
        ((float *)job->potential.data)[row] = (float)(receiver->coupling * potential);
}

/* Adds the pair's force on the receiver, times `sign`. That on the source is its opposite. */
OMT_PAIR_FUNCTION void omt_add_force(const omt_embedding_job *job, const omt_embedding_box *box,
                                     int row, const omt_source *source, omt_real sign,
                                     double force[3]) {
    omt_pair pair;
    if (!omt_pair_of(job, box, row, source, &pair))
        return;
    const omt_receiver *receiver = &job->receivers[row];
    const double *dipole = job->responses[row].dipole;
    const double own = row < job->atoms ? omt_reals_get(job->model_charges, row) : 0;
    const omt_real charge =
        (omt_real)(OMT_COULOMB * (receiver->coupling * own - receiver->replaced));
    omt_real radial = charge * pair.slope;
    for (int axis = 0; axis < 3; axis++)
        radial += pair.curvature * (omt_real)dipole[axis] * pair.d[axis];
    for (int axis = 0; axis < 3; axis++)
        force[axis] += sign * (radial * pair.d[axis] + pair.field * (omt_real)dipole[axis]);
}

/* Adds the model's own force to one component of its atoms' forces. */
OMT_PAIR_FUNCTION void omt_add_model_force(const omt_embedding_job *job, int index) {
    job->forces[index] += job->model_sign * omt_reals_get(job->model_forces, index);
}

#endif
