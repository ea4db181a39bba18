#include "platforms/cuda/overlap.h"

#include <stdbool.h>

enum {
    SHARE = 50,           /* percent; all of it gains little more, and leaves a model no cache */
    LITTLE_MEMORY = 4096, /* bytes a block; with more, a fixed share could cost a kernel blocks */
};

static bool needs_little(CUfunction kernel, unsigned dynamic_bytes) {
    int bytes = 0;
    return cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel) ==
               CUDA_SUCCESS &&
           bytes + dynamic_bytes <= LITTLE_MEMORY;
}

void omt_overlap_prepare_kernel(CUfunction kernel) {
    if (needs_little(kernel, 0))
        cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, SHARE);
}

void omt_overlap_prepare_node(CUgraphNode node) {
    const CUkernelNodeAttrValue share = {.sharedMemCarveout = SHARE};
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_KERNEL_NODE_PARAMS launch;
    cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
        cuGraphKernelNodeGetParams(node, &launch) == CUDA_SUCCESS &&
        needs_little(launch.func, launch.sharedMemBytes))
        cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                      &share);
}
