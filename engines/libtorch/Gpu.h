// The calls that only a CUDA build of PyTorch has.
#ifndef OMT_LIBTORCH_GPU_H
#define OMT_LIBTORCH_GPU_H

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <string>

namespace omt {

// Each throws Refusal if PyTorch has no such device.
c10::Device openGpu(int index);
std::string gpuArchitecture(c10::Device device);
c10::Stream wrapStream(void *stream, c10::Device device);

// Gives the driver back the memory that PyTorch has cached.
void releaseCachedMemory();

// While it is open, the stream's allocations come from it. They are reserved until it is destroyed.
class CapturePool {
public:
    explicit CapturePool(c10::Stream stream);
    CapturePool(const CapturePool &) = delete;
    CapturePool &operator=(const CapturePool &) = delete;
    ~CapturePool();

    void close();

private:
    c10::Stream stream;
    std::pair<unsigned long long, unsigned long long> id;
    bool isOpen = false;
};

} // namespace omt

#endif
