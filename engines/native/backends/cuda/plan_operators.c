/* The plans of walks, and of the operators that have schedules of their own. */
#include "engines/native/backends/cuda/occupancy.h"
#include "engines/native/backends/cuda/plan.h"

enum {
    LANES = OMT_LANES,
    MOST_WARPS = 16,   /* in a block, or of an ensemble on a multiprocessor */
    MOST_SPLITS = 8,   /* warps that share an atom's edges */
    EDGE_NUMBERS = 20, /* the size of an `edge` in operators/tile.h */
    WALK_ROWS = 12,    /* the most that a lane keeps in registers, of all its slices */
    ENSEMBLE_REGISTERS = 128,
    ENSEMBLE_STATIC_BYTES = 1024,
    ENVIRONMENT_STATIC_NUMBERS = 18, /* for each thread, beside a triplet's factors */
};

static int least(int a, int b) {
    return a < b ? a : b;
}

static int greatest(int a, int b) {
    return a > b ? a : b;
}

static size_t bytes_of(const omt_setup *setup, size_t numbers) {
    return numbers * omt_dtype_size(setup->dtype);
}

/* A small molecule's atoms each have several warps, while the GPU has room for them. */
static int count_splits(const omt_setup *setup, int slices) {
    int splits = omt_fills_gpu(setup) ? 1 : MOST_SPLITS;
    while (splits > 1 && (long)setup->atoms * slices * splits > 32L * setup->gpu->processors)
        splits /= 2;
    return splits;
}

/* Each warp takes up to `most` slices of the channels. */
static void divide_channels(const omt_node *node, int most, omt_kernel_plan *plan) {
    plan->strips = greatest(most, 1);
    while (node->width / LANES % plan->strips != 0)
        plan->strips--;
    plan->slices = node->width / LANES / plan->strips;
}

static omt_kernel_plan plan_plain_walk(const omt_setup *setup, const omt_node *node) {
    const omt_step *step = &node->step;
    const int rows = greatest(step->in[0].rows, step->out[0].rows);
    omt_kernel_plan plan = {0};
    divide_channels(node, rows == 0 || step->in[1].rows > 1 ? 1 : WALK_ROWS / rows, &plan);
    plan.splits = count_splits(setup, plan.slices);
    plan.warps = greatest(plan.splits, 4);
    plan.tile = plan.warps / plan.splits;
    plan.ahead = plan.splits > 1 || plan.strips > 1 ? 2 : 4;
    plan.shared_bytes = bytes_of(setup, (size_t)plan.warps * LANES * EDGE_NUMBERS);
    return plan;
}

/* In a box a warp takes as many slices as keep its sums in registers, and its splines in the cache.
 */
static omt_kernel_plan plan_convolution(const omt_setup *setup, const omt_node *node) {
    const omt_step *step = &node->step;
    const bool backward = step->integers[0] != OMT_NO_GRADIENT;
    const int messages = backward ? step->in[2].rows : step->out[0].rows;
    const int senders = greatest(step->in[0].rows, 1);
    const int words = (int)omt_dtype_size(setup->dtype) / 4;
    const int each = (messages + 2 * senders) * words;
    const int edge = backward ? OMT_BACKWARD_EDGE_NUMBERS : OMT_FORWARD_EDGE_NUMBERS;
    const int sums = backward ? 0 : messages; /* that warps which share a row exchange */
    omt_kernel_plan plan = {.splits = count_splits(setup, node->width / LANES)};
    divide_channels(node, plan.splits == 1 ? 72 / each : 1, &plan);
    /* Short pieces of work even out the multiprocessors' loads. Sharing a row costs the backward
     * pass only a second reading of its messages. */
    if (plan.splits == 1 && !omt_fills_gpu(setup))
        plan.splits = backward || senders > 1 ? 2 : 4;
    else if (plan.splits == 1 && backward && senders == 1)
        plan.splits = 2;
    const size_t each_warp = bytes_of(setup, (size_t)(edge + sums * plan.strips) * LANES);
    while (plan.splits > 1 && each_warp * plan.splits > setup->gpu->shared_bytes)
        plan.splits /= 2;
    /* Neighbouring atoms read the same tables, if each pair of elements has its own. */
    plan.warps = plan.splits > 1 || senders == 1 ? plan.splits
                 : step->integers[OMT_BY_PAIR]   ? 4
                                                 : 2;
    plan.tile = plan.warps / plan.splits;
    plan.shared_bytes =
        plan.warps * (plan.splits > 1 ? each_warp : bytes_of(setup, (size_t)edge * LANES));
    const int registers =
        plan.strips * each + ((backward ? 64 : 44) + 3 * step->integers[OMT_PATHS]) * words;
    plan.resident =
        omt_resident_blocks(setup->gpu, plan.warps * LANES, registers, plan.shared_bytes);
    return plan;
}

omt_kernel_plan omt_plan_walk(const omt_setup *setup, const omt_node *node) {
    return omt_level_of(node) == OMT_WALK ? plan_plain_walk(setup, node)
                                          : plan_convolution(setup, node);
}

/* A small molecule has many warps on each tile, to shorten the wait for weights. */
omt_kernel_plan omt_plan_ensemble(const omt_setup *setup, const omt_node *node) {
    const omt_gpu *gpu = setup->gpu;
    const long networks = (long)setup->atoms * node->step.integers[OMT_MEMBERS];
    /* Two neighbouring atoms' rows begin half the banks apart. */
    omt_kernel_plan plan = {.tile = OMT_LARGEST_TILE,
                            .slot_step = node->step.integers[OMT_HIDDEN_ROW] | OMT_STRIP,
                            .slices = node->tasks[1],
                            .static_bytes = ENSEMBLE_STATIC_BYTES};
    const size_t row = bytes_of(setup, (size_t)plan.slot_step);
    while (plan.tile > OMT_COLUMNS && networks <= (long)plan.tile / 2 * gpu->processors)
        plan.tile /= 2;
    while (plan.tile > 1 && plan.tile * row + plan.static_bytes > gpu->shared_bytes)
        plan.tile /= 2;
    plan.shared_bytes = plan.tile * row;
    const bool two_fit = omt_resident_blocks(gpu, MOST_WARPS / 2 * LANES, ENSEMBLE_REGISTERS,
                                             plan.shared_bytes + plan.static_bytes) >= 2;
    plan.resident = two_fit && networks > (long)plan.tile * gpu->processors ? 2 : 1;
    plan.warps = MOST_WARPS / plan.resident;
    return plan;
}

/* Going forward each warp has a vector of its own. Going backward there is one, with at most a gap
 * for each term. `resident` only caps the registers, to what the published models need. */
static omt_kernel_plan plan_environment(const omt_setup *setup, const omt_node *node) {
    const omt_environment *environment = node->details;
    const bool backward = node->step.integers[0] != OMT_NO_GRADIENT;
    const int factors = node->step.integers[OMT_ANGULAR_SHIFTS] + node->step.integers[OMT_SECTIONS];
    const int warps = OMT_ROW_THREADS / LANES;
    return (omt_kernel_plan){
        .warps = warps,
        .resident = backward && setup->dtype == OMT_FLOAT32 && factors <= 12 ? 5 : 1,
        .tile = 1,
        .shared_bytes = bytes_of(setup, (size_t)(backward ? 2 : warps) * environment->length),
        .static_bytes =
            bytes_of(setup, (size_t)OMT_ROW_THREADS * (ENVIRONMENT_STATIC_NUMBERS + factors))};
}

omt_kernel_plan omt_plan_operator(const omt_setup *setup, const omt_node *node) {
    switch (node->step.kind) {
    case OMT_OP_describe_environment:
    case OMT_OP_environment_gradient:
        return plan_environment(setup, node);
    case OMT_OP_apply_ensemble:
        return omt_plan_ensemble(setup, node);
    case OMT_OP_report_spread:
        return (omt_kernel_plan){MOST_WARPS / 2, 1, 1,
                                 .static_bytes = OMT_MOST_MEMBERS * sizeof(double)};
    default:
        return plan_convolution(setup, node);
    }
}

/* A smaller tile does better if shared memory holds no more than half of the blocks that the
 * registers would, since it then keeps more warps at work. */
bool omt_plan_element_tiles(const omt_setup *setup, const omt_schedule *schedule,
                            const omt_kernel *kernel, int tile, omt_kernel_plan *plan) {
    const bool is_full = setup->dtype == OMT_FLOAT32 && tile > 2;
    int width = LANES;
    bool mixes = false;
    for (const omt_node *node = schedule->nodes + kernel->first;
         node < schedule->nodes + kernel->end; node++) {
        width = omt_level_of(node) == OMT_OWN_TILE ? greatest(width, node->width) : width;
        mixes |= node->step.kind == OMT_OP_mix_irreps;
    }
    *plan = (omt_kernel_plan){.tile = tile,
                              .channels = 1,
                              .slot_step = kernel->scratch + OMT_SLOT_PADDING,
                              .strips = mixes && is_full && width >= 4 * LANES ? 2 : 1};
    int sharers = width / OMT_STRIP / plan->strips; /* the warps that share one matrix */
    while (sharers > (mixes || tile <= 2 ? MOST_WARPS : MOST_WARPS / 2))
        sharers = (sharers + 1) / 2;
    plan->splits = tile > 2 ? 1 : least(MOST_WARPS / sharers, 4);
    plan->warps = sharers * plan->splits;
    /* The loads that a thread has in flight, or with no mixing the steps of a dense layer. */
    plan->ahead = !mixes ? 4 : tile <= 2 ? 18 : plan->strips > 1 ? 14 : 10;
    plan->shared_bytes = bytes_of(setup, (size_t)tile * plan->slot_step);

    const int threads = plan->warps * LANES;
    const int registers = plan->strips > 1 ? 168 : 112;
    const int wanted = is_full ? omt_resident_blocks(setup->gpu, threads, registers, 0) : 1;
    plan->resident =
        least(wanted, omt_resident_blocks(setup->gpu, threads, registers, plan->shared_bytes));
    return 2 * plan->resident > wanted;
}
