#include "engines/native/backends/cuda/plan.h"

#include "engines/native/backends/cuda/occupancy.h"

enum {
    COLUMNS = OMT_COLUMNS,
    LONG_MATRIX = 300000,     /* numbers */
    MOST_SPLIT_INPUTS = 1536, /* a warp holds them all in registers */
    MOST_SUMMED = 256,        /* atoms of a structure, by each block */
    HALF_THE_WARPS = 8,       /* of a multiprocessor, in float32 */
    STATIC_BYTES = 1024,      /* of shared memory, for a tile's edges */
};

static int least(int a, int b) {
    return a < b ? a : b;
}

static bool has_element_tiles(const omt_kernel *kernel) {
    return kernel->by_element && kernel->kind == OMT_TILE_KERNEL;
}

/* On a multiprocessor at once. More would leave each too few registers to fetch ahead. */
static int count_warps(const omt_setup *setup) {
    return setup->dtype == OMT_FLOAT32 ? 16 : 8;
}

static size_t bytes_of(const omt_setup *setup, size_t numbers) {
    return numbers * omt_dtype_size(setup->dtype);
}

int omt_atoms_per_processor(const omt_setup *setup) {
    int count = COLUMNS;
    while (count > 1 && setup->atoms <= count / 2 * setup->gpu->processors)
        count /= 2;
    return count;
}

bool omt_fills_gpu(const omt_setup *setup) {
    return setup->atoms > COLUMNS * setup->gpu->processors;
}

bool omt_is_thinly_spread(const omt_setup *setup) {
    return omt_atoms_per_processor(setup) <= 2;
}

/* On a GPU that other forces fill, blocks that start early take the places of those that could
 * work, so only a chain that outlasts those forces still gains. */
static bool may_start_early(const omt_setup *setup, const omt_schedule *schedule) {
    static const int LONG_CHAIN[] = {[OMT_GPU_BUSY] = 20, [OMT_GPU_BUSY_FOR_LONG] = 50};
    return setup->gpu->starts_early && schedule->kernel_count >= LONG_CHAIN[setup->gpu->load];
}

/* Early blocks of a convolution of spherical tensors load the multiprocessors unevenly. */
bool omt_starts_early(const omt_setup *setup, const omt_schedule *schedule) {
    bool gains = may_start_early(setup, schedule);
    for (int kernel = 0; kernel < schedule->kernel_count; kernel++)
        gains &= !schedule->kernels[kernel].by_element || omt_atoms_per_processor(setup) == 1;
    return gains;
}

/* The first waits for the list, which all the others may then read at once. */
static bool starts_early(const omt_setup *setup, const omt_schedule *schedule, int index) {
    const omt_kernel_kind kind = schedule->kernels[index].kind;
    if (index == 0 || index >= schedule->kernel_count - schedule->outputs)
        return false;
    if (kind == OMT_SPREAD_KERNEL || (kind == OMT_TILE_KERNEL && omt_fills_gpu(setup)))
        return may_start_early(setup, schedule);
    return omt_starts_early(setup, schedule);
}

bool omt_multiplies_halves(const omt_setup *setup, bool on_edges, size_t inputs) {
    return setup->gpu && setup->dtype == OMT_FLOAT32 && inputs <= MOST_SPLIT_INPUTS &&
           (on_edges || omt_fills_gpu(setup));
}

bool omt_sums_in_chunks(const omt_setup *setup) {
    return setup->gpu && omt_atoms_per_processor(setup) == COLUMNS &&
           setup->atoms / setup->structures > MOST_SUMMED;
}

/* A small molecule's block of all the warps would have a multiprocessor to itself. Beside forces
 * that outlast the model, it does better to leave them half. */
static bool leaves_room(const omt_setup *setup) {
    return setup->gpu->load == OMT_GPU_BUSY_FOR_LONG && omt_atoms_per_processor(setup) == 1;
}

/* A tile of edges, or of atoms whose products are all in halves, is large: each tile fetches all
 * the weights, and the L2 cache's bandwidth is the limit. Once there are more tiles of edges
 * than multiprocessors, two share each, so that one multiplies while the other waits for memory. */
static void enlarge_tile(const omt_setup *setup, const omt_kernel *kernel, omt_kernel_plan *plan) {
    const bool is_small = omt_atoms_per_processor(setup) == 1;
    plan->channels = setup->dtype == OMT_FLOAT32 ? 4 : 2;
    plan->strips = 2;
    plan->ahead = kernel->on_edges && setup->dtype == OMT_FLOAT32 ? 4 : 6;
    if (!kernel->on_edges) {
        plan->tile = 3 * COLUMNS;
        return;
    }
    plan->tile = (is_small ? 2 : setup->dtype == OMT_FLOAT64 ? 4 : 5) * COLUMNS;
    const bool shares = 2 * setup->atoms > setup->gpu->processors || leaves_room(setup);
    const size_t bytes = bytes_of(setup, (size_t)plan->tile * plan->slot_step) + STATIC_BYTES;
    if (shares && setup->dtype == OMT_FLOAT32 &&
        omt_resident_blocks(setup->gpu, OMT_LANES, 1, bytes) > 1) {
        plan->warps = least(plan->warps, HALF_THE_WARPS);
        plan->strips = 3;
    }
}

static omt_kernel_plan plan_tiles(const omt_setup *setup, const omt_kernel *kernel,
                                  const omt_node *nodes) {
    int strips = 2;
    int products[2] = {0}; /* in float32 or float64, and in halves */
    for (const omt_node *node = nodes + kernel->first; node < nodes + kernel->end; node++) {
        strips = node->width / OMT_STRIP > strips ? node->width / OMT_STRIP : strips;
        if (node->step.kind == OMT_OP_dense)
            products[node->step.integers[OMT_IN_HALVES]]++;
    }
    omt_kernel_plan plan = {
        .warps = least(2 * strips, leaves_room(setup) ? HALF_THE_WARPS : count_warps(setup)),
        .tile = omt_atoms_per_processor(setup),
        .slot_step = kernel->scratch + OMT_SLOT_PADDING,
        .strips = 1,
        .channels = 1,
        .static_bytes = STATIC_BYTES};
    plan.ahead = plan.tile == 1 ? 8 : 4;
    if (kernel->on_edges || (products[1] > 0 && products[0] == 0))
        enlarge_tile(setup, kernel, &plan);
    while (plan.tile > 1 && bytes_of(setup, (size_t)plan.tile * plan.slot_step) + STATIC_BYTES >
                                setup->gpu->shared_bytes)
        plan.tile = plan.tile > COLUMNS ? plan.tile - COLUMNS : plan.tile / 2;
    plan.shared_bytes = bytes_of(setup, (size_t)plan.tile * plan.slot_step);
    return plan;
}

/* The longest layers of a small molecule take twice the atoms, so that their weights are fetched by
 * half as many blocks. */
static omt_kernel_plan plan_spread(const omt_setup *setup, const omt_step *dense) {
    const int steps = dense->in[0].width / OMT_STRIP;
    const int crowd = omt_atoms_per_processor(setup);
    const bool is_long = dense->in[0].width * dense->out[0].width > LONG_MATRIX;
    omt_kernel_plan plan = {.tile = crowd == 1 && !is_long ? COLUMNS
                                    : crowd < COLUMNS      ? 2 * COLUMNS
                                                           : 4 * COLUMNS,
                            .splits = crowd < COLUMNS ? 9 : 2,
                            .strips = crowd == 1 || setup->dtype == OMT_FLOAT64 ? 1 : 2,
                            .ahead = crowd == 1        ? 6
                                     : crowd < COLUMNS ? 2
                                                       : 1};
    while (steps % plan.splits != 0)
        plan.splits--;
    const int across = crowd < COLUMNS ? 1 : 4;
    plan.warps = across * plan.splits;
    plan.chunk = across * plan.strips * OMT_STRIP;
    plan.slices = (dense->out[0].width - 1) / plan.chunk + 1;
    plan.shared_bytes = bytes_of(setup, (size_t)plan.splits * plan.tile * (plan.chunk + 4));
    return plan;
}

/* A far term waits on memory, so it gains by many warps. Several sets of charges need the
 * registers. */
static int count_far_blocks(const omt_setup *setup, const omt_node *node) {
    const int blocks = node->step.kind == OMT_OP_coulomb && node->step.integers[0] > 1 ? 3 : 6;
    return setup->dtype == OMT_FLOAT32 ? blocks : blocks / 3;
}

static omt_kernel_plan plan_kernel(const omt_setup *setup, const omt_kernel *kernel,
                                   const omt_node *nodes) {
    const omt_node *node = &nodes[kernel->first];
    const int crowd = omt_atoms_per_processor(setup);
    const size_t row = bytes_of(setup, OMT_LANES);
    switch (kernel->kind) {
    case OMT_TILE_KERNEL:
        if (kernel->end == kernel->first + 1 &&
            omt_level_of(node) == OMT_TILE) /* a thread has a whole item */
            return (omt_kernel_plan){1, 1, OMT_LANES, .static_bytes = STATIC_BYTES};
        return plan_tiles(setup, kernel, nodes);
    case OMT_SPREAD_KERNEL:
        return node->step.kind == OMT_OP_wide_product ? omt_plan_wide_product(setup, node)
                                                      : plan_spread(setup, &node->step);
    case OMT_WALK_KERNEL:
        return omt_plan_walk(setup, node);
    case OMT_STRUCTURE_KERNEL:
        return (omt_kernel_plan){.warps = crowd == 1 ? 16 : 32,
                                 .tile = 1,
                                 .slices = (node->width - 1) / OMT_LANES + 1,
                                 .static_bytes = row * 3 * OMT_LANES};
    case OMT_FAR_KERNEL:
        return (omt_kernel_plan){.warps = least(crowd, OMT_FAR_WARPS),
                                 .tile = least(crowd, OMT_FAR_WARPS),
                                 .resident = count_far_blocks(setup, node),
                                 .static_bytes = row * 10 * OMT_FAR_WARPS};
    default:
        return omt_plan_operator(setup, node);
    }
}

/* Returns false if a smaller tile would do better. */
static bool plan_element_tiles(const omt_setup *setup, const omt_schedule *schedule, int tile,
                               omt_kernel_plan *plans) {
    bool is_good = true;
    for (int index = 0; index < schedule->kernel_count; index++)
        if (has_element_tiles(&schedule->kernels[index]))
            is_good &= omt_plan_element_tiles(setup, schedule, &schedule->kernels[index], tile,
                                              &plans[index]);
    return is_good;
}

omt_status omt_plan_kernels(const omt_setup *setup, const omt_schedule *schedule,
                            omt_kernel_plan *plans, omt_error *error) {
    int tile = omt_atoms_per_processor(setup);
    if (tile == COLUMNS && !omt_fills_gpu(setup)) /* or too few tiles would hide their latency */
        tile /= 2;
    while (!plan_element_tiles(setup, schedule, tile, plans) && tile > 1)
        tile /= 2;
    for (int index = 0; index < schedule->kernel_count; index++) {
        const omt_kernel *kernel = &schedule->kernels[index];
        omt_kernel_plan *plan = &plans[index];
        if (!has_element_tiles(kernel))
            *plan = plan_kernel(setup, kernel, schedule->nodes);
        const int fitting = omt_resident_blocks(setup->gpu, plan->warps * OMT_LANES,
                                                OMT_REGISTERS / OMT_LANES / count_warps(setup),
                                                plan->shared_bytes + plan->static_bytes);
        if (fitting == 0)
            return OMT_FAIL(
                error, OMT_INVALID,
                "One atom of this model does not fit this GPU's shared memory. Use single "
                "precision, or the CPU platform.");
        plan->resident = plan->resident > 0 ? plan->resident : fitting;
        plan->slices = plan->slices > 0 ? plan->slices : 1;
        plan->starts_early = starts_early(setup, schedule, index);
    }
    return OMT_OK;
}
