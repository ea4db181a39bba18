// The plugin for the OpenCL platform. PyTorch has no OpenCL, so the model runs on the host.
#include "core/host.h"
#include "openmm/opencl/OpenCLContext.h"
#include "openmmapi/src/Check.h"
#include "platforms/common/GpuTorchKernel.h"
#include "platforms/common/staging.h"

extern "C" const char omt_source_add_forces[]; // NOLINT(modernize-avoid-c-arrays)

using namespace OpenMM;

namespace TorchPlugin {
namespace {

class OpenCLTorchKernel : public GpuTorchKernel<OpenCLPlatform::PlatformData, OpenCLContext> {
public:
    using GpuTorchKernel::GpuTorchKernel;

    ~OpenCLTorchKernel() override {
        try {
            gpu.getQueue().finish();       // PoCL unloads a kernel's code even while it is queued
        } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the device has failed
        }
        omt_slots_free(&slots);
        omt_host_free(host);
    }

    void initialize(const Force & /*force*/, const omt_settings &settings) override {
        const omt_session_spec spec = sessionSpec(dtype());
        omt_error error;
        check(omt_host_create(&settings, &spec, "OpenCL", &host, &error), error);
        check(omt_slots_create(&slots, session().settings, spec.system_atoms, &error), error);
        for (int i = 0; i < settings.derivatives.count; i++)
            gpu.addEnergyParameterDerivative(settings.derivatives.items[i]);
        fixed.resize(size_t{4} * slots.atoms);
        forces.initialize<int64_t>(gpu, fixed.size(), "torchForces");
        addForces = gpu.compileProgram(omt_source_add_forces)->createKernel("addForces");
        addForces->addArg(forces);
        addForces->addArg();
        addForces->addArg(slots.atoms);
        addForces->addArg(gpu.getPaddedNumAtoms());
    }

    omt_session &session() override { return *omt_host_session(host); }

    double execute(bool includeForces, bool /*includeEnergy*/) override {
        const omt_request asked = request();
        const omt_order current = order();
        omt_error error;
        check(omt_overflow_check(&overflow, &asked, &error), error);
        omt_slots_update(&slots, &current);
        if (!asked.repeated)
            evaluate(includeForces);
        const omt_result &result = session().result;
        double energy = omt_host_scalar(&result.energy);
        check(omt_overflow_report(&overflow, &asked, scatter(result), &energy, &error), error);
        const omt_names &names = session().settings->derivatives;
        for (int i = 0; i < names.count; i++)
            gpu.getEnergyParamDerivWorkspace()[names.items[i]] +=
                omt_host_scalar(&result.derivatives[i]);
        return energy;
    }

private:
    omt_array read(ArrayInterface &array, std::vector<double> &storage) const {
        storage.resize(4 * array.getSize());
        array.download(storage.data());
        return {storage.data(), dtype(), 2, {static_cast<int64_t>(array.getSize()), 4}};
    }

    void evaluate(bool includeForces) {
        const omt_conditions now = conditions();
        const omt_array coarse = read(source->getPosq(), posq);
        const omt_array fine = gpu.getUseMixedPrecision()
                                   ? read(source->getPosqCorrection(), correction)
                                   : omt_array{};
        omt_staging_positions(&slots, &coarse, &fine, now.box, omt_host_positions(host));
        omt_error error;
        check(omt_host_evaluate(host, &now, includeForces, &error), error);
    }

    // Returns whether any force overflowed.
    bool scatter(const omt_result &result) {
        if (result.forces.data == nullptr)
            return false;
        const bool overflowed = omt_staging_forces(&slots, &result, fixed.data());
        forces.upload(fixed);
        addForces->setArg(1,
                          gpu.getLongForceBuffer()); // allocated after the forces are initialized
        addForces->execute(slots.atoms);
        return overflowed;
    }

    omt_host *host = nullptr;
    omt_slots slots{};
    omt_overflow overflow{};
    std::vector<double> posq, correction;
    std::vector<int64_t> fixed;
    ComputeArray forces;
    ComputeKernel addForces;
};

} // namespace
} // namespace TorchPlugin

extern "C" OPENMM_EXPORT void registerPlatforms() {}

extern "C" OPENMM_EXPORT void registerKernelFactories() {
    TorchPlugin::registerTorchKernels<OpenCLPlatform, TorchPlugin::OpenCLTorchKernel>();
}
