/* How weights and atoms are laid out for the host's vectors and a GPU's warps. */
#ifndef OMT_NATIVE_LAYOUT_H
#define OMT_NATIVE_LAYOUT_H

#include "engines/native/setup.h"
#include "engines/native/tables.h"

enum {
    OMT_LANES = 32,    /* channels come in slices of this many */
    OMT_STRIP = 16,    /* and a matrix's outputs in strips of this many */
    OMT_HOST_TILE = 4, /* atoms that share one pass over a matrix, on the host */
};

int omt_round_up(int count, int step);

/* Up to whole slices. */
int omt_pad_channels(int channels);

/* Where an element lies in a matrix, for backends/host/vectors.h or backends/cuda/products.cu. Both
 * its sides are padded to whole strips, and it has `inputs` rows. */
size_t omt_matrix_index(const omt_setup *setup, size_t inputs, size_t input, size_t output);

/* The same for a wide product, which a GPU takes as backends/cuda/wide_runs.cu says. */
size_t omt_wide_index(const omt_setup *setup, size_t inputs, size_t outputs, size_t input,
                      size_t output);

/* Where a coefficient lies in one knot of splines whose outputs are [paths, padded channels]. */
size_t omt_knot_index(const omt_setup *setup, size_t paths, size_t padded, size_t path,
                      size_t channel);

/* The rest put arrays where the model runs, and use `scratch` on the host. A failure is kept in one
 * of those two, and gives NULL. */

/* In the model's dtype. */
void *omt_place_numbers(omt_setup *setup, const double *values, size_t count);

/* Splines whose outputs are [paths, channels]. On the host they become [tables, knots, paths,
 * padded channels]; on a GPU a knot is as backends/cuda/interpolation.cu has it. */
void *omt_place_splines(omt_setup *setup, omt_memory *scratch, const omt_splines *splines,
                        int tables, int paths, int channels);

/* The atoms in tiles of one element, as [*tiles, size + 2]. A row has a tile's atoms, of which the
 * last may repeat, then how many different ones there are, and then their species. */
const int *omt_place_tiles(omt_setup *setup, omt_memory *scratch, int size, int *tiles);

#endif
