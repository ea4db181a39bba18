/* How a GPU's blocks and warps share each kernel of a schedule. The choices depend on the number of
 * atoms only through a few classes of size, so that one compilation serves many molecules. */
#ifndef OMT_NATIVE_CUDA_PLAN_H
#define OMT_NATIVE_CUDA_PLAN_H

#include "engines/native/schedule.h"

enum {
    OMT_COLUMNS = 8,       /* of a tensor core */
    OMT_SLOT_PADDING = 16, /* keeps neighbouring columns of a product in different banks */
    /* The shared memory in which a convolution of spherical tensors describes an edge. */
    OMT_FORWARD_EDGE_NUMBERS = 12,
    OMT_BACKWARD_EDGE_NUMBERS = 36,
};

typedef struct {
    int warps, resident; /* in a block, and blocks on a multiprocessor */
    int tile;            /* atoms or edges in a block */
    int slot_step;       /* numbers from one of those to the next, in shared memory */
    /* Groups of warps that share an atom's edges, a strip's inputs, or the products of a mixing. */
    int splits;
    /* That a warp takes at once: of a matrix's outputs, or of a wide product's inputs. Or slices of
     * the channels. */
    int strips;
    int channels; /* the most that a thread takes at once in a tile's CHANNEL steps */
    int chunk;    /* a spread kernel's outputs in a block */
    /* The steps of a product that are fetched ahead, the buffers of a wide product, or the edges
     * that are unrolled. */
    int ahead;
    int slices; /* the second dimension of the grid, or a wide product's tasks for each tile */
    int piece;  /* the most runs of a wide product's inputs that a task takes */
    bool has_pieces;
    size_t shared_bytes, static_bytes; /* the second is a bound */
    bool starts_early;                 /* before the kernel ahead has ended */
} omt_kernel_plan;

/* `plans` has one for each kernel. Those whose tiles have one element get the same size of tile. */
omt_status omt_plan_kernels(const omt_setup *setup, const omt_schedule *schedule,
                            omt_kernel_plan *plans, omt_error *error);

/* Whether all the schedule's kernels gain by starting early. */
bool omt_starts_early(const omt_setup *setup, const omt_schedule *schedule);

/* 1 while each atom can have a multiprocessor to itself, and then 2, 4 and 8. A small molecule is
 * spread thin, so that no part of the GPU waits on a long chain of work. */
int omt_atoms_per_processor(const omt_setup *setup);

/* Whether there are more than 8 atoms for each multiprocessor. */
bool omt_fills_gpu(const omt_setup *setup);

/* Whether a tile has so few atoms that several threads share one channel of a contraction. */
bool omt_is_thinly_spread(const omt_setup *setup);

/* Whether a plain dense layer takes half_products.cu, which needs large tiles to gain. */
bool omt_multiplies_halves(const omt_setup *setup, bool on_edges, size_t inputs);

/* Whether a structure's atoms are too many for every block to sum them. */
bool omt_sums_in_chunks(const omt_setup *setup);

/* ---- plan_operators.c: the operators that have schedules of their own */

/* For a WALK step, or a convolution of spherical tensors. */
omt_kernel_plan omt_plan_walk(const omt_setup *setup, const omt_node *node);
omt_kernel_plan omt_plan_ensemble(const omt_setup *setup, const omt_node *node);
omt_kernel_plan omt_plan_operator(const omt_setup *setup, const omt_node *node);

/* For a kernel whose tiles have one element. Returns false if a smaller tile would do better. */
bool omt_plan_element_tiles(const omt_setup *setup, const omt_schedule *schedule,
                            const omt_kernel *kernel, int tile, omt_kernel_plan *plan);

/* ---- plan_wide.c */

/* Whether a dense layer on the edges with so many weights is a wide product, and whether a mixing
 * of spherical tensors is. */
bool omt_multiplies_wide(const omt_setup *setup, size_t weights);
bool omt_mixes_wide(const omt_setup *setup, size_t weights);

/* The numbers in a row of a wide product's input, and of its result. */
int omt_wide_inputs(const omt_step *step);
int omt_wide_outputs(const omt_step *step);
omt_kernel_plan omt_plan_wide_product(const omt_setup *setup, const omt_node *node);

#endif
