/* The CUDA driver behind core/gpu.h. The device's primary context is current in every call. */
#ifndef OMT_CUDA_GPU_H
#define OMT_CUDA_GPU_H

#include "core/gpu.h"
#include "platforms/cuda/driver.h"

OMT_BEGIN_C

/* Engines are given `&gpu->gpu`, which must stay where it is. */
typedef struct {
    omt_gpu gpu;
    omt_cuda_compiler compiler;
    CUevent event; /* orders the branch */
} omt_cuda_gpu;

/* `gpu` is zeros. Free it whether or not this succeeds. */
omt_status omt_cuda_gpu_create(omt_cuda_gpu *gpu, const omt_cuda_compiler *compiler,
                               omt_error *error);
void omt_cuda_gpu_free(omt_cuda_gpu *gpu);

OMT_END_C
#endif
