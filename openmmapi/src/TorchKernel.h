// What each platform implements, for TorchForce and PythonTorchForce alike.
#ifndef OMT_TORCH_KERNEL_H
#define OMT_TORCH_KERNEL_H

#include "core/interpreter.h"
#include "core/session.h"
#include "openmm/Force.h"
#include "openmm/KernelFactory.h"
#include "openmm/KernelImpl.h"
#include "openmm/internal/ContextImpl.h"
#include "openmmapi/src/MinimizerVectors.h"
#include "openmmapi/src/PointCharges.h"
#include "openmmapi/src/WorkSum.h"

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace TorchPlugin {

// Gives up Python's lock for a scope, if this thread holds it.
class WithoutPython {
public:
    WithoutPython() : thread(omt_interpreter_leave()) {}
    WithoutPython(const WithoutPython &) = delete;
    WithoutPython &operator=(const WithoutPython &) = delete;
    ~WithoutPython() { omt_interpreter_return(thread); }

private:
    void *thread;
};

inline bool isIn(const OpenMM::Force &force, int groups) {
    return (static_cast<unsigned>(groups) >> force.getForceGroup() & 1U) != 0;
}

// No method is called with Python's lock held.
class TorchKernel : public OpenMM::KernelImpl {
public:
    static std::string Name() { return "CalcTorchForce"; } // NOLINT(readability-identifier-naming)

    TorchKernel(const OpenMM::Platform &platform, OpenMM::ContextImpl &context)
        : KernelImpl(Name(), platform), context(context) {}

    virtual void initialize(const OpenMM::Force &force, const omt_settings &settings) = 0;
    virtual omt_session &session() = 0;
    virtual double execute(bool includeForces, bool includeEnergy) = 0;

    // Before initialize(): see omt_session_spec.
    void setSpareDevice(int device) { spareDevice = device; }

    // Before initialize(), for electrostatic embedding.
    void readCharges();

    // updateParametersInContext() has been called on a NonbondedForce.
    void updateCharges(const OpenMM::NonbondedForce &force);

    // The integrator of `root`, the outermost Context, is about to take a step.
    virtual void beginStep(OpenMM::ContextImpl &root, bool readsDerivatives);

    // Does `work` just after the model is launched for the coming step, or returns false if that
    // would gain nothing.
    virtual bool postpone(const std::function<void()> & /*work*/) { return false; }

    // See omt_session_make_periodic().
    virtual void makePeriodic();

    // Called for each Context round this one, from the inside out. `displaced` is true where an
    // ATMForce makes the link, and false where a CustomCVForce does.
    virtual void nestIn(OpenMM::ContextImpl & /*outer*/, bool /*displaced*/) {}

    // Runs `work` where it may call the session's engine, with no evaluation in flight.
    virtual void withModel(const std::function<void()> &work) { work(); }

    // Copies an array of the session's to the host, within withModel(). The caller frees its data.
    virtual omt_array download(const omt_array &array);

    // For minimizing `root`, which is this force's Context or one round it.
    virtual std::unique_ptr<MinimizerVectors> createMinimizerVectors(OpenMM::ContextImpl &root) {
        return std::make_unique<HostVectors>(root, INFINITY);
    }

    // The step of this Context's RPMDIntegrator (see Rings.h), or NULL if the platform has none.
    virtual OpenMM::KernelImpl *createRing() { return nullptr; }

    // That of `root`, which is this force's Context or one round it; or NULL, and the host sums.
    virtual WorkSum *workSum(OpenMM::ContextImpl & /*root*/) { return nullptr; }

    // The scaling parameter's value, or 1.
    double scale();

    // `count` pairs of `particles`, and those that make the force's particles one molecule.
    std::vector<std::pair<int, int>> bonds(const int *particles, int count);

protected:
    omt_session_spec sessionSpec(omt_dtype dtype) const;

    // The Context's box and parameters, valid until the next call.
    omt_conditions conditions();

    OpenMM::ContextImpl &context;
    long long begunStep = -1; // the count of steps when one last began

private:
    const OpenMM::ContextImpl *steppingWithoutDerivatives = nullptr;
    int spareDevice = 0;
    const OpenMM::NonbondedForce *chargedForce = nullptr;
    std::unique_ptr<PointCharges> charges;
    const double *scaleAddress = nullptr;
    std::vector<const double *> parameterAddresses;
    std::vector<double> parameters;
};

// Registers the factory, which the platform then owns, unless the platform already has one.
void registerTorchKernel(OpenMM::Platform &platform, OpenMM::KernelFactory *factory);

template <typename Kernel>
class TorchKernelFactory : public OpenMM::KernelFactory {
public:
    OpenMM::KernelImpl *createKernelImpl(std::string /*name*/, const OpenMM::Platform &platform,
                                         OpenMM::ContextImpl &context) const override {
        return new Kernel(platform, context);
    }
};

// Registers `Kernel` with every platform that is a `Platform`.
template <typename Platform, typename Kernel>
void registerTorchKernels() {
    for (int i = 0; i < OpenMM::Platform::getNumPlatforms(); i++) {
        OpenMM::Platform &platform = OpenMM::Platform::getPlatform(i);
        if (dynamic_cast<Platform *>(&platform) != nullptr)
            registerTorchKernel(platform, new TorchKernelFactory<Kernel>);
    }
}

} // namespace TorchPlugin

#endif
