// The CUDA platform's kernels in mixed precision, run on the host.
#include "tests/c/cuda/simulated.h"

#include "tests/native/cuda_on_host.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __CUDACC_RTC__
#define OMT_HAS_GRIDS (job.grids != nullptr)

using real = float;
using mixed = double;
using scalar = float;

template <class T>
static T __shfl_sync(unsigned /*lanes*/, T value, int lane) {
    return fibers::exchange(value)[lane];
}

static bool __syncthreads_or(bool value) {
    static bool any;
    any = any || value;
    __syncthreads();
    const bool result = any;
    __syncthreads();
    any = false;
    __syncthreads();
    return result;
}

#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __int_as_float __uint_as_float

template <class T, class U>
static T addAtomically(T *sum, U value) {
    *sum += value;
    return *sum - value;
}
#define atomicAdd addAtomically

static void atomicMax(int *largest, int value) {
    *largest = max(*largest, value);
}

// clang-format off
#include "platforms/cuda/kernels/arguments.h"
#include "platforms/cuda/kernels/gather.cu"
#include "platforms/cuda/kernels/scatter.cu"
#include "core/neighbors_geometry.h"
#include "platforms/cuda/kernels/neighbors_job.h"
#include "platforms/cuda/kernels/neighbors_list.cu"
#include "platforms/cuda/kernels/neighbors_all_pairs.cu"
#include "platforms/cuda/kernels/neighbors_barrier.cu"
#include "platforms/cuda/kernels/neighbors_build.cu"
#include "platforms/cuda/kernels/neighbors_cells.cu"
#include "core/embedding/embedding_pairs.h"
#include "core/embedding/embedding_kernels.cu"
// clang-format on
// NOLINTEND(bugprone-suspicious-include)

template <class Argument, void (*kernel)(Argument)>
static void run(const void *argument, unsigned blocks, unsigned threads) {
    const unsigned grid[] = {blocks, 1};
    kernelArgument = argument;
    if (!runGrid([] { callKernel(kernel); }, grid, max(threads, fibers::WARP), 0, true, nullptr))
        abort();
}

#define KERNEL(name, Argument)                                                                     \
    { #name, run < Argument, name>, sizeof(Argument) }

const simulated_kernel *simulated_find_kernel(const char *name) {
    static const simulated_kernel kernels[] = {
        KERNEL(gather, omt_gather_arguments),
        KERNEL(scatter, omt_scatter_arguments),
        KERNEL(gatherSurroundings, omt_surroundings_arguments),
        KERNEL(listSources, omt_embedding_job),
        KERNEL(sumFields, omt_embedding_job),
        KERNEL(sumEmbeddedEnergy, omt_embedding_job),
        KERNEL(sumEmbeddedForces, omt_embedding_job),
        KERNEL(addModelForces, omt_embedding_job),
        KERNEL(postCount, omt_post_arguments),
        KERNEL(countAndWriteNeighbors, omt_neighbor_job),
        KERNEL(countNeighbors, omt_neighbor_job),
        KERNEL(writeNeighbors, omt_neighbor_job),
        KERNEL(updateNeighbors, omt_neighbor_job)};
    for (const simulated_kernel &kernel : kernels)
        if (strcmp(kernel.name, name) == 0)
            return &kernel;
    return nullptr;
}
