#include "platforms/cuda/gpu.h"

#include "core/text.h"
#include "platforms/cuda/streams.h"

#include <stdint.h>
#include <stdlib.h>

enum { FIRST_WITH_EARLY_START = 9 }; /* the compute capability */

static omt_status compile(const omt_gpu *gpu, const char *source, void **module, omt_error *error) {
    const omt_cuda_compiler *compiler = &((const omt_cuda_gpu *)gpu)->compiler;
    CUmodule compiled = NULL;
    OMT_TRY(compiler->compile(compiler->self, source, &compiled, error));
    *module = compiled;
    return OMT_OK;
}

static omt_status find(void *module, const char *name, size_t shared_bytes, void **kernel,
                       omt_error *error) {
    const char *action = "loading a kernel";
    CUfunction function = NULL;
    OMT_CUDA(cuModuleGetFunction(&function, module, name), action, error);
    OMT_CUDA(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                (int)shared_bytes),
             action, error);
    *kernel = function;
    return OMT_OK;
}

static void unload(void *module) {
    cuModuleUnload(module);
}

static omt_status allocate(size_t bytes, void **memory, omt_error *error) {
    CUdeviceptr address = 0;
    OMT_CUDA(cuMemAlloc(&address, bytes), "allocating the model's arrays", error);
    *memory = (void *)(uintptr_t)address;
    return OMT_OK;
}

static void release(void *memory) {
    cuMemFree((uintptr_t)memory);
}

static omt_status upload(void *memory, const void *bytes, size_t size, void *stream,
                         omt_error *error) {
    const char *action = "copying the model to the GPU";
    OMT_CUDA(cuMemcpyHtoDAsync((uintptr_t)memory, bytes, size, stream), action, error);
    return omt_cuda_check(cuStreamSynchronize(stream), action, error);
}

static omt_status launch(const omt_launch *launch, void *stream, omt_error *error) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig configuration = {
        .gridDimX = launch->blocks[0],
        .gridDimY = launch->blocks[1],
        .gridDimZ = 1,
        .blockDimX = launch->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)launch->shared_bytes,
        .hStream = stream,
        .attrs = &early,
        .numAttrs = launch->early,
    };
    void *argument = (void *)launch->argument;
    return omt_cuda_check(cuLaunchKernelEx(&configuration, launch->kernel, &argument, NULL),
                          "running the model", error);
}

static omt_status order(const omt_gpu *gpu, void *earlier, void *later, omt_error *error) {
    return omt_order_streams(earlier, ((const omt_cuda_gpu *)gpu)->event, later, error);
}

omt_status omt_cuda_gpu_create(omt_cuda_gpu *gpu, const omt_cuda_compiler *compiler,
                               omt_error *error) {
    const char *action = "asking about the GPU";
    CUdevice device = 0;
    int processors = 0;
    int shared_bytes = 0;
    int major = 0;
    OMT_CUDA(cuCtxGetDevice(&device), action, error);
    OMT_CUDA(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
             action, error);
    OMT_CUDA(cuDeviceGetAttribute(&shared_bytes,
                                  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device),
             action, error);
    OMT_CUDA(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
             action, error);
    const char *limit = getenv("OPENMMTORCH_SHARED_MEMORY"); /* bytes, as on a smaller card */
    long long most = 0;
    if (limit && omt_parse_integer(limit, 1, shared_bytes, &most))
        shared_bytes = (int)most;
    CUstream branch = NULL;
    OMT_TRY(omt_stream_borrow(OMT_BRANCH_STREAM, &branch, error));
    *gpu = (omt_cuda_gpu){
        .gpu = {processors, (size_t)shared_bytes, major >= FIRST_WITH_EARLY_START,
                .compile = compile, find, unload, allocate, release, upload, launch, order, branch},
        .compiler = *compiler,
    };
    return omt_cuda_check(cuEventCreate(&gpu->event, CU_EVENT_DISABLE_TIMING), "creating an event",
                          error);
}

void omt_cuda_gpu_free(omt_cuda_gpu *gpu) {
    if (gpu->event)
        cuEventDestroy(gpu->event);
    omt_stream_return(gpu->gpu.branch);
}
