// The plugin for the CUDA platform.
#include "openmm/common/ContextSelector.h"
#include "openmm/cuda/CudaContext.h"
#include "openmm/internal/ForceImpl.h"
#include "openmmapi/src/Access.h"
#include "openmmapi/src/Check.h"
#include "platforms/common/GpuTorchKernel.h"
#include "platforms/cuda/evaluator.h"
#include "platforms/cuda/sharing.h"
#include "platforms/cuda/streams.h"
#include "platforms/cuda/tenants.h"

#include <algorithm>

OMT_ACCESS(defaultQueueOf, OpenMM::ComputeContext, defaultQueue)

using namespace OpenMM;

namespace TorchPlugin {
namespace {

omt_status compile(void *self, const char *source, CUmodule *module, omt_error *error) {
    try {
        *module = static_cast<CudaContext *>(self)->createModule(source, "");
        omt_tenant_discharge(OMT_MODULE, reinterpret_cast<uintptr_t>(*module)); // we unload it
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

// Barostats, thermostats and the like have kernels with other names.
bool computesForces(ForceImpl *force) {
    const std::vector<std::string> names = force->getKernelNames();
    return std::any_of(names.begin(), names.end(),
                       [](const std::string &name) { return name.rfind("Calc", 0) == 0; });
}

class CudaTorchKernel : public GpuTorchKernel<CudaPlatform::PlatformData, CudaContext> {
public:
    using GpuTorchKernel::GpuTorchKernel;

    ~CudaTorchKernel() override {
        gpu.pushAsCurrent();
        omt_evaluator_free(evaluator);
        omt_stream_return(ownStream);
        try {
            gpu.popAsCurrent();
        } catch (const OpenMMException &) { // NOLINT(bugprone-empty-catch): the GPU has failed
        }
    }

    void initialize(const Force &force, const omt_settings &settings) override {
        const ContextSelector selector(gpu);
        omt_session_spec spec = sessionSpec(dtype());
        spec.placement.device = gpu.getDeviceIndex();
        const omt_cuda_compiler compiler{compile, &gpu};
        omt_error error;
        check(omt_evaluator_create(&settings, &spec, &compiler, &evaluator, &error), error);
        for (int i = 0; i < settings.derivatives.count; i++)
            addDerivative(settings.derivatives.items[i]);
        // With several devices these callbacks would run on a worker thread.
        const std::vector<ForceImpl *> &forces = context.getForceImpls();
        overlap = session().report.shared_context && isOnOneDevice() &&
                  std::count_if(forces.begin(), forces.end(), computesForces) > 1;
        if (overlap)
            runBesideOtherForces(force);
    }

    omt_session &session() override { return *omt_evaluator_session(evaluator); }

    void beginStep() override { step = gpu.getStepCount(); }

    double execute(bool /*includeForces*/, bool /*includeEnergy*/) override {
        if (started)
            return 0;
        const ContextSelector selector(gpu);
        start();
        return overlap ? 0 : finish();
    }

    void withModel(const std::function<void()> &work) override {
        const ContextSelector selector(gpu);
        omt_error error;
        const omt_status status = omt_evaluator_pause(evaluator, gpu.getCurrentStream(), &error);
        const std::unique_ptr<omt_evaluator, void (*)(omt_evaluator *)> paused(
            evaluator, omt_evaluator_resume);
        check(status, error);
        work();
    }

    omt_array download(const omt_array &array) override {
        omt_array copy;
        omt_error error;
        auto *stream = static_cast<CUstream>(session().placement.stream);
        check(omt_exchange_download(&array, stream, &copy, &error), error);
        return copy;
    }

private:
    bool isOnOneDevice() const { return gpu.getNumContexts() == 1; }

    void addDerivative(const std::string &name) {
        gpu.addEnergyParameterDerivative(name);
        const std::vector<std::string> &names = gpu.getEnergyParamDerivNames();
        derivativeIndices.push_back(
            static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin()));
    }

    // A graph is launched before any other force. Without one the model starts in its turn, so
    // that the others are already queued while PyTorch works.
    void runBesideOtherForces(const Force &force) {
        before(gpu, [this, &force](bool /*forces*/, bool /*energy*/, int groups) {
            started = false;
            if (session().report.cuda_graph && isIn(force, groups)) {
                const WithoutPython unlocked;
                start();
            }
            return 0.0;
        });
        after(gpu, [this](bool /*forces*/, bool /*energy*/, int /*groups*/) {
            const WithoutPython unlocked;
            return started ? finish() : 0.0;
        });
    }

    // Inner Contexts stay on the default stream, which keeps them in order with this one.
    void takeOwnStream() {
        if (gpu.getCurrentStream() != nullptr || root != &gpu || !isOnOneDevice() ||
            !session().report.shared_context || !omt_default_stream_is_contended(&gpu))
            return;
        omt_error error;
        check(omt_stream_borrow(OMT_OPENMM_STREAM, &ownStream, &error), error);
        defaultQueueOf(gpu) = std::make_shared<CudaQueue>(ownStream);
        gpu.restoreDefaultQueue();
    }

    void start() {
        takeOwnStream();
        const omt_cuda_frame frame{request(),
                                   conditions(),
                                   order(),
                                   gpu.getCurrentStream(),
                                   addressOf(source->getPosq()),
                                   addressOf(source->getPosqCorrection()),
                                   addressOf(gpu.getPosq()),
                                   addressOf(gpu.getVelm()),
                                   addressOf(gpu.getForce()),
                                   addressOf(gpu.getEnergyParamDerivBuffer()),
                                   derivativeIndices.data(),
                                   gpu.getPaddedNumAtoms(),
                                   step == gpu.getStepCount(),
                                   overlap};
        omt_error error;
        checkAndLeaveStep(omt_evaluator_start(evaluator, &frame, &error), error);
        started = true;
    }

    double finish() {
        started = false;
        double energy = 0;
        omt_error error;
        checkAndLeaveStep(omt_evaluator_finish(evaluator, gpu.getForcesValid(), &energy, &error),
                          error);
        return energy;
    }

    void checkAndLeaveStep(omt_status status, const omt_error &error) {
        if (status != OMT_OK)
            step = -1;
        check(status, error);
    }

    omt_evaluator *evaluator = nullptr;
    CUstream ownStream = nullptr;
    std::vector<int> derivativeIndices;
    bool overlap = false, started = false;
    long long step = -1; // the one that the integrator last began
};

} // namespace
} // namespace TorchPlugin

extern "C" OPENMM_EXPORT void registerPlatforms() {}

extern "C" OPENMM_EXPORT void registerKernelFactories() {
    TorchPlugin::registerTorchKernels<CudaPlatform, TorchPlugin::CudaTorchKernel>();
    omt_sharing_arm(reinterpret_cast<const void *>(&CudaContext::getErrorString));
}
