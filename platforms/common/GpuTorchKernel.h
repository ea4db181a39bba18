// What the OpenCL and CUDA kernels share. It is a template because each of OpenMM's two platform
// libraries has a ComputeContext of its own.
#ifndef OMT_GPU_TORCH_KERNEL_H
#define OMT_GPU_TORCH_KERNEL_H

#include "openmm/common/ComputeContext.h"
#include "openmmapi/src/TorchKernel.h"
#include "platforms/common/overflow.h"
#include "platforms/common/slots.h"

#include <memory>
#include <utility>

namespace TorchPlugin {

template <typename PlatformData, typename GpuContext>
class GpuTorchKernel : public TorchKernel {
public:
    GpuTorchKernel(const OpenMM::Platform &platform, OpenMM::ContextImpl &context)
        : TorchKernel(platform, context), gpu(gpuOf(context)), source(&gpu), root(&gpu),
          asked(watch(gpu)), rootAsked(asked) {}

    // An ATMForce hands down displaced positions. A CustomCVForce hands down its own, but may shift
    // molecules by the inner Context's stale wrapping, so those are read at their origin.
    void nestIn(OpenMM::ContextImpl &outer, bool displaced) override {
        const bool sourceIsOutermost = source == root;
        root = &gpuOf(outer);
        if (sourceIsOutermost && !displaced)
            source = root;
        rootAsked = watch(*root);
    }

protected:
    using Callback = std::function<double(bool forces, bool energy, int groups)>;

    // The Context owns the callbacks, and calls them round each evaluation, for every force group.
    static void before(GpuContext &target, Callback callback) {
        target.addPreComputation(new Before(std::move(callback)));
    }
    static void after(GpuContext &target, Callback callback) {
        target.addPostComputation(new After(std::move(callback)));
    }

    omt_dtype dtype() const { return gpu.getUseDoublePrecision() ? OMT_FLOAT64 : OMT_FLOAT32; }

    omt_order order() const {
        return {gpu.getNumAtoms(), source->getAtomIndex().data(), gpu.getAtomIndex().data(),
                root->getAtomIndex().data(), &root->getPosCellOffsets().front().x};
    }

    omt_request request() const {
        return {asked->forces,
                asked->energy,
                rootAsked->forces,
                rootAsked->energy,
                asked->repeated || (rootAsked->repeated && asked->forces),
                root->getStepCount()};
    }

    GpuContext &gpu;
    GpuContext *source; // whose positions are read
    GpuContext *root;   // the outermost

private:
    struct Asked {
        bool started = false, forces = false, energy = false, invalid = false, repeated = false;
    };

    struct Before : OpenMM::ComputeContext::ForcePreComputation {
        explicit Before(Callback callback) : callback(std::move(callback)) {}
        void computeForceAndEnergy(bool forces, bool energy, int groups) override {
            callback(forces, energy, groups);
        }
        Callback callback;
    };

    struct After : OpenMM::ComputeContext::ForcePostComputation {
        explicit After(Callback callback) : callback(std::move(callback)) {}
        double computeForceAndEnergy(bool forces, bool energy, int groups) override {
            return callback(forces, energy, groups);
        }
        Callback callback;
    };

    static GpuContext &gpuOf(OpenMM::ContextImpl &context) {
        return *static_cast<PlatformData *>(context.getPlatformData())->contexts.front();
    }

    // The closing callback is added at the first evaluation, which puts it after those that can
    // throw: an evaluation that ends in an exception is not redone.
    static std::shared_ptr<const Asked> watch(GpuContext &target) {
        auto seen = std::make_shared<Asked>();
        const auto close = [seen, &target](bool /*forces*/, bool /*energy*/, int /*groups*/) {
            seen->invalid = !target.getForcesValid();
            seen->repeated = false;
            return 0.0;
        };
        before(target, [seen, close, &target](bool forces, bool energy, int /*groups*/) {
            if (!seen->started)
                after(target, close);
            *seen = {true, forces, energy, false, seen->invalid};
            return 0.0;
        });
        return seen;
    }

    std::shared_ptr<const Asked> asked, rootAsked;
};

} // namespace TorchPlugin

#endif
