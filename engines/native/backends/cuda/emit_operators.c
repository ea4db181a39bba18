/* Writes what the operators with schedules of their own are compiled for: their sizes, and their
 * couplings and polynomials term by term. */
#include "engines/native/backends/cuda/emit.h"
#include "engines/native/backends/cuda/source.h"

#include <math.h>

#define OMT_WRITE_CONSTANTS(source, ...)                                                           \
    omt_write_constants(source, (omt_constant[]){__VA_ARGS__},                                     \
                        sizeof(omt_constant[]){__VA_ARGS__} / sizeof(omt_constant))

/* NOLINTBEGIN(cert-err33-c): a failed write shows when the stream is closed. */

/* The size of a coefficient times `factor`. Equal products are computed once by the compiler. */
static void write_scaled(FILE *source, double coefficient, const char *factor, int index) {
    fputs(coefficient < 0 ? "-= (" : "+= (", source);
    omt_write_number(source, fabs(coefficient));
    fprintf(source, " * %s[%d])", factor, index);
}

/* `x` is the radial function times one of the sender's features. `first` is the path's first
 * row among the messages. */
static void write_coupling(FILE *source, const omt_path *path, int index, int first, int harmonics,
                           bool backward) {
    const omt_polynomial *coupling = &path->coupling;
    for (int m = 0; m <= 2 * path->sender_degree; m++) {
        const int sender = path->sender_degree * path->sender_degree + m;
        fprintf(source, "{ const scalar x[] = {radial[%d] * sender[%d]};\n", index, sender);
        fputs(backward ? "scalar gradX = -0.0;\n" : "", source);
        for (const omt_term *term = coupling->terms; term < coupling->terms + coupling->count;
             term++) {
            const int message = first + term->output;
            if (term->factors[0] != harmonics + m)
                continue;
            if (backward)
                fputs("gradX ", source);
            else
                fprintf(source, "messages[%d] ", message);
            write_scaled(source, term->coefficient, "harmonics", term->factors[1]);
            if (!backward) {
                fputs(" * x[0];\n", source);
                continue;
            }
            fprintf(source, " * gradMessage[%d]; gradHarmonic[%d] ", message, term->factors[1]);
            write_scaled(source, term->coefficient, "x", 0);
            fprintf(source, " * gradMessage[%d];\n", message);
        }
        if (backward)
            fprintf(source,
                    "gradRadial += gradX * sender[%d]; gradSender[%d] += gradX * radial[%d];\n",
                    sender, sender, index);
        fputs("}\n", source);
    }
}

static void write_couplings(FILE *source, const omt_tensor_product *product, bool backward) {
    fputs(backward ? "OMT_INLINE void uncouple(const scalar *radial, const scalar *slopes, "
                     "const scalar *sender, const scalar *harmonics, const scalar *gradMessage, "
                     "scalar *gradSender, scalar *gradHarmonic, scalar &gradDistance) {\n"
                   : "OMT_INLINE void couple(const scalar *radial, const scalar *sender, "
                     "const scalar *harmonics, scalar *messages) {\n",
          source);
    for (int index = 0, first = 0; index < product->path_count; index++) {
        const omt_path *path = &product->paths[index];
        fputs(backward ? "{ scalar gradRadial = -0.0;\n" : "", source);
        write_coupling(source, path, index, first, product->harmonics.outputs, backward);
        if (backward)
            fprintf(source, "gradDistance += gradRadial * slopes[%d]; }\n", index);
        first += 2 * path->degree + 1;
    }
    fputs("}\n", source);
}

static void write_convolution(FILE *source, const omt_node *node, const omt_kernel_plan *plan) {
    const omt_convolution *convolution = node->details;
    const omt_step *s = &node->step;
    const bool backward = s->integers[0] != OMT_NO_GRADIENT;
    OMT_WRITE_CONSTANTS(source, {"BACKWARD", backward}, {"TABULATED", s->in[1].rows == 0},
                        {"HARMONICS", convolution->product.harmonics.outputs},
                        {"PATHS", s->integers[OMT_PATHS]},
                        {"SENDERS", s->in[0].rows ? s->in[0].rows : 1},
                        {"MESSAGES", backward ? s->in[2].rows : s->out[0].rows},
                        {"SLICES", plan->strips}, {"SPLITS", plan->splits});
    omt_write_polynomial(source, &convolution->product.harmonics, "harmonic");
    if (backward)
        omt_write_polynomial(source, &convolution->harmonics_gradient, "harmonicGradient");
    write_couplings(source, &convolution->product, backward);
}

static void write_mixing(FILE *source, const omt_step *s, const omt_kernel_plan *plan,
                         bool is_first) {
    int degrees = 0;
    while (degrees < OMT_MOST_DEGREES && s->integers[degrees] > 0)
        degrees++;
    OMT_WRITE_CONSTANTS(source, {"DEGREES", degrees}, {"STRIPS", plan->strips},
                        {"SPLITS", plan->splits}, {"LOADS", plan->ahead}, {"AWAITS", is_first});
}

static void write_wide_product(FILE *source, const omt_node *node, const omt_kernel_plan *plan) {
    const omt_step *s = &node->step;
    OMT_WRITE_CONSTANTS(source, {"INPUTS", omt_wide_inputs(s)}, {"OUTPUTS", omt_wide_outputs(s)},
                        {"CHUNK", plan->chunk}, {"STEPS", plan->strips}, {"STAGES", plan->ahead},
                        {"PIECE", plan->piece}, {"HAS_PIECES", plan->has_pieces},
                        {"SLICES", plan->slices}, {"BY_ELEMENT", node->by_element});
}

static void write_contraction(const omt_setup *setup, FILE *source, const omt_node *node,
                              const omt_kernel_plan *plan) {
    const omt_contraction *contraction = node->details;
    const omt_polynomial *polynomial =
        node->step.kind == OMT_OP_contract ? &contraction->polynomial : &contraction->gradient;
    const int idle = plan->warps * OMT_LANES / (plan->tile * node->width);
    const int parts = omt_is_thinly_spread(setup) && idle > 1 ? idle : 1;
    OMT_WRITE_CONSTANTS(source, {"INPUTS", node->step.in[0].rows},
                        {"WEIGHTS", node->step.integers[0]},
                        {"OUTPUTS", contraction->polynomial.outputs},
                        {"PARTS", parts < polynomial->outputs ? parts : polynomial->outputs});
    omt_write_polynomial(source, polynomial, "polynomial");
}

static void write_centers(FILE *source, const omt_environment *environment, int n) {
    fprintf(source, "static __device__ const scalar centers%d[] = {", n);
    for (int i = 0; i < environment->center_count; i++) {
        omt_write_number(source, environment->centers[i]);
        fputs(", ", source);
    }
    fputs("};\n", source);
}

void omt_emit_operator(const omt_setup *setup, const omt_kernel *kernel,
                       const omt_kernel_plan *plan, const omt_node *nodes, int n, FILE *source) {
    const omt_node *node = &nodes[n];
    const omt_step *s = &node->step;
    const omt_level level = omt_operators[s->kind].level;
    const bool is_environment =
        s->kind == OMT_OP_describe_environment || s->kind == OMT_OP_environment_gradient;
    if (level != OMT_OWN_TILE && level != OMT_OWN_KERNEL && s->kind != OMT_OP_wide_product)
        return;
    if (is_environment)
        write_centers(source, node->details, n);
    fprintf(source, "struct Operator%d {\n", n);
    OMT_WRITE_CONSTANTS(source, {"CHANNELS", node->width}, {"TILE", plan->tile},
                        {"WARPS", plan->warps});
    if (is_environment) {
        OMT_WRITE_CONSTANTS(source, {"SHIFTS", s->integers[OMT_ANGULAR_SHIFTS]},
                            {"SECTIONS", s->integers[OMT_SECTIONS]});
        fprintf(source, "OMT_INLINE const scalar *centers() { return centers%d; }\n", n);
    } else if (s->kind == OMT_OP_apply_ensemble) {
        OMT_WRITE_CONSTANTS(source, {"DEPTH", s->integers[OMT_DEPTH]},
                            {"SLOT_STEP", plan->slot_step});
    } else if (s->kind == OMT_OP_wide_product) {
        write_wide_product(source, node, plan);
    } else if (s->kind == OMT_OP_mix_irreps) {
        write_mixing(source, s, plan, n == kernel->first);
    } else if (level == OMT_OWN_TILE) {
        write_contraction(setup, source, node, plan);
    } else if (s->kind != OMT_OP_report_spread) {
        write_convolution(source, node, plan);
    }
    fputs("};\n", source);
}

/* NOLINTEND(cert-err33-c) */
