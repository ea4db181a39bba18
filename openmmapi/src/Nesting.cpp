#include "openmmapi/src/Nesting.h"

#include "openmm/internal/ATMForceImpl.h"
#include "openmm/internal/CustomCVForceImpl.h"
#include "openmm/kernels.h"
#include "openmmapi/src/Access.h"
#include "openmmapi/src/Minimizer.h"
#include "openmmapi/src/MotionRemoval.h"
#include "openmmapi/src/Rings.h"
#include "openmmapi/src/TorchForceImpl.h"

OMT_ACCESS(contextImpl, OpenMM::Context, impl)
OMT_ACCESS(factories, OpenMM::Platform, kernelFactories)
OMT_ACCESS(variableSystem, OpenMM::CustomCVForceImpl, innerSystem)
OMT_ACCESS(firstSystem, OpenMM::ATMForceImpl, innerSystem0)
OMT_ACCESS(firstState, OpenMM::ATMForceImpl, innerContext0)
OMT_ACCESS(secondState, OpenMM::ATMForceImpl, innerContext1)

using namespace OpenMM;

namespace TorchPlugin {
namespace {

// A force that is still to be initialized has an empty inner System, and no inner Context.
std::vector<Context *> innerContexts(ForceImpl &force) {
    if (auto *variables = dynamic_cast<CustomCVForceImpl *>(&force))
        if (variableSystem(*variables).getNumParticles() > 0)
            return {&variables->getInnerContext()};
    if (auto *transfer = dynamic_cast<ATMForceImpl *>(&force))
        if (firstSystem(*transfer).getNumParticles() > 0)
            return {firstState(*transfer), secondState(*transfer)};
    return {};
}

const Force *memberOf(const Force *container, int index) {
    if (const auto *variables = dynamic_cast<const CustomCVForce *>(container))
        return &variables->getCollectiveVariable(index);
    return &dynamic_cast<const ATMForce &>(*container).getForce(index);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the user's nesting
void collect(ForceImpl &force, const FoundForce &place, std::vector<FoundForce> &found) {
    if (auto *impl = dynamic_cast<TorchForceImpl *>(&force))
        found.push_back({impl, place.original, place.group, place.nested});
    for (Context *inner : innerContexts(force)) {
        const std::vector<ForceImpl *> &members = implOf(*inner).getForceImpls();
        for (int i = 0; i < inner->getSystem().getNumForces(); i++)
            collect(*members[i], {nullptr, memberOf(place.original, i), place.group, true}, found);
    }
}

void collectOutermost(ForceImpl &force, std::vector<FoundForce> &found) {
    const Force &owner = force.getOwner();
    collect(force, {nullptr, &owner, owner.getForceGroup(), false}, found);
}

// A container asks for its kernel just after it has made its inner Contexts, and forces are
// initialized in order, so it is the last that has any.
void linkNewestContainer(ContextImpl &outer) {
    const std::vector<ForceImpl *> &forces = outer.getForceImpls();
    for (auto force = forces.rbegin(); force != forces.rend(); ++force) {
        if (innerContexts(**force).empty())
            continue;
        std::vector<FoundForce> found;
        collectOutermost(**force, found);
        for (const FoundForce &member : found)
            member.impl->nestIn(outer, dynamic_cast<ATMForceImpl *>(*force) != nullptr);
        if (!found.empty())
            announceStepsToNestedForces(outer);
        return;
    }
}

class WatchingFactory : public KernelFactory {
public:
    explicit WatchingFactory(const KernelFactory &original) : original(original) {}

    KernelImpl *createKernelImpl(std::string name, const Platform &platform,
                                 ContextImpl &context) const override {
        if (!omt_settings_exist())
            return original.createKernelImpl(name, platform, context);
        if (name == IntegrateCustomStepKernel::Name())
            return announcingSteps(original.createKernelImpl(name, platform, context), context);
        if (name == CalcNonbondedForceKernel::Name())
            return announcingCharges(original.createKernelImpl(name, platform, context), context);
        if (name == RemoveCMMotionKernel::Name())
            return postponingRemoval(original.createKernelImpl(name, platform, context), context);
        if (name == IntegrateRPMDStepKernel::Name()) {
            KernelImpl *ring = createRing(context);
            return ring != nullptr ? ring : original.createKernelImpl(name, platform, context);
        }
        if (name != MinimizeKernel::Name())
            linkNewestContainer(context);
        else if (KernelImpl *minimizer = createMinimizer(platform, context))
            return minimizer;
        return original.createKernelImpl(name, platform, context);
    }

private:
    const KernelFactory &original; // the platform still owns it, under its other kernels' names
};

} // namespace

ContextImpl &implOf(Context &context) {
    return *contextImpl(context);
}

std::vector<FoundForce> findTorchForces(ContextImpl &context) {
    std::vector<FoundForce> found;
    for (ForceImpl *force : context.getForceImpls())
        collectOutermost(*force, found);
    return found;
}

std::vector<ContextImpl *> withInnerContexts(ContextImpl &context) {
    std::vector<ContextImpl *> found{&context};
    for (size_t i = 0; i < found.size(); i++)
        for (ForceImpl *force : found[i]->getForceImpls())
            for (Context *inner : innerContexts(*force))
                found.push_back(&implOf(*inner));
    return found;
}

void watchKernels(Platform &platform) {
    for (const std::string &name :
         {IntegrateRPMDStepKernel::Name(), CalcCustomCVForceKernel::Name(),
          CalcATMForceKernel::Name(), MinimizeKernel::Name(), IntegrateCustomStepKernel::Name(),
          CalcNonbondedForceKernel::Name(), RemoveCMMotionKernel::Name()}) {
        const auto entry = factories(platform).find(name);
        if (entry != factories(platform).end())
            entry->second = new WatchingFactory(*entry->second);
    }
}

} // namespace TorchPlugin
