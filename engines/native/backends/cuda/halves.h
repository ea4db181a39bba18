/* Matrices as pairs of float16 numbers, for half_products.cu and wide_runs.cu. */
#ifndef OMT_NATIVE_CUDA_HALVES_H
#define OMT_NATIVE_CUDA_HALVES_H

#include "engines/native/layout.h"

/* Places a matrix that omt_matrix_index() or omt_wide_index() has laid out, divided by the power of
 * two `unit`. `scratch` is on the host. */
const void *omt_place_halves(omt_setup *setup, omt_memory *scratch, const double *matrix,
                             size_t count, bool is_wide, double *unit);

#endif
