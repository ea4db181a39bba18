/* Functions of distance as splines, with as many knots as their measured error demands. */
#ifndef OMT_NATIVE_TABLES_H
#define OMT_NATIVE_TABLES_H

#include "engines/native/memory.h"
#include "engines/native/rows.h"

enum { OMT_MOST_FEATURES = 1024 };

/* Values, and their derivatives with respect to distance in nm. */
typedef struct {
    double value[OMT_MOST_FEATURES + 1], slope[OMT_MOST_FEATURES + 1];
} omt_features;

typedef struct {
    /* The functions must be smooth from 0 to well past the cutoff, where the last knots lie. */
    void (*evaluate)(const void *self, int table, double distance, omt_features *features);
    const void *self;
    double cutoff; /* nm */
    int tables;
    int width, outputs;
    const double
        *matrix;    /* [width, outputs], from features to outputs; NULL if they are the same */
    bool has_extra; /* one more feature is a function of its own, with its own accuracy */
    /* A slope is a difference of coefficients, so it magnifies their rounding by the number of
     * knots. With this, a table holds each coefficient's difference from the next, and before every
     * OMT_SPLINE_ORDER-th difference that coefficient itself. `knots` then counts both. */
    bool as_differences;
} omt_distance_functions;

typedef struct {
    omt_spline_grid grid;
    int knots;       /* in a table */
    double *outputs; /* [tables, knots, outputs] */
    double *extra;   /* [tables, knots], or NULL */
    double largest;  /* the size of the largest number in `outputs` */
} omt_splines;

/* The arrays are in `memory`, which is on the host. operators/splines.h evaluates them. They do
 * not depend on the number of `workers`, which may all call `evaluate` at once. */
omt_status omt_tabulate(const omt_distance_functions *functions, omt_dtype dtype, int workers,
                        omt_memory *memory, omt_splines *splines);

/* Replaces `inputs` features by SiLU(features matrix + bias). `bias` may be NULL. */
void omt_features_apply_layer(omt_features *features, const double *matrix, const double *bias,
                              int inputs, int outputs);

#endif
