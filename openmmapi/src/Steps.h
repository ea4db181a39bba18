// How a force learns that a step begins, and what the integrator will do in it.
#ifndef OMT_STEPS_H
#define OMT_STEPS_H

#include "core/time_step.h"
#include "openmm/KernelImpl.h"
#include "openmm/internal/ContextImpl.h"

#include <map>
#include <optional>
#include <utility>

namespace TorchPlugin {

class TorchForceImpl;

// What the outermost Context's integrator means for one force.
class Stepping {
public:
    // Before each step. Throws if the step is too long.
    void check(OpenMM::ContextImpl &root, TorchForceImpl &force);

    bool readsDerivatives() const { return derivatives; }

private:
    struct Findings {
        bool derivatives = false;
        std::optional<omt_free_hydrogen> fastest;
    };

    // By integrator and its force groups. A CompoundIntegrator may change to another at every step.
    std::map<std::pair<const OpenMM::Integrator *, int>, Findings> examined;
    bool derivatives = false;
};

// Whether each step of the Context's integrator evaluates the forces before it reads a velocity.
bool evaluatesForcesFirst(OpenMM::ContextImpl &context);

// OpenMM tells only a Context's own forces of a step. This has it tell those in containers too.
void announceStepsToNestedForces(OpenMM::ContextImpl &context);

// OpenMM tells no force of the steps of a CustomIntegrator that lacks addUpdateContextState(). This
// takes over such an integrator's kernel, and gives one that does. The caller owns it.
OpenMM::KernelImpl *announcingSteps(OpenMM::KernelImpl *kernel, OpenMM::ContextImpl &context);

} // namespace TorchPlugin

#endif
