/* Writes a schedule's kernels as CUDA source: each step as a constant, and each phase as a loop
 * over the operators' own text. */
#include "engines/native/backends/cuda/emit.h"

#include "core/text.h"
#include "engines/native/backends/cuda/source.h"

#include <limits.h>

/* NOLINTBEGIN(cert-err33-c): a failed write shows when the stream is closed. */

/* The files of kernel text, each after those that it needs. */
/* clang-format off */
#define OMT_TEXTS(X) \
    X(warps) X(rows) X(splines) X(interpolation) X(products) X(forces) X(particulars) X(step) \
    X(primitives) X(tile) X(pointwise) X(reductions) X(tensor_algebra) X(tensors) \
    X(tensor_convolution) X(shells) X(equilibration) X(radial_network) X(radial_tables) X(irreps) \
    X(gate) X(edge_features) X(readout) X(environment) X(ensemble) X(external) X(zbl) \
    X(pair_terms) X(far) X(partners) X(coulomb) X(d3) X(tiles) X(dense) X(half_products) \
    X(weight_ring) X(wide_runs) X(wide_products) X(walks) X(convolution) X(irrep_tiles) \
    X(environment_rows) X(ensemble_tiles)
/* clang-format on */
#define OMT_DECLARE_TEXT(name) extern const char omt_source_##name[];
OMT_TEXTS(OMT_DECLARE_TEXT)

typedef struct {
    FILE *source;
    const omt_node *nodes;
    const omt_kernel *kernel;
    const omt_kernel_plan *plan;
    int threads;
    int last_energy; /* the node after which the atoms' energies are summed */
} emitter;

static const omt_operator_traits *traits_of(const omt_node *node) {
    return &omt_operators[node->step.kind];
}

/* The lowest integers stand for the job's offsets. */
static void write_integer(FILE *source, int value) {
    if (value < INT_MIN + OMT_MOST_OFFSETS)
        fprintf(source, "job.offsets[%d] & OMT_OFFSET_BITS, ", value - INT_MIN);
    else
        fprintf(source, "%d, ", value);
}

static void write_integers(FILE *source, const int *values, int count) {
    fputc('{', source);
    for (int i = 0; i < count; i++)
        write_integer(source, values[i]);
    fputs("}, ", source);
}

static void write_operands(FILE *source, const omt_operand *operands, int count) {
    fputc('{', source);
    for (const omt_operand *x = operands; x < operands + count; x++)
        write_integers(
            source, (int[]){x->rows, x->width, x->scratch, x->stored, x->stride, x->on_edges}, 6);
    fputs("}, ", source);
}

static void write_step(const emitter *e, const omt_twin *twin, int index) {
    FILE *source = e->source;
    omt_step step = e->nodes[index].step;
    const omt_step *s = &step;
    for (int i = 0; i < twin->count; i++)
        if (e->kernel->first + twin->places[i] / OMT_STEP_OFFSETS == index)
            *omt_offset_at(&step, twin->places[i]) = INT_MIN + i;
    fprintf(source, "%s omt_step s%d = {%d, ", twin->count > 0 ? "const" : "constexpr", index,
            s->kind);
    write_integers(source, s->weights, sizeof s->weights / sizeof *s->weights);
    write_integers(source, s->integers, sizeof s->integers / sizeof *s->integers);
    fputc('{', source);
    for (size_t i = 0; i < sizeof s->reals / sizeof *s->reals; i++) {
        omt_write_double(source, s->reals[i]);
        fputs(", ", source);
    }
    fputs("}, {", source);
    write_integers(source, s->grid.intervals, OMT_SEGMENTS);
    fputs("}, ", source);
    write_integer(source, s->particulars);
    fprintf(source, "%d, %d, %d, ", s->has_energies, s->has_far_terms, s->written_shares);
    write_operands(source, s->in, OMT_INPUTS);
    write_operands(source, s->out, OMT_OUTPUTS);
    fputs("};\n", source);
}

/* Whether an input of a CHANNEL operator is handed to it in registers. */
static bool is_column(const omt_node *node, int input) {
    return node->in[input] && !((traits_of(node)->wide | traits_of(node)->foreign) >> input & 1);
}

/* Whether a node from `first` on has made or loaded input `input` of node `n`. */
static bool is_in_registers(const omt_node *nodes, int first, int n, int input) {
    const omt_value x = nodes[n].in[input];
    for (int earlier = first; earlier <= n; earlier++) {
        for (int i = 0; i < (earlier < n ? OMT_INPUTS : input); i++)
            if (nodes[earlier].in[i] == x && is_column(&nodes[earlier], i))
                return true;
        if (nodes[earlier].out[0] == x || nodes[earlier].out[1] == x)
            return true;
    }
    return false;
}

/* The body of a loop over `slot` and `channel`, for `count` channels at once. All its loads come
 * first, so that they overlap. */
static void write_channel_steps(const emitter *e, int first, int end, int count) {
    FILE *source = e->source;
    for (int n = first; n < end; n++)
        for (int i = 0; i < OMT_INPUTS; i++)
            if (is_column(&e->nodes[n], i) && !is_in_registers(e->nodes, first, n, i))
                fprintf(
                    source, "scalar v%d[%d][%d]; loadColumns(t, s%d.in[%d], slot, channel, v%d);\n",
                    e->nodes[n].in[i], count, e->nodes[n].step.in[i].rows, n, i, e->nodes[n].in[i]);
    for (int n = first; n < end; n++) {
        const omt_node *node = &e->nodes[n];
        const bool is_given = traits_of(node)->level == OMT_DENSE; /* its sums are there already */
        for (int i = 0; i < OMT_OUTPUTS && node->out[i] && !is_given; i++)
            fprintf(source, "scalar v%d[%d][%d]; ", node->out[i], count, node->step.out[i].rows);
        if (!is_given) {
            fprintf(source, "OMT_UNROLLED(i, %d) { const column all[] = {", count);
            for (int i = 0; i < OMT_INPUTS + OMT_OUTPUTS; i++) {
                const omt_value x = i >= OMT_INPUTS      ? node->out[i - OMT_INPUTS]
                                    : is_column(node, i) ? node->in[i]
                                                         : 0;
                if (x)
                    fprintf(source, "{v%d[i], 1}, ", x);
                else
                    fputs("{}, ", source);
            }
            fprintf(source,
                    "}; %s(&t, &s%d, slot, channel + channelOffset(i), all, all + OMT_INPUTS); }\n",
                    traits_of(node)->name, n);
        }
        for (int i = 0; i < OMT_OUTPUTS && node->out[i]; i++)
            fprintf(source, "storeColumns(t, s%d.out[%d], slot, channel, v%d);\n", n, i,
                    node->out[i]);
    }
}

static void write_dense(const emitter *e, int n) {
    const omt_step *s = &e->nodes[n].step;
    const omt_kernel_plan *plan = e->plan;
    const int parts = s->integers[0];
    const int inputs = s->in[0].width * (parts == 1 ? s->in[0].rows : 1);
    const int outputs = s->out[0].width * (parts == 1 ? s->out[0].rows : 1);
    if (s->integers[OMT_IN_HALVES]) {
        fprintf(e->source, "multiplyHalves<%d, %d, %d, %d, %d, %d>(t, s%d);\n", plan->tile,
                plan->warps, plan->strips, plan->ahead, inputs, outputs, n);
        return;
    }
    if (plan->tile == 1)
        fprintf(e->source, "multiplyAtom<%d, %d, ", plan->warps, plan->ahead);
    else
        fprintf(e->source, "multiplyTile<%d, %d, %d, ", plan->tile, plan->warps, plan->ahead);
    fprintf(e->source, "%d, %d, %d>(t, s%d);\n", parts, inputs, outputs, n);
}

/* The barrier after node `n`, unless it comes anyway, and the storing of what it left in scratch.
 */
static void end_phase(const emitter *e, int n) {
    const omt_node *node = &e->nodes[n];
    bool has_barrier = n + 1 < e->kernel->end && traits_of(node + 1)->level != OMT_DENSE;
    fputs(has_barrier ? "__syncthreads();\n" : "", e->source);
    for (int i = 0; i < OMT_OUTPUTS && node->out[i]; i++) {
        const omt_operand *x = &node->step.out[i];
        if (traits_of(node)->level != OMT_CHANNEL && x->stored != OMT_NOWHERE &&
            x->scratch != OMT_NOWHERE) {
            fprintf(e->source, "%sstoreTile(t, s%d.out[%d], %d);\n",
                    has_barrier ? "" : "__syncthreads();\n", n, i, e->threads);
            has_barrier = true;
        }
    }
    if (n == e->last_energy)
        fprintf(e->source, "%ssumTileEnergies(t);\n", has_barrier ? "" : "__syncthreads();\n");
}

static bool is_made_in_kernel(const emitter *e, omt_value x) {
    for (int n = e->kernel->first; n < e->kernel->end; n++)
        if (e->nodes[n].out[0] == x || e->nodes[n].out[1] == x)
            return true;
    return false;
}

/* What a large system stored long before has left the cache. */
static bool is_prefetched(const emitter *e, const omt_node *node, int input) {
    const bool is_large = traits_of(node)->level == OMT_OWN_TILE
                              ? e->plan->tile > 1 && input == 0
                              : e->plan->tile > OMT_LARGEST_TILE && is_column(node, input);
    return is_large && !is_made_in_kernel(e, node->in[input]);
}

/* A mixing of the channels waits for the kernel ahead itself, once its weights are on their way. */
static void open_tile_kernel(const emitter *e) {
    const omt_node *opening = &e->nodes[e->kernel->first];
    for (int n = e->kernel->first; n < e->kernel->end; n++)
        for (int i = 0; i < OMT_INPUTS; i++)
            if (is_prefetched(e, &e->nodes[n], i))
                fprintf(e->source, "prefetchTile(t, s%d.in[%d], %d);\n", n, i, e->threads);
    if (opening->step.kind == OMT_OP_mix_irreps)
        return;
    /* Threads with no part in the first phase reach a barrier before they need to wait. */
    if (e->plan->channels == 1 && !e->kernel->on_edges && traits_of(opening)->level == OMT_CHANNEL)
        fprintf(e->source, "if (threadIdx.x < %d) ", e->plan->tile * opening->width);
    fputs("awaitEarlierKernels();\n", e->source);
    fputs(e->kernel->on_edges ? "if (t.count <= 0) return;\n" : "", e->source);
}

/* A thread takes several channels at once if that leaves none idle, and all their loads are
 * packets. */
static void write_channel_phase(const emitter *e, int first, int end) {
    const int width = e->nodes[first].width;
    int count = e->plan->channels;
    while (count > 1 && e->plan->tile * width < count * e->threads)
        count /= 2;
    for (int n = first; n < end; n++)
        count = traits_of(&e->nodes[n])->wide || traits_of(&e->nodes[n])->foreign ? 1 : count;
    const int unrolled = count == 1 && e->kernel->on_edges  ? 4
                         : e->plan->tile > OMT_LARGEST_TILE ? 2
                                                            : 1;
    fprintf(e->source, "#pragma unroll %d\nOMT_EACH_CHANNEL(t, %d, %d) {\nchannel *= %d;\n",
            unrolled, width / count, e->threads, count);
    write_channel_steps(e, first, end, count);
    fputs("}\n", e->source);
}

static void write_phase(const emitter *e, int first, int end) {
    const omt_node *node = &e->nodes[first];
    const char *name = traits_of(node)->name;
    switch (traits_of(node)->level) {
    case OMT_DENSE:
        write_dense(e, first);
        break;
    case OMT_ITEM:
        fprintf(e->source, "OMT_EACH_SLOT(t, %d) %s(&t, &s%d, slot);\n", e->threads, name, first);
        break;
    case OMT_TILE:
        fprintf(e->source, "%s(&t, &s%d);\n", name, first);
        break;
    case OMT_OWN_TILE:
        fprintf(e->source, "%s<Operator%d>(t, s%d);\n", name, first, first);
        break;
    default:
        write_channel_phase(e, first, end);
    }
}

static void write_tile_kernel(const emitter *e) {
    open_tile_kernel(e);
    for (int first = e->kernel->first, end = 0; first < e->kernel->end; first = end) {
        for (end = first; end < e->kernel->end && e->nodes[end].phase == e->nodes[first].phase;)
            end++;
        write_phase(e, first, end);
        end_phase(e, end - 1);
    }
}

static void write_spread_kernel(const emitter *e) {
    const omt_kernel_plan *plan = e->plan;
    const int first = e->kernel->first;
    const omt_step *s = &e->nodes[first].step;
    fprintf(e->source,
            "typedef Spread<%d, %d, %d> Layer;\nLayer::multiply<%d, %d, %d, %d>(t, s%d);\n",
            plan->tile, plan->chunk, plan->splits, plan->strips, plan->ahead, s->in[0].width,
            s->out[0].width, first);
    fprintf(e->source,
            "#pragma unroll 4\nOMT_EACH_CHANNEL(t, %d, %d) {\nconst int within = channel;\n"
            "channel += blockIdx.y * %d;\nif (channel >= %d) continue;\n",
            plan->chunk, e->threads, plan->chunk, s->out[0].width);
    fprintf(e->source, "scalar v%d[1][1] = {Layer::sumOf(slot, within)};\n",
            e->nodes[first].out[0]);
    write_channel_steps(e, first, e->kernel->end, 1);
    fputs("}\n", e->source);
}

static void write_wide_kernel(const emitter *e) {
    const int first = e->kernel->first;
    fprintf(e->source,
            "WideProduct<Operator%d>::multiply(job, s%d, "
            "[&](const tile &t, int channel, auto &v%d) {\nconst int slot = 0;\n",
            first, first, e->nodes[first].out[0]);
    write_channel_steps(e, first, e->kernel->end, e->plan->chunk / 4);
    fputs("});\n", e->source);
}

static void write_body(const emitter *e) {
    FILE *source = e->source;
    const omt_kernel_plan *plan = e->plan;
    const int first = e->kernel->first;
    const char *name = traits_of(&e->nodes[first])->name;
    if (e->kernel->kind == OMT_WALK_KERNEL) {
        fprintf(source,
                "walkEdges<%d, %d, %d, %d>(job, s%d, [&](auto... rest) { %s(&job, &s%d, rest...); "
                "});\n",
                plan->warps, plan->splits, plan->strips, plan->ahead, first, name, first);
        return;
    }
    if (e->kernel->kind == OMT_OPERATOR_KERNEL) {
        fprintf(source, "%s<Operator%d>(job, s%d);\n", name, first, first);
        return;
    }
    if (e->kernel->kind == OMT_STRUCTURE_KERNEL) {
        fprintf(source,
                "%s(&job, &s%d, blockIdx.x %% job.structures, blockIdx.y * LANES + laneIndex());\n",
                name, first);
        return;
    }
    if (e->nodes[first].step.kind == OMT_OP_wide_product) {
        write_wide_kernel(e);
        return;
    }
    fprintf(source, "const tile t = tileOf%s<%d>(job, %d);\n",
            e->kernel->on_edges     ? "Edges"
            : e->kernel->by_element ? "Element"
                                    : "Atoms",
            plan->tile, plan->slot_step);
    if (e->kernel->kind == OMT_TILE_KERNEL) {
        write_tile_kernel(e);
    } else if (e->kernel->kind == OMT_SPREAD_KERNEL) {
        write_spread_kernel(e);
    } else {
        fputs("awaitEarlierKernels();\n", source);
        for (int n = first; n < e->kernel->end; n++)
            fprintf(source, "if (warpIndex() < t.count) %s(&t, &s%d, warpIndex());\n",
                    traits_of(&e->nodes[n])->name, n);
        if (e->last_energy >= first && e->last_energy < e->kernel->end)
            fputs("__syncthreads();\nsumTileEnergies(t);\n", source);
    }
}

void omt_name_kernel(const omt_schedule *schedule, int kernel, char *name, size_t size) {
    omt_append(name, size, "kernel%d_%s", kernel,
               traits_of(&schedule->nodes[schedule->kernels[kernel].first])->name);
}

/* What the files of kernel text expect to find defined. */
static void write_preamble(const omt_setup *setup, const omt_schedule *schedule, FILE *source) {
    const bool single = setup->dtype == OMT_FLOAT32;
    int widest = 1;
    for (const omt_node *node = schedule->nodes; node < schedule->nodes + schedule->node_count;
         node++)
        if (node->step.kind == OMT_OP_radial_features && node->step.integers[OMT_SPAN] > widest)
            widest = node->step.integers[OMT_SPAN];
    const omt_constant constants[] = {
        {"OMT_PARTICULAR_BYTES", schedule->particular_bytes > 0 ? schedule->particular_bytes : 1},
        {"OMT_WIDEST_RADIAL", widest},
        {"FORWARD_EDGE_NUMBERS", OMT_FORWARD_EDGE_NUMBERS},
        {"BACKWARD_EDGE_NUMBERS", OMT_BACKWARD_EDGE_NUMBERS}};
    fprintf(source, "typedef %s scalar;\n#define OMT_SINGLE_PRECISION %d\n",
            single ? "float" : "double", single);
    omt_write_constants(source, constants, sizeof constants / sizeof *constants);
}

void omt_emit_kernels(const omt_setup *setup, const omt_schedule *schedule,
                      const omt_kernel_plan *plans, const omt_twin *twins, FILE *source) {
    write_preamble(setup, schedule, source);
#define OMT_WRITE_TEXT(name) fputs(omt_source_##name, source);
    OMT_TEXTS(OMT_WRITE_TEXT)
    for (int index = 0; index < schedule->kernel_count; index++) {
        if (twins[index].first != index)
            continue;
        const emitter e = {source,
                           schedule->nodes,
                           &schedule->kernels[index],
                           &plans[index],
                           plans[index].warps * OMT_LANES,
                           schedule->last_energy};
        char name[64] = "";
        omt_name_kernel(schedule, index, name, sizeof name);
        for (int n = e.kernel->first; n < e.kernel->end; n++)
            omt_emit_operator(setup, e.kernel, e.plan, e.nodes, n, source);
        fprintf(source, "\nOMT_KERNEL(%d, %d) %s(OMT_ARGUMENT omt_job job) {\n", e.threads,
                e.plan->resident, name);
        for (int n = e.kernel->first; n < e.kernel->end; n++)
            write_step(&e, &twins[index], n);
        write_body(&e);
        fputs("}\n", source);
    }
}

/* NOLINTEND(cert-err33-c) */
