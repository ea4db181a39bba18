#include "openmmapi/src/MotionRemoval.h"

#include "openmm/AndersenThermostat.h"
#include "openmm/CMMotionRemover.h"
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
    int changers = 0; // of the velocities; the order of several matters
    for (ForceImpl *force : context.getForceImpls()) {
        const Force *owner = &force->getOwner();
        changers += dynamic_cast<const CMMotionRemover *>(owner) != nullptr ||
                    dynamic_cast<const AndersenThermostat *>(owner) != nullptr;
        if (auto *model = dynamic_cast<TorchForceImpl *>(force))
            lastModel = model;
    }
    if (lastModel == nullptr || changers > 1)
        return kernel;
    return new PostponingKernel(kernel, *lastModel);
}

} // namespace TorchPlugin
