#include "platforms/cuda/fused.h"

#include <stdlib.h>
#include <string.h>

static CUDA_KERNEL_NODE_PARAMS launch_of(CUfunction kernel, int atoms, void **arguments) {
    return (CUDA_KERNEL_NODE_PARAMS){
        .func = kernel,
        .gridDimX = omt_exchange_blocks(atoms),
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = OMT_EXCHANGE_BLOCK,
        .blockDimY = 1,
        .blockDimZ = 1,
        .kernelParams = arguments,
    };
}

#if CUDA_VERSION >= 13000
#define NO_EDGE_DATA NULL,
#else
#define NO_EDGE_DATA
#endif

/* Puts the gather before the nodes that depend on none, and the scatter after those that none
 * depends on. */
static bool link(const omt_fused *fused, CUgraphNode node) {
    size_t before = 0;
    size_t after = 0;
    CUgraph graph = fused->recording;
    return cuGraphNodeGetDependencies(node, NULL, NO_EDGE_DATA & before) == CUDA_SUCCESS &&
           cuGraphNodeGetDependentNodes(node, NULL, NO_EDGE_DATA & after) == CUDA_SUCCESS &&
           (before > 0 ||
            cuGraphAddDependencies(graph, &fused->gather, &node, NO_EDGE_DATA 1) == CUDA_SUCCESS) &&
           (after > 0 || !fused->scatter ||
            cuGraphAddDependencies(graph, &node, &fused->scatter, NO_EDGE_DATA 1) == CUDA_SUCCESS);
}

static bool add_kernel(CUgraph graph, CUfunction kernel, int atoms, void *arguments,
                       CUgraphNode *node) {
    const CUDA_KERNEL_NODE_PARAMS launch = launch_of(kernel, atoms, &arguments);
    return cuGraphAddKernelNode(node, graph, NULL, 0, &launch) == CUDA_SUCCESS;
}

static bool add_kernels(omt_fused *fused, const omt_exchange *exchange, bool scatters) {
    const int atoms = exchange->session->plan.atoms;
    CUgraph graph = fused->recording;
    size_t count = 0;
    cuGraphGetNodes(graph, NULL, &count);
    CUgraphNode *nodes = count > 0 ? calloc(count, sizeof(CUgraphNode)) : NULL;
    bool added = nodes && cuGraphGetNodes(graph, nodes, &count) == CUDA_SUCCESS &&
                 add_kernel(graph, exchange->gather, atoms, &fused->gathered, &fused->gather) &&
                 (!scatters ||
                  add_kernel(graph, exchange->scatter, atoms, &fused->scattered, &fused->scatter));
    for (size_t i = 0; i < count && added; i++)
        added = link(fused, nodes[i]);
    free(nodes);
    return added;
}

void omt_fused_create(omt_fused *fused, CUgraph model, const omt_exchange *exchange,
                      const omt_cuda_frame *frame) {
    const omt_settings *settings = exchange->session->settings;
    /* Parameters past the first launch's, and a neighbour search, come between gather and model. */
    if (exchange->foreign || settings->cutoff > 0 ||
        settings->parameters.count > OMT_SCALARS_PER_LAUNCH)
        return;
    fused->gathered = omt_exchange_gathering(exchange, frame, 0);
    fused->scattered = omt_exchange_scattering(exchange, frame, 0);
    if (cuGraphClone(&fused->recording, model) != CUDA_SUCCESS ||
        !add_kernels(fused, exchange, !frame->overlap) ||
        cuGraphInstantiateWithFlags(&fused->executable, fused->recording, 0) != CUDA_SUCCESS)
        omt_fused_free(fused);
}

void omt_fused_free(omt_fused *fused) {
    if (fused->executable)
        cuGraphExecDestroy(fused->executable);
    if (fused->recording)
        cuGraphDestroy(fused->recording);
    *fused = (omt_fused){0};
}

/* Launches already queued keep the arguments they had. */
static omt_status update(const omt_fused *fused, CUgraphNode node, CUfunction kernel, int atoms,
                         void *arguments, omt_error *error) {
    const CUDA_KERNEL_NODE_PARAMS launch = launch_of(kernel, atoms, &arguments);
    return omt_cuda_check(cuGraphExecKernelNodeSetParams(fused->executable, node, &launch),
                          "updating the model's graph", error);
}

/* NOLINTBEGIN(bugprone-suspicious-memory-comparison,cert-*): any changed bit counts, and neither
 * struct has padding. */
omt_status omt_fused_launch(omt_fused *fused, omt_exchange *exchange, const omt_cuda_frame *frame,
                            CUstream stream, omt_error *error) {
    const int atoms = exchange->session->plan.atoms;
    OMT_TRY(omt_exchange_follow_order(exchange, frame, stream, error));
    omt_gather_arguments gathered = omt_exchange_gathering(exchange, frame, 0);
    if (memcmp(&gathered, &fused->gathered, sizeof gathered) != 0) {
        OMT_TRY(update(fused, fused->gather, exchange->gather, atoms, &gathered, error));
        fused->gathered = gathered;
    }
    omt_scatter_arguments scattered = omt_exchange_scattering(exchange, frame, 0);
    if (fused->scatter && memcmp(&scattered, &fused->scattered, sizeof scattered) != 0) {
        OMT_TRY(update(fused, fused->scatter, exchange->scatter, atoms, &scattered, error));
        fused->scattered = scattered;
    }
    return omt_cuda_check(cuGraphLaunch(fused->executable, stream), "launching the model's graph",
                          error);
}
/* NOLINTEND(bugprone-suspicious-memory-comparison,cert-*) */
