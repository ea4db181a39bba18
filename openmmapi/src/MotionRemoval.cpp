#include "openmmapi/src/MotionRemoval.h"

#include "openmm/AndersenThermostat.h"
#include "openmm/kernels.h"
#include "openmmapi/src/Steps.h"
#include "openmmapi/src/TorchForceImpl.h"

using namespace OpenMM;

namespace TorchPlugin {
namespace {

class PostponingKernel : public RemoveCMMotionKernel {
public:
    PostponingKernel(KernelImpl *kernel, TorchForceImpl &lastModel)
        : RemoveCMMotionKernel(kernel->getName(), kernel->getPlatform()), handle(kernel),
          original(handle.getAs<RemoveCMMotionKernel>()), lastModel(lastModel) {}

    void initialize(const System &system, const CMMotionRemover &force) override {
        original.initialize(system, force);
    }
    void execute(ContextImpl &context) override {
        const auto remove = [this, &context] { original.execute(context); };
        if (!evaluatesForcesFirst(context) || !lastModel.getKernel().postpone(remove))
            remove();
    }

private:
    Kernel handle;
    RemoveCMMotionKernel &original;
    TorchForceImpl &lastModel;
};

} // namespace

KernelImpl *postponingRemoval(KernelImpl *kernel, ContextImpl &context) {
    TorchForceImpl *lastModel = nullptr;
    for (ForceImpl *force : context.getForceImpls()) {
        if (dynamic_cast<const AndersenThermostat *>(&force->getOwner()) != nullptr)
            return kernel; // it changes the velocities too, so the order matters
        if (auto *model = dynamic_cast<TorchForceImpl *>(force))
            lastModel = model;
    }
    return lastModel != nullptr ? new PostponingKernel(kernel, *lastModel) : kernel;
}

} // namespace TorchPlugin
