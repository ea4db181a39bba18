/* Which products are wide, and their plans: see wide_products.cu. */
#include "engines/native/backends/cuda/occupancy.h"
#include "engines/native/backends/cuda/plan.h"

#include <math.h>

enum {
    LANES = OMT_LANES,
    GROUP = 4,          /* warps */
    WIDEST_CHUNK = 128, /* or half of that in float64 */
    TYPICAL_EDGES = 24, /* of an atom of a small molecule */
    MOST_PIECES = 8,
    MOST_STAGES = 4,
    REGISTERS = 256,
    STATIC_BYTES = 128,
    /* Time is counted in the numbers that a multiprocessor could read from the L2 cache. */
    JOINING_TIME = 30000,
};

/* How much slower the cache serves each multiprocessor when all of them read. */
static const double CROWDING = 1.6;

bool omt_multiplies_wide(const omt_setup *setup, size_t weights) {
    return setup->gpu && weights > OMT_WIDE_MATRIX;
}

bool omt_mixes_wide(const omt_setup *setup, size_t weights) {
    return setup->gpu && (!omt_is_thinly_spread(setup) || weights > OMT_WIDE_MATRIX);
}

/* `features` counts those of each degree. */
static int count_rows(const int *features) {
    int rows = 0;
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++)
        rows += features[degree] * (2 * degree + 1);
    return rows;
}

/* Its operands are flat. */
int omt_wide_inputs(const omt_step *step) {
    return step->in[0].width / count_rows(step->integers);
}

int omt_wide_outputs(const omt_step *step) {
    return step->out[0].width / count_rows(step->integers + OMT_MOST_DEGREES);
}

/* Of a typical system of its class of size. */
static int count_items(const omt_setup *setup, const omt_node *node) {
    const int crowd = omt_atoms_per_processor(setup);
    const int most = crowd * setup->gpu->processors;
    const int atoms = omt_fills_gpu(setup) ? 4 * most : most * (crowd == 1 ? 3 : 6) / 8 + 1;
    return atoms * (node->on_edges ? TYPICAL_EDGES : 1);
}

/* A run is as long as the registers and shared memory allow. Returns false if none fits. */
static bool choose_runs(const omt_setup *setup, int inputs, omt_kernel_plan *plan) {
    const size_t step_bytes = omt_dtype_size(setup->dtype) * OMT_STRIP * plan->chunk;
    const int room = (int)((setup->gpu->shared_bytes - STATIC_BYTES) / step_bytes);
    plan->strips = setup->dtype == OMT_FLOAT64 ? 2
                   : plan->chunk > 96          ? 4
                   : plan->chunk > 64          ? 6
                                               : 8;
    while (plan->strips > 2 && (inputs / OMT_STRIP % plan->strips != 0 || 3 * plan->strips > room))
        plan->strips -= 2;
    plan->ahead = room / plan->strips < MOST_STAGES ? room / plan->strips : MOST_STAGES;
    plan->shared_bytes = step_bytes * plan->strips * plan->ahead;
    return plan->ahead >= 2;
}

/* Cuts the longest sum into `pieces`, and returns about the time that the product then takes. */
static double cut_into_tasks(const omt_setup *setup, const omt_node *node, int pieces,
                             omt_kernel_plan *plan) {
    const omt_step *step = &node->step;
    const int run = plan->strips * OMT_STRIP;
    const int chunks = (omt_wide_outputs(step) - 1) / plan->chunk + 1;
    int runs[OMT_MOST_DEGREES];
    int longest = 1;
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++) {
        runs[degree] = step->integers[degree] * omt_wide_inputs(step) / run;
        longest = runs[degree] > longest ? runs[degree] : longest;
    }
    plan->piece = (longest - 1) / pieces + 1;
    plan->has_pieces = plan->piece < longest;
    plan->slices = 0;
    double all_runs = 0;
    for (int degree = 0; degree < OMT_MOST_DEGREES; degree++) {
        const int sums = step->integers[OMT_MOST_DEGREES + degree] * (2 * degree + 1) * chunks;
        plan->slices += sums * ((runs[degree] - 1) / plan->piece + 1);
        all_runs += sums * runs[degree];
    }

    /* Few atoms still have a tile for each element. */
    const double tiles =
        fmax(ceil((double)count_items(setup, node) / plan->tile), node->by_element ? 4 : 1);
    const double share = tiles * plan->slices / setup->gpu->processors;
    const double each_run = run * (plan->tile + plan->chunk);
    const double results = plan->tile * plan->chunk;
    const double mean = all_runs / plan->slices * each_run + results;
    const double busiest = plan->piece * each_run + results + (ceil(share) - 1) * mean;
    return fmax(busiest, CROWDING * share * mean) +
           (plan->has_pieces ? JOINING_TIME + pieces * results : 0);
}

/* A product is limited by the L2 cache, from which each task reads its items and its weights. Large
 * tasks read least, but must be enough to fill the GPU. A job has one size of tile for elements. */
omt_kernel_plan omt_plan_wide_product(const omt_setup *setup, const omt_node *node) {
    const int outputs = omt_wide_outputs(&node->step);
    const int most_warps = count_items(setup, node) > GROUP * OMT_STRIP ? 2 * GROUP : GROUP;
    const int most_pieces = node->on_edges || omt_fills_gpu(setup) ? 1 : MOST_PIECES;
    omt_kernel_plan best = {GROUP, .shared_bytes = setup->gpu->shared_bytes + 1};
    double least = INFINITY;
    for (int warps = most_warps; warps >= (node->by_element ? most_warps : GROUP); warps -= GROUP)
        for (int chunk = WIDEST_CHUNK * 4 / (int)omt_dtype_size(setup->dtype); chunk > 0;
             chunk -= LANES) {
            omt_kernel_plan plan = {warps, .tile = warps * OMT_STRIP, .chunk = chunk,
                                    .static_bytes = STATIC_BYTES};
            if (chunk > outputs || !choose_runs(setup, omt_wide_inputs(&node->step), &plan))
                continue;
            for (int pieces = 1; pieces <= most_pieces; pieces++) {
                const double time = cut_into_tasks(setup, node, pieces, &plan);
                best = time < least ? plan : best;
                least = fmin(time, least);
            }
        }
    best.resident = omt_resident_blocks(setup->gpu, best.warps * LANES, REGISTERS,
                                        best.shared_bytes + STATIC_BYTES);
    return best;
}
