/* Electrostatic embedding of one model in one Context, on the host or on a GPU. There the calls of
 * an evaluation only queue their work, and may be captured with the model's. The sums go on
 * the GPU's branch, so that they run beside the model. */
#ifndef OMT_EMBEDDING_H
#define OMT_EMBEDDING_H

#include "core/embedding/charges.h"
#include "core/engine.h"

OMT_BEGIN_C

typedef struct omt_embedding omt_embedding;

/* Takes the parameters of the charges out of a session's settings, since the model is not passed
 * them. Fails unless the force has declared them all. */
omt_status omt_embedding_separate_parameters(omt_settings *settings, const omt_force_field *field,
                                             omt_error *error);

/* On a GPU, pairs are computed in `dtype`. */
omt_status omt_embedding_create(const omt_settings *settings, const omt_force_field *field,
                                const omt_placement *placement, omt_dtype dtype,
                                omt_embedding **embedding, omt_error *error);
void omt_embedding_free(omt_embedding *embedding); /* accepts NULL */

omt_charges *omt_embedding_charges(omt_embedding *embedding);

/* Where the platform will put the positions of the rows, and then the box: float64, in nm,
 * [rows + 3, 3]. */
void omt_embedding_bind(omt_embedding *embedding, const double *positions);

/* Before an evaluation, and outside any capture. The charges' parameters are in `values` from
 * `first` on. `stream` is the one that the evaluation will use. */
omt_status omt_embedding_follow(omt_embedding *embedding, const double *values, int first,
                                void *stream, omt_error *error);

/* What the model is given, [atoms]. It has no data unless the model's charges are used. */
omt_array omt_embedding_potential(const omt_embedding *embedding, omt_dtype dtype);

/* Before the model runs: fills in the potential, and finds the fields. */
omt_status omt_embedding_begin(omt_embedding *embedding, omt_dtype dtype, omt_error *error);

/* Replaces the model's energy with the sum. */
omt_status omt_embedding_add_energy(omt_embedding *embedding, omt_array *energy, omt_error *error);

/* Before the model's backward pass. `charges` is the model's, or has no data if they are not used.
 */
omt_status omt_embedding_sum_forces(omt_embedding *embedding, const omt_array *charges,
                                    omt_error *error);

/* Makes the model's stream wait for the results of the three calls above. An evaluation that fails
 * needs this too. */
omt_status omt_embedding_join(const omt_embedding *embedding, omt_error *error);

/* After the join. Replaces the model's forces with the sum, which is [rows, 3], and `*sign` with 1.
 */
omt_status omt_embedding_add_forces(omt_embedding *embedding, omt_array *forces, double *sign,
                                    omt_error *error);

OMT_END_C
#endif
