/* A portable model, set up for some atoms on the host or on a GPU. */
#ifndef OMT_NATIVE_POTENTIAL_H
#define OMT_NATIVE_POTENTIAL_H

#include "core/gpu.h"
#include "core/portable.h"
#include "engines/native/rows.h"

OMT_BEGIN_C

typedef struct omt_potential omt_potential;
struct omt_graph;

typedef struct {
    const omt_portable *portable; /* must outlive the potential */
    omt_dtype dtype;
    int atoms;
    const int *atomic_numbers; /* [atoms] */
    const omt_gpu *gpu;        /* NULL for the host */
    void *stream;
    int threads; /* the most to use on the host */
    bool periodic;
    /* As in omt_settings: with no structures there is one, with the model's own charge. */
    int structures;
    const int *structure_of;                /* [atoms], or NULL for one structure */
    const double *charges, *multiplicities; /* [structures] */
    bool has_structure_boxes;               /* each structure has a periodic box of its own */
    /* The energy gains each atom's charge times the geometry's potential there, so the output
     * "charges" is the gradient with respect to that potential. The forces are those at a fixed
     * potential. */
    bool has_external_potential;
    /* Builds the graph from the file's arrays, in place of the record's architecture; or NULL. */
    void (*build)(struct omt_graph *g);
} omt_potential_spec;

/* What an evaluation is given. All of it is where the model runs, and in its dtype. */
typedef struct {
    omt_rows rows;
    const void *positions; /* nm, [atoms, 3] */
    /* nm and lower triangular: [3, 3], or [structures, 3, 3]. NULL unless the potential is
     * periodic. */
    const void *box;
    const void *external_potential; /* kJ/mol/e, [atoms], if the potential has one */
    bool awaits_branch;             /* the GPU's branch is still computing that */
} omt_geometry;

omt_status omt_potential_create(const omt_potential_spec *spec, omt_potential **potential,
                                omt_error *error);
void omt_potential_free(omt_potential *potential); /* accepts NULL */

/* Where the results are. On a GPU the calls below only queue their work. */
const omt_evaluation *omt_potential_results(const omt_potential *potential);

/* Begins an evaluation, and computes the energies. It allocates only if the capacity has changed.
 * The geometry must stay as it is until the evaluation's last call. */
omt_status omt_potential_energy(omt_potential *potential, const omt_geometry *geometry,
                                omt_error *error);
omt_status omt_potential_forces(omt_potential *potential, omt_error *error);
omt_status omt_potential_virial(omt_potential *potential, omt_error *error);
omt_status omt_potential_structure_energies(omt_potential *potential, omt_error *error);

/* The name and place of the architecture's own output, or NULL if it has none. */
const char *omt_potential_extra(const omt_potential *potential, omt_array *array);
omt_status omt_potential_compute_extra(omt_potential *potential, omt_error *error);

OMT_END_C
#endif
