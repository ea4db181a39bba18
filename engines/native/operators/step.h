/* One operator applied to its operands, as both back ends take it. This file is both a C header and
 * kernel text. The host reads steps from memory. In a kernel they are constants, which the compiler
 * folds into the operators' code. */
#ifndef OMT_NATIVE_STEP_H
#define OMT_NATIVE_STEP_H

#ifndef OMT_IN_KERNEL
#include "engines/native/operators/particulars.h"

#include <stdbool.h>
#endif

/* Every operator, as X(its function, its level, wide, foreign). The last two have a bit for each
 * input: `wide` ones are read at any channel, and `foreign` ones at other atoms or edges.
 * operators/tile.h says what a function of each level is given. The levels DENSE, OWN_TILE and
 * OWN_KERNEL have a schedule of their own in each back end. */
#define OMT_OPERATORS(X)                                                                           \
    X(dense, DENSE, 1, 0)                                                                          \
    X(wide_product, DENSE, 1, 0)                                                                   \
    X(look_up, CHANNEL, 0, 0)                                                                      \
    X(look_up_state, CHANNEL, 0, 0)                                                                \
    X(copy, CHANNEL, 0, 0)                                                                         \
    X(add, CHANNEL, 0, 0)                                                                          \
    X(multiply_channels, CHANNEL, 0, 0)                                                            \
    X(scale_channels, CHANNEL, 0, 0)                                                               \
    X(activate, CHANNEL, 0, 0)                                                                     \
    X(layer_norm, ITEM, 1, 0)                                                                      \
    X(layer_norm_gradient, ITEM, 7, 0)                                                             \
    X(sum_channels, ITEM, 1, 0)                                                                    \
    X(average, STRUCTURE, 0, 15)                                                                   \
    X(add_energy, ITEM, 1, 0)                                                                      \
    X(report, ITEM, 1, 0)                                                                          \
    X(tensor_invariants, CHANNEL, 0, 0)                                                            \
    X(tensor_invariants_gradient, CHANNEL, 0, 0)                                                   \
    X(scale_parts, CHANNEL, 0, 0)                                                                  \
    X(scale_parts_gradient, CHANNEL, 0, 0)                                                         \
    X(normalize_tensor, CHANNEL, 0, 0)                                                             \
    X(normalize_tensor_gradient, CHANNEL, 0, 0)                                                    \
    X(matrix_product, CHANNEL, 0, 0)                                                               \
    X(matrix_product_gradient, CHANNEL, 0, 0)                                                      \
    X(embed_tensors, WALK, 0, 0)                                                                   \
    X(convolve_tensors, WALK, 0, 15)                                                               \
    X(edge_weights_gradient, CHANNEL, 0, 3)                                                        \
    X(edge_inputs, CHANNEL, 0, 1)                                                                  \
    X(edge_inputs_gradient, WALK, 0, 15)                                                           \
    X(expand_edges, CHANNEL, 0, 0)                                                                 \
    X(expand_edges_gradient, WALK, 0, 15)                                                          \
    X(gather_ends, CHANNEL, 0, 1)                                                                  \
    X(sum_edges, WALK, 0, 15)                                                                      \
    X(attend, ITEM, 3, 0)                                                                          \
    X(attend_gradient, ITEM, 7, 0)                                                                 \
    X(convolve_shells, WALK, 0, 15)                                                                \
    X(convolve_shells_gradient, WALK, 0, 15)                                                       \
    X(shell_invariants, CHANNEL, 2, 0)                                                             \
    X(shell_invariants_gradient, CHANNEL, 3, 0)                                                    \
    X(radial_features, TILE, 0, 0)                                                                 \
    X(convolve_irreps, OWN_KERNEL, 0, 15)                                                          \
    X(convolve_irreps_gradient, OWN_KERNEL, 0, 15)                                                 \
    X(from_fixed_point, CHANNEL, 0, 0)                                                             \
    X(mix_irreps, OWN_TILE, 1, 0)                                                                  \
    X(gate_irreps, CHANNEL, 4, 0)                                                                  \
    X(gate_irreps_gradient, CHANNEL, 4, 0)                                                         \
    X(contract, OWN_TILE, 0, 0)                                                                    \
    X(contract_gradient, OWN_TILE, 0, 0)                                                           \
    X(project_scalars, TILE, 15, 0)                                                                \
    X(project_scalars_gradient, CHANNEL, 1, 0)                                                     \
    X(add_unit_energies, ITEM, 1, 0)                                                               \
    X(describe_environment, OWN_KERNEL, 0, 0)                                                      \
    X(environment_gradient, OWN_KERNEL, 0, 0)                                                      \
    X(apply_ensemble, OWN_KERNEL, 0, 0)                                                            \
    X(add_ensemble_energy, TILE, 0, 0)                                                             \
    X(report_spread, OWN_KERNEL, 0, 0)                                                             \
    X(sum_chunks, STRUCTURE, 0, 15)                                                                \
    X(equilibrate, STRUCTURE, 0, 15)                                                               \
    X(equilibrate_gradient, STRUCTURE, 0, 15)                                                      \
    X(pair_energy, ITEM, 0, 0)                                                                     \
    X(pair_gradient, ITEM, 0, 0)                                                                   \
    X(external_energy, ITEM, 1, 0)                                                                 \
    X(sort_into_cells, STRUCTURE, 0, 0)                                                            \
    X(coulomb, FAR, 0, 7)                                                                          \
    X(d3_coordination, FAR, 0, 0)                                                                  \
    X(d3_energy, FAR, 0, 1)                                                                        \
    X(d3_coordination_gradient, FAR, 0, 1)

#define OMT_ENUMERATOR(name, level, wide, foreign) OMT_OP_##name,
typedef enum { OMT_OPERATORS(OMT_ENUMERATOR) OMT_OPERATOR_COUNT } omt_operator;

enum {
    OMT_INPUTS = 4,
    OMT_OUTPUTS = 3,
    OMT_NOWHERE = -1,  /* in place of an offset */
    OMT_FAR_WARPS = 4, /* the most in a block */
    OMT_PARTS = 3,     /* of a 3 by 3 tensor: isotropic, antisymmetric, and symmetric traceless */
    OMT_COMPONENTS = 9,
    OMT_LARGEST_TILE = 32, /* of atoms, and on the host of edges too */
    OMT_MOST_CHARGES = 32,
    OMT_MOST_DEGREES = 4, /* of spherical harmonics: 0 to 3 */
    OMT_MOST_HARMONICS = OMT_MOST_DEGREES * OMT_MOST_DEGREES,
    OMT_MONOMIALS = 20,      /* of three variables, up to third order */
    OMT_MOST_SHIFTS = 16,    /* of an angular term's Gaussians, and as many sections of the angle */
    OMT_MOST_MEMBERS = 256,  /* of an ensemble */
    OMT_EXPONENT_BITS = 10,  /* of the whole part of what raise_complement() takes */
    OMT_ROW_THREADS = 128,   /* of a block that describes one atom's environment */
    OMT_MOST_REFERENCES = 8, /* of an element, in D3 */
    OMT_MOST_OFFSETS = 32,   /* in which kernels that share their code differ */
    OMT_OFFSET_BITS = 0x7ffffff8, /* that those may have */
    OMT_D3_ROW = 16,              /* numbers for each element: see terms/d3.h */
};

/* What operators choose among. */
typedef enum { OMT_LINEAR, OMT_SILU, OMT_GELU } omt_activation;
typedef enum { OMT_WHOLE_NORM, OMT_PART_NORMS, OMT_TRACE_AND_NORMS } omt_invariants;
typedef enum { OMT_NO_GRADIENT, OMT_BY_DISTANCE, OMT_BY_VECTOR } omt_edge_gradient;
typedef enum { OMT_ZBL, OMT_ZBL_UNDER_COSINE, OMT_D2 } omt_pair_term;
typedef enum { OMT_NO_COULOMB, OMT_PLAIN, OMT_REACTION_FIELD, OMT_DAMPED_SHIFTED } omt_coulomb_law;
typedef enum { OMT_NO_FADE, OMT_EXPONENTIAL_FADE, OMT_COSINE_FADE } omt_fade;

/* The names of `integers` in steps that have many. Their operators say what each means. */
enum { OMT_IN_HALVES = 1 };
enum { OMT_PATHS = 1, OMT_HAS_DENSITY, OMT_BY_PAIR, OMT_LAST_WIDTH, OMT_SPAN, OMT_BY_STATE };
enum { OMT_TRANSPOSED = OMT_MOST_DEGREES, OMT_BY_ELEMENT, OMT_HAS_BIAS, OMT_BOUNDED };
enum { OMT_RADIAL_SHIFTS = 1, OMT_RADIAL_ROW, OMT_ANGULAR_SHIFTS, OMT_SECTIONS };
enum { OMT_MEMBERS, OMT_DEPTH, OMT_HIDDEN_ROW };

/* Where a value is: [rows, width] for each atom or edge, with zeros past its channels. */
typedef struct {
    int rows, width; /* no rows for an operand that is absent */
    int scratch;     /* its offset in a tile's scratch, or OMT_NOWHERE */
    int stored;      /* its offset among the stored values of an atom or edge, or OMT_NOWHERE */
    int stride;      /* how many numbers each atom or edge stores */
    int on_edges;
} omt_operand;

typedef struct {
    int kind; /* an omt_operator */
    /* Each operator says what it means by these four. */
    int weights[3]; /* offsets among the job's weights */
    int integers[8];
    double reals[8];
    omt_spline_grid grid;
    int particulars; /* where its own begin among the job's */
    /* What steps before it have written, and it must add to. */
    int has_energies, has_far_terms, written_shares;
    omt_operand in[OMT_INPUTS], out[OMT_OUTPUTS];
} omt_step;

/* The atoms of each structure, sorted into cells. See terms/far.h. Each array is [atoms]. */
typedef struct {
    int *ends; /* of each cell among the sites. A structure has no more cells than atoms. */
    int *sites, *unsorted, *cell_of, *arrivals;
} omt_cells;

/* All that depends on the molecule, so that no kernel's source does. */
typedef struct {
    omt_evaluation evaluation;
    int species_count, structures;
    const int *species_of;    /* [atoms]: its element, among those present */
    const OMT_SCALAR *totals; /* [structures, 2]: the charge, and the unpaired electrons */
    const double *constants;  /* kJ/mol, [atoms]: the part of the energy that never changes */
    const OMT_SCALAR *weights;
    const int *element_tiles; /* for kernels whose tiles have one element: see omt_place_tiles() */
    OMT_SCALAR *atom_values;
    OMT_SCALAR *edge_values; /* each atom's edge to itself, and then the list's edges */
    omt_cells cells;
    double *report; /* [atoms] or [1]: the model's named output */

    /* On a GPU alone: see sumOverBlocks. */
    unsigned *finished_blocks;
    double *block_energies;
    /* For wide products: their tiles of one element, and what each warp of a piece leaves. */
    const int *wide_tiles;
    int wide_tile_count;
    unsigned *finished_pieces;
    OMT_SCALAR *piece_sums;

    int offsets[OMT_MOST_OFFSETS]; /* of this launch: see backends/cuda/twins.h */

    /* See particulars.h. They come last, since a kernel takes only as many as its model has. */
    __attribute__((aligned(8))) unsigned char particulars[OMT_PARTICULAR_BYTES];
} omt_job;

#define OMT_PARTICULARS(type, job, offset) ((const type *)((job)->particulars + (offset)))

#endif
