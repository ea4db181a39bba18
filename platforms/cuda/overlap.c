#include "platforms/cuda/overlap.h"

#include <string.h>

enum {
    SHARE = 50,           /* percent; all of it gains little more, and leaves a model no cache */
    LITTLE_MEMORY = 4096, /* bytes a block; with more, a fixed share could cost a kernel blocks */
    MANY_PARTICLES = 1000,
    LARGE_SYSTEM = 10000, /* particles, whose step takes the GPU longer than the host */
    RESERVED = 1024,      /* bytes a block, that the driver takes */
    /* CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, which CUDA 12.4's header lacks */
    NODE_SHARE = 14,
};

bool omt_overlap_suits(const char *const *kernels, int count) {
    int forces = 0;
    for (int i = 0; i < count; i++) {
        /* It moves the hydrogens while it works, where the gather might see them. */
        if (strcmp(kernels[i], "CalcAmoebaVdwForce") == 0)
            return false;
        /* Barostats, thermostats and the like have kernels with other names. */
        forces += strncmp(kernels[i], "Calc", strlen("Calc")) == 0;
    }
    return forces > 1;
}

omt_gpu_load omt_overlap_load(const char *const *kernels, int count, int particles) {
    if (particles < MANY_PARTICLES)
        return OMT_GPU_FREE;
    /* An ATMForce evaluates its forces twice, and the host waits for each. */
    for (int i = 0; i < count && particles >= LARGE_SYSTEM; i++)
        if (strcmp(kernels[i], "CalcATMForce") == 0)
            return OMT_GPU_BUSY_FOR_LONG;
    return OMT_GPU_BUSY;
}

bool omt_overlap_paces_host(int particles) {
    return particles >= LARGE_SYSTEM;
}

void omt_overlap_prepare_kernel(CUfunction kernel) {
    int bytes = 0;
    if (cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel) == CUDA_SUCCESS &&
        bytes <= LITTLE_MEMORY)
        cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, SHARE);
}

/* Whether the share holds as many of the launch's blocks as a multiprocessor will be given. */
static bool fits_share(const CUDA_KERNEL_NODE_PARAMS *launch) {
    CUdevice device = 0;
    int fixed = 0;
    int processors = 0;
    int memory = 0;
    if (cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, launch->func) ||
        cuCtxGetDevice(&device) ||
        cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) ||
        cuDeviceGetAttribute(&memory, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
                             device))
        return false;
    const size_t bytes = (size_t)fixed + launch->sharedMemBytes;
    const size_t blocks = (size_t)launch->gridDimX * launch->gridDimY * launch->gridDimZ;
    const size_t each = (blocks + processors - 1) / processors;
    return bytes <= LITTLE_MEMORY || each * (bytes + RESERVED) <= (size_t)memory * SHARE / 100;
}

void omt_overlap_prepare_node(CUgraphNode node) {
    const unsigned share = SHARE;
    CUkernelNodeAttrValue value = {0};
    memcpy(&value, &share, sizeof share);
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_KERNEL_NODE_PARAMS launch;
    cuGraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
        cuGraphKernelNodeGetParams(node, &launch) == CUDA_SUCCESS && fits_share(&launch))
        cuGraphKernelNodeSetAttribute(node, (CUkernelNodeAttrID)NODE_SHARE, &value);
}
