// What the OpenCL and CUDA kernels share. It is a template because each of OpenMM's two platform
// libraries has a ComputeContext of its own.
#ifndef OMT_GPU_TORCH_KERNEL_H
#define OMT_GPU_TORCH_KERNEL_H

#include "openmm/common/ComputeContext.h"
#include "openmm/common/ComputeForceInfo.h"
#include "openmmapi/src/Check.h"
#include "openmmapi/src/Nesting.h"
#include "openmmapi/src/TorchForceImpl.h"
#include "openmmapi/src/TorchKernel.h"
#include "platforms/common/Containers.h"
#include "platforms/common/GpuRing.h"
#include "platforms/common/GpuVectors.h"
#include "platforms/common/GpuWorkSum.h"
#include "platforms/common/overflow.h"
#include "platforms/common/request.h"
#include "platforms/common/slots.h"

#include <utility>

namespace TorchPlugin {

template <typename PlatformData, typename GpuContext>
class GpuTorchKernel : public TorchKernel {
public:
    GpuTorchKernel(const OpenMM::Platform &platform, OpenMM::ContextImpl &context)
        : TorchKernel(platform, context), gpu(gpuOf(context)) {
        addLevel(context, false);
    }

    ~GpuTorchKernel() override { omt_overflow_free(&overflow); }

    void nestIn(OpenMM::ContextImpl &outer, bool displaced) override {
        addLevel(outer, displaced);
        declareBonds(gpuOf(outer));
    }

    void beginStep(OpenMM::ContextImpl &root, bool readsDerivatives) override {
        TorchKernel::beginStep(root, readsDerivatives);
        omt_overflow_begin_step(&overflow, begunStep);
    }

    double execute(bool includeForces, bool /*includeEnergy*/) final {
        return frozen ? lastEnergy : evaluate(includeForces);
    }

    std::unique_ptr<MinimizerVectors> createMinimizerVectors(OpenMM::ContextImpl &root) override {
        if (gpuOf(root).getSupportsDoublePrecision())
            return std::make_unique<GpuVectors>(root, gpuOf(root));
        return std::make_unique<HostVectors>(root, OMT_FORCE_CAP);
    }

    OpenMM::KernelImpl *createRing() override {
        if (devicesOf(context).size() > 1)
            return nullptr;
        return new GpuRing(context, [](OpenMM::ContextImpl &each) -> OpenMM::ComputeContext & {
            return gpuOf(each);
        });
    }

    WorkSum *workSum(OpenMM::ContextImpl &root) override {
        if (!work && devicesOf(root).size() == 1 && gpuOf(root).getSupportsDoublePrecision())
            work = std::make_unique<GpuWorkSum>(gpuOf(root));
        return work.get();
    }

protected:
    // Returns the energy, unless a callback will. Either way it sets `lastEnergy`.
    virtual double evaluate(bool includeForces) = 0;

    using Callback = std::function<double(bool forces, bool energy, int groups)>;

    // The Context owns the callbacks, and calls them round each evaluation, for every force group.
    // With several devices it does so on a worker thread, while the caller waits.
    void before(GpuContext &target, Callback callback) {
        target.addPreComputation(new Before(unlessFrozen(std::move(callback))));
    }
    void after(GpuContext &target, Callback callback) {
        target.addPostComputation(new After(unlessFrozen(std::move(callback))));
    }

    // Makes OpenMM build its neighbour list at its next evaluation. It does not see that an atom
    // has moved from NaN.
    virtual void expireNeighborList(GpuContext &target) = 0;

    // Once there is a session.
    void declare(const OpenMM::Force &force) {
        forceGroup = force.getForceGroup();
        declareBonds(gpu);
    }

    static GpuContext &gpuOf(OpenMM::ContextImpl &context) { return *devicesOf(context).front(); }
    omt_dtype dtype() const { return gpu.getUseDoublePrecision() ? OMT_FLOAT64 : OMT_FLOAT32; }
    bool isNested() const { return levels.size() > 1; }
    GpuContext &source() const { return gpuAt(omt_source_level(levels.data(), depth())); }

    omt_order order() const {
        GpuContext &root = gpuAt(depth() - 1);
        return {gpu.getNumAtoms(),
                source().getAtomIndex().data(),
                gpu.getAtomIndex().data(),
                root.getAtomIndex().data(),
                &root.getPosCellOffsets().front().x,
                sorts};
    }

    omt_request request() const {
        return omt_request_of(levels.data(), depth(), gpuAt(depth() - 1).getStepCount(), begunStep);
    }

    // Copies an array of four reals a particle to the host.
    omt_array read(OpenMM::ArrayInterface &array, std::vector<double> &storage) const {
        storage.resize(4 * array.getSize());
        array.download(storage.data());
        return {storage.data(), dtype(), 2, {gpu.getNumAtoms(), 4}};
    }

    // An exception ends the step.
    void checkAndLeaveStep(omt_status status, const omt_error &error) {
        if (status != OMT_OK)
            begunStep = -1;
        check(status, error);
    }

    GpuContext &gpu;
    omt_overflow overflow{};
    double lastEnergy = 0;

private:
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

    struct SortCounter : OpenMM::ComputeContext::ReorderListener {
        explicit SortCounter(long long &count) : count(count) {}
        void execute() override { count++; }
        long long &count;
    };

    // Has the platform wrap bonded particles together.
    struct Bonds : OpenMM::ComputeForceInfo {
        explicit Bonds(std::vector<std::pair<int, int>> pairs) : pairs(std::move(pairs)) {}
        int getNumParticleGroups() override { return static_cast<int>(pairs.size()); }
        void getParticlesInGroup(int index, std::vector<int> &particles) override {
            particles = {pairs[index].first, pairs[index].second};
        }
        std::vector<std::pair<int, int>> pairs;
    };

    // While a container is asked for its members' energies, every TorchForce repeats its last.
    struct Freeze {
        explicit Freeze(OpenMM::ContextImpl &context) : forces(findTorchForces(context)) {
            set(true);
        }
        ~Freeze() { set(false); }
        void set(bool frozen) const {
            for (const FoundForce &force : forces)
                static_cast<GpuTorchKernel &>(force.impl->getKernel()).frozen = frozen;
        }
        std::vector<FoundForce> forces;
    };

    Callback unlessFrozen(Callback callback) {
        return [this, callback = std::move(callback)](bool forces, bool energy, int groups) {
            return frozen ? 0 : callback(forces, energy, groups);
        };
    }

    void declareBonds(GpuContext &target) {
        const omt_settings *settings = session().settings;
        if (auto pairs = bonds(settings->bonds, settings->num_bonds); !pairs.empty())
            target.addForce(new Bonds(std::move(pairs)));
    }

    static std::vector<GpuContext *> &devicesOf(OpenMM::ContextImpl &context) {
        return static_cast<PlatformData *>(context.getPlatformData())->contexts;
    }
    GpuContext &gpuAt(int level) const { return gpuOf(*contexts[level]); }
    bool isAsking(int level) const { return omt_level_is_asking(levels.data(), depth(), level); }
    int depth() const { return static_cast<int>(levels.size()); }

    // The closing callback is added at the first evaluation, which puts it after all that add
    // forces.
    void addLevel(OpenMM::ContextImpl &owner, bool displaces) {
        const int level = depth();
        levels.emplace_back().displaces = displaces;
        contexts.push_back(&owner);
        gpuAt(level).addReorderListener(new SortCounter(sorts));
        before(gpuAt(level), [this, level, first = true](bool forces, bool energy, int) mutable {
            if (std::exchange(first, false))
                after(gpuAt(level), [this, level](bool, bool, int) { return close(level); });
            if (isAsking(level))
                overflow.count = 0; // an exception may have left some
            omt_level_open(&levels[level], forces, energy);
            return 0.0;
        });
    }

    double close(int level) {
        const bool valid = gpuAt(level).getForcesValid();
        const double energy = valid && isAsking(level) && overflow.count > 0 ? settle(level) : 0;
        omt_level_close(&levels[level], valid);
        if (overflow.marked)
            for (GpuContext *device : devicesOf(*contexts[level]))
                expireNeighborList(*device);
        return energy;
    }

    double settle(int level) {
        const Freeze freeze(*contexts[level]);
        for (int inner = 0, group = forceGroup; inner < level; inner++)
            group = carryOutward(overflow, *contexts[inner], group, *contexts[inner + 1]);
        GpuContext &target = gpuAt(level);
        std::vector<int64_t> forces;
        std::vector<double> posq;
        target.getLongForceBuffer().download(forces);
        const omt_context_arrays arrays{target.getNumAtoms(), target.getPaddedNumAtoms(),
                                        target.getAtomIndex().data(), forces.data(),
                                        read(target.getPosq(), posq)};
        double energy = 0;
        omt_error error;
        checkAndLeaveStep(omt_overflow_settle(&overflow, &arrays, &energy, &error), error);
        target.getLongForceBuffer().upload(forces);
        target.getPosq().upload(posq.data());
        for (const FoundForce &force : freeze.forces)
            omt_overflow_share_mark(
                &overflow, &static_cast<GpuTorchKernel &>(force.impl->getKernel()).overflow);
        return energy;
    }

    std::vector<omt_level> levels;
    std::vector<OpenMM::ContextImpl *> contexts; // of each level
    std::unique_ptr<WorkSum> work;
    bool frozen = false;
    int forceGroup = 0;
    long long sorts = 0;
};

// Registers a `Platform` with OpenMM, unless there is one.
template <typename Platform>
void ensurePlatform() {
    for (int i = 0; i < OpenMM::Platform::getNumPlatforms(); i++)
        if (dynamic_cast<Platform *>(&OpenMM::Platform::getPlatform(i)) != nullptr)
            return;
    OpenMM::Platform::registerPlatform(new Platform());
} // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): OpenMM keeps it

} // namespace TorchPlugin

#endif
