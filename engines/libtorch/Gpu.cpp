#include "engines/libtorch/Gpu.h"

#include "engines/libtorch/Model.h"

#ifdef OMT_WITH_CUDA

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <mutex>

namespace omt {
namespace {

template <typename Workspaces>
void eraseEntries(Workspaces &workspaces, const void *stream) {
    const std::unique_lock lock(workspaces.mutex);
    for (auto entry = workspaces.map.begin(); entry != workspaces.map.end();)
        entry = std::get<1>(entry->first) == stream ? workspaces.map.erase(entry) : ++entry;
}

// A graph must own cuBLAS's workspace, since anyone may free the one that PyTorch keeps.
void dropWorkspaces(c10::Stream stream) {
    const void *handle = c10::cuda::CUDAStream(stream).stream();
    eraseEntries(at::cuda::cublas_handle_stream_to_workspace(), handle);
    eraseEntries(at::cuda::cublaslt_handle_stream_to_workspace(), handle);
}

// A failed capture can leave an error for the next launch to find. Reporting one clears it.
void clearLastError() {
    try {
        C10_CUDA_CHECK(cudaErrorStreamCaptureInvalidated);
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
    }
}

} // namespace

c10::Device openGpu(int index) {
    if (index >= c10::cuda::device_count())
        throw Refusal(
            "The model needs CUDA device " + std::to_string(index) +
            ", and PyTorch finds no such GPU. Run it on a machine with one, or save "
            "or export it for the CPU. 'python -m openmmtorch doctor' checks the driver.");
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

std::string gpuArchitecture(c10::Device device) {
    const cudaDeviceProp *properties = at::cuda::getDeviceProperties(device.index());
    return "sm_" + std::to_string(properties->major) + std::to_string(properties->minor);
}

c10::Stream wrapStream(void *stream, c10::Device device) {
    return c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(stream), device.index());
}

void releaseCachedMemory() {
    c10::cuda::CUDACachingAllocator::emptyCache();
}

CapturePool::CapturePool(c10::Stream stream) : stream(stream), id(at::cuda::graph_pool_handle()) {
    dropWorkspaces(stream);
    cudaStream_t handle = c10::cuda::CUDAStream(stream).stream();
    c10::cuda::CUDACachingAllocator::beginAllocateToPool(
        stream.device_index(), id, [handle](cudaStream_t other) { return other == handle; });
    isOpen = true;
}

void CapturePool::close() {
    if (!isOpen)
        return;
    isOpen = false;
    clearLastError();
    dropWorkspaces(stream);
    c10::cuda::CUDACachingAllocator::endAllocateToPool(stream.device_index(), id);
}

CapturePool::~CapturePool() {
    try {
        close();
        c10::cuda::CUDACachingAllocator::releasePool(stream.device_index(), id);
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the GPU has already failed
    }
}

} // namespace omt

#else

namespace omt {
namespace {

[[noreturn]] void refuse() {
    throw Refusal("The model needs a CUDA device, but this PyTorch was built for the CPU alone. "
                  "Install a CUDA build of PyTorch and reinstall openmmtorch, or use another "
                  "platform.");
}

} // namespace

c10::Device openGpu(int /*index*/) {
    refuse();
}
std::string gpuArchitecture(c10::Device /*device*/) {
    refuse();
}
c10::Stream wrapStream(void * /*stream*/, c10::Device /*device*/) {
    refuse();
}
void releaseCachedMemory() {}
CapturePool::CapturePool(c10::Stream stream) : stream(stream) {
    refuse();
}
void CapturePool::close() {
    isOpen = false;
}
CapturePool::~CapturePool() = default;

} // namespace omt

#endif
