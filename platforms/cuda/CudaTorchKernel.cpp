// The plugin for the CUDA platform.
#include "openmm/common/ContextSelector.h"
#include "openmm/cuda/CudaContext.h"
#include "openmm/internal/ForceImpl.h"
#include "openmmapi/src/Access.h"
#include "openmmapi/src/Steps.h"
#include "platforms/common/GpuTorchKernel.h"
#include "platforms/common/scaling.h"
#include "platforms/cuda/evaluator.h"
#include "platforms/cuda/launch.h"
#include "platforms/cuda/sharing.h"
#include "platforms/cuda/stand_ins.h"
#include "platforms/cuda/streams.h"

#include <algorithm>
#include <memory>
#include <utility>

OMT_ACCESS(defaultQueueOf, OpenMM::ComputeContext, defaultQueue)
OMT_ACCESS(mustRebuild, OpenMM::CudaNonbondedUtilities, forceRebuildNeighborList)

using namespace OpenMM;

namespace TorchPlugin {
namespace {

CUmodule createModule(CudaContext &gpu, const char *source) {
    try {
        return gpu.createModule(source, omt_cuda_options((int)gpu.getComputeCapability()));
    } catch (const std::exception &exception) {
        if (const char *options = omt_cuda_other_options(exception.what()))
            return gpu.createModule(source, options);
        throw;
    }
}

omt_status compile(void *self, const char *source, CUmodule *module, omt_error *error) {
    try {
        auto &gpu = *static_cast<CudaContext *>(self);
        if (gpu.getNumContexts() > 1) // its worker may be compiling, under the same file name
            gpu.getWorkThread().flush();
        *module = createModule(gpu, source);
        omt_stand_in_forget(OMT_MODULE, reinterpret_cast<uintptr_t>(*module)); // we unload it
        return OMT_OK;
    } catch (const std::exception &exception) {
        return OMT_FAIL(error, OMT_UNAVAILABLE,
                        "OpenMM could not compile openmmtorch's kernels. 'python -m openmmtorch "
                        "doctor' checks the driver and the compiler. %s",
                        exception.what());
    }
}

CUdeviceptr addressOf(CudaArray &array) {
    return array.isInitialized() ? array.getDevicePointer() : 0;
}

std::vector<std::string> kernelNamesOf(ContextImpl &context) {
    std::vector<std::string> names;
    for (ForceImpl *force : context.getForceImpls())
        for (const std::string &name : force->getKernelNames())
            names.push_back(name);
    return names;
}

class CudaTorchKernel : public GpuTorchKernel<CudaPlatform::PlatformData, CudaContext> {
public:
    using GpuTorchKernel::GpuTorchKernel;

    ~CudaTorchKernel() override {
        gpu.pushAsCurrent();
        omt_evaluator_free(evaluator);
        try {
            gpu.popAsCurrent();
        } catch (const OpenMMException &) { // NOLINT(bugprone-empty-catch): the GPU has failed
        }
    }

    void initialize(const Force &force, const omt_settings &settings) override {
        const ContextSelector selector(gpu);
        omt_session_spec spec = sessionSpec(dtype());
        spec.placement.device = gpu.getDeviceIndex();
        const std::vector<std::string> names = kernelNamesOf(context);
        std::vector<const char *> kernels(names.size());
        std::transform(names.begin(), names.end(), kernels.begin(),
                       std::mem_fn(&std::string::c_str));
        const omt_cuda_context place{gpu.getNumContexts(),
                                     static_cast<int>(kernels.size()),
                                     kernels.data(),
                                     {compile, &gpu},
                                     &overflow};
        omt_error error;
        check(omt_evaluator_create(&settings, &spec, &place, &evaluator, &error), error);
        for (int i = 0; i < omt_derivative_count(&session()); i++)
            addDerivative(omt_derivative_at(&session(), 1, i).name);
        declare(force);
        if (omt_evaluator_overlaps(evaluator))
            runBesideOtherForces(force);
    }

    omt_session &session() override { return *omt_evaluator_session(evaluator); }

    double evaluate(bool /*includeForces*/) override {
        if (started)
            return 0;
        const ContextSelector selector(gpu);
        start();
        return omt_evaluator_overlaps(evaluator) ? 0 : finish();
    }

    void beginStep(ContextImpl &root, bool readsDerivatives) override {
        GpuTorchKernel::beginStep(root, readsDerivatives);
        omt_error error;
        if (evaluatesForcesFirst(root))
            checkAndLeaveStep(omt_evaluator_pace(evaluator, &error), error);
    }

    bool postpone(const std::function<void()> &work) override {
        postponed = omt_evaluator_starts_first(evaluator) ? work : nullptr;
        return postponed != nullptr;
    }

    void withModel(const std::function<void()> &work) override {
        const ContextSelector selector(gpu);
        omt_error error;
        const omt_status status = omt_evaluator_pause(evaluator, defaultStream(), &error);
        const std::unique_ptr<omt_evaluator, void (*)(omt_evaluator *)> paused(
            evaluator, omt_evaluator_resume);
        check(status, error);
        work();
    }

    void makePeriodic() override {
        withModel([this] {
            omt_error error;
            omt_capture_lock();
            const omt_status status = omt_session_make_periodic(&session(), &error);
            omt_capture_unlock();
            check(status, error);
        });
    }

    omt_array download(const omt_array &array) override {
        omt_array copy;
        omt_error error;
        auto *stream = static_cast<CUstream>(session().placement.stream);
        check(omt_cuda_download(&array, stream, &copy, &error), error);
        return copy;
    }

private:
    void expireNeighborList(CudaContext &target) override {
        mustRebuild(target.getNonbondedUtilities()) = true;
    }

    // With several devices, a worker thread may have made PME's queue the current one.
    CUstream defaultStream() const {
        return static_cast<CudaQueue &>(*defaultQueueOf(gpu)).getStream();
    }

    void addDerivative(const std::string &name) {
        gpu.addEnergyParameterDerivative(name);
        const std::vector<std::string> &names = gpu.getEnergyParamDerivNames();
        derivativeIndices.push_back(
            static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin()));
    }

    void runBesideOtherForces(const Force &force) {
        before(gpu, [this, &force](bool /*forces*/, bool /*energy*/, int groups) {
            started = false;
            if (omt_evaluator_starts_first(evaluator) && isIn(force, groups)) {
                const WithoutPython unlocked;
                start();
            }
            if (postponed && request().in_step)
                std::exchange(postponed, nullptr)();
            return 0.0;
        });
        after(gpu, [this](bool /*forces*/, bool /*energy*/, int /*groups*/) {
            const WithoutPython unlocked;
            return started ? finish() : 0.0;
        });
    }

    void chooseStream() {
        CUstream stream = defaultStream();
        omt_error error;
        check(omt_evaluator_choose_stream(evaluator, &gpu, isNested(), &stream, &error), error);
        if (stream == defaultStream())
            return;
        for (ContextImpl *each : withInnerContexts(context)) {
            defaultQueueOf(gpuOf(*each)) = std::make_shared<CudaQueue>(stream);
            gpuOf(*each).restoreDefaultQueue();
        }
        omt_stand_in_move(gpu.getContext(), stream);
    }

    void start() {
        chooseStream();
        const omt_cuda_frame frame{request(),
                                   conditions(),
                                   order(),
                                   addressOf(source().getPosq()),
                                   addressOf(source().getPosqCorrection()),
                                   addressOf(gpu.getPosq()),
                                   addressOf(gpu.getForce()),
                                   addressOf(gpu.getEnergyParamDerivBuffer()),
                                   derivativeIndices.data(),
                                   gpu.getPaddedNumAtoms()};
        omt_error error;
        checkAndLeaveStep(omt_evaluator_start(evaluator, &frame, &error), error);
        started = true;
    }

    double finish() {
        started = false;
        omt_error error;
        checkAndLeaveStep(
            omt_evaluator_finish(evaluator, gpu.getForcesValid(), &lastEnergy, &error), error);
        return lastEnergy;
    }

    omt_evaluator *evaluator = nullptr;
    std::vector<int> derivativeIndices;
    std::function<void()> postponed;
    bool started = false;
};

void registerWithCuda() {
    registerTorchKernels<CudaPlatform, CudaTorchKernel>();
    omt_sharing_arm(reinterpret_cast<const void *>(&CudaContext::getErrorString));
}

} // namespace
} // namespace TorchPlugin

extern "C" OPENMM_EXPORT void registerPlatforms() {}

extern "C" OPENMM_EXPORT void registerKernelFactories() {
    TorchPlugin::registerWithCuda();
}

// For a program that links to the plugin, and does not load it.
extern "C" OPENMM_EXPORT void registerTorchCudaKernelFactories() {
    TorchPlugin::ensurePlatform<CudaPlatform>();
    TorchPlugin::registerWithCuda();
}
