/* What operators need that depends on the elements present, and so cannot be a constant in a
 * kernel's source. A job holds these structs, one after another. This file is both a C header and
 * kernel text. */
#ifndef OMT_NATIVE_PARTICULARS_H
#define OMT_NATIVE_PARTICULARS_H

#ifndef OMT_IN_KERNEL
#include "engines/native/rows.h"

enum { OMT_PARTICULAR_BYTES = 3584 }; /* a kernel's argument may have 4 kB */
#endif

typedef struct {
    const OMT_SCALAR *values;
} omt_table;

/* Matrices in halves are in units of a power of two. */
typedef struct {
    const OMT_SCALAR *values;
    float unit;
} omt_matrix_table;

/* A row for each element in each state of charge and spin that a structure has. */
typedef struct {
    const OMT_SCALAR *values;
    const int *row_of; /* [atoms] */
} omt_state_table;

/* ---- Features of the edges: see edge_features.h */

/* The index of a product of three of the four variables (1, x, y, z), for a >= b >= c. */
OMT_INLINE int omt_monomial_index(int a, int b, int c) {
    return a * (a + 1) * (a + 2) / 6 + b * (b + 1) / 2 + c;
}

/* ---- Spherical tensors: see irreps.h */

typedef enum { OMT_NO_TRANSFORM, OMT_AGNESI, OMT_SOFT } omt_distance_transform;
enum { OMT_UNIT_GROUP = 16 }; /* outputs of a hidden layer that are computed together */

/* Hidden layers under SiLU. See radial_network.h. */
typedef struct {
    int depth;
    const int *widths;          /* [depth + 1], from the basis on */
    const OMT_SCALAR *matrices; /* each [groups, inputs, OMT_UNIT_GROUP] */
    /* Both are NULL unless the layers have a bias and a layer normalization. */
    const OMT_SCALAR *norms; /* each [3, outputs]: the bias, and the norm's scale and shift */
    const OMT_SCALAR *ends;  /* [species, 2, widths[1]]: a bias from the receiver, and the sender */
} omt_perceptron_arrays;

/* A radial network without its last matrix. */
typedef struct {
    double cutoff; /* nm */
    int power, envelope_last, transform;
    double constants[3]; /* of the transform */
    int span;            /* room for the widest layer and the density */
    int species_count;
    const double *frequencies; /* per nm, [basis] */
    const double *reaches;     /* nm, [species, species]: sums of two radii */
    omt_perceptron_arrays hidden, density_hidden;
    const double *density; /* the weights of what `density_hidden` gives, or NULL */
} omt_network_arrays;

typedef struct {
    /* The splines [tables, knots, paths, channels], laid out as omt_knot_index() says. Where each
     * edge runs the radial network instead, that network's last matrix. */
    const OMT_SCALAR *radial;
    const OMT_SCALAR *density; /* [tables, knots], or NULL */
    const int *table_of;       /* [species, species] */
    omt_spline_grid grid;
    int knots; /* in a table */

    /* A GPU sums the gradient with respect to the senders in fixed point, where the order does not
     * matter. */
    float gain;             /* bounds that gradient, as a multiple of a message's largest */
    unsigned *largest;      /* [structures]: the bits of that largest, as a float */
    long long *grad_sender; /* [atoms, rows, channels] */
} omt_convolution_arrays;

typedef struct {
    const OMT_SCALAR *matrices[2]; /* [1 or species, features, in, out], and each transposed */
    const OMT_SCALAR *bias;        /* [species, channels], or NULL */
} omt_mixing_arrays;

/* ---- Atomic environment vectors and their networks: see environment.h and ensemble.h */

/* The index of an unordered pair. omt_pair_index(0, n) is how many pairs n species make. */
OMT_INLINE int omt_pair_index(int a, int b) {
    return a < b ? b * (b + 1) / 2 + a : a * (a + 1) / 2 + b;
}

/* The last layer has one output, in kJ/mol, and no `transposed`. Nor has any layer on the host,
 * where a matrix is plainly [inputs, outputs]. */
typedef struct {
    int inputs, outputs;
    const OMT_SCALAR *weights, *transposed; /* [members] matrices, as layout.h lays them out */
    const OMT_SCALAR *biases;               /* [members, outputs] */
} omt_member_layer;

/* An environment vector has terms only for the elements present, so it and its gradient are arrays
 * of their own, and not among the atoms' stored values. */
typedef struct {
    int length, first_angular; /* of a vector, and where its angular terms begin */
    int teams;                 /* a tile's members are dealt out to this many tasks */
    OMT_SCALAR *vectors;       /* [atoms, length] */
    OMT_SCALAR *gradients;     /* [teams, atoms, length]: each team's part */

    const int *tiles;               /* of the networks: see omt_place_tiles() */
    const omt_member_layer *layers; /* [species, depth + 1] */
    double *member_energies;        /* kJ/mol, [members, atoms] */
} omt_environment_arrays;

#endif
