/* Settings under which a model's short kernels run beside OpenMM's long ones in a shared CUDA
 * context, and neither waits for the other. They change no result, so a failure is ignored.
 *
 * A multiprocessor divides its memory between shared memory and cache, and can change the division
 * only when idle. The driver chooses one for each kernel, so while OpenMM's nonbonded kernel fills
 * the GPU, those that were given another wait, and then crowd onto the first multiprocessors to
 * come free. Kernels that fit in it are therefore all given the same division. */
#ifndef OMT_CUDA_OVERLAP_H
#define OMT_CUDA_OVERLAP_H

#include "core/gpu.h"
#include "platforms/cuda/driver.h"

#include <stdbool.h>

OMT_BEGIN_C

/* Whether a Context has other forces that a model can run beside. `kernels` is [count]: the names
 * that all its forces ask the platform for. */
bool omt_overlap_suits(const char *const *kernels, int count);

/* What those forces do to the GPU, in a System of so many particles. */
omt_gpu_load omt_overlap_load(const char *const *kernels, int count, int particles);

/* Whether the host should queue a step only once the model has finished the last. While a stream
 * is waiting for another, each kernel of the others takes over 1 us longer to start. The
 * integrator's kernels must last long enough for the host to catch up. */
bool omt_overlap_paces_host(int particles);

void omt_overlap_prepare_kernel(CUfunction kernel);

/* Leaves the node's kernel as it is for whatever else PyTorch does with it. */
void omt_overlap_prepare_node(CUgraphNode node);

OMT_END_C
#endif
