// The Contexts that OpenMM makes for itself: inside CustomCVForce and ATMForce. Neither
// knows which Context it serves.
#ifndef OMT_NESTING_H
#define OMT_NESTING_H

#include "openmm/Platform.h"
#include "openmm/internal/ContextImpl.h"

#include <vector>

namespace TorchPlugin {

class TorchForceImpl;

struct FoundForce {
    TorchForceImpl *impl;
    const OpenMM::Force *original; // the user's object, of which a nested force is a clone
    int group;                     // the force group of the outermost Context that evaluates it
    bool nested;
};

// In the order of the System. An ATMForce has two copies of each force, one for each state.
std::vector<FoundForce> findTorchForces(OpenMM::ContextImpl &context);

// The Context itself, and all those within it.
std::vector<OpenMM::ContextImpl *> withInnerContexts(OpenMM::ContextImpl &context);

OpenMM::ContextImpl &implOf(OpenMM::Context &context);

// Wraps the platform's factories for the kernels of those two forces, and for the others that a
// model must hear of or replace. A Context with no model gets the same kernels as before.
void watchKernels(OpenMM::Platform &platform);

} // namespace TorchPlugin

#endif
