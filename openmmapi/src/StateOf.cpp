// The State that a PythonTorchForce's function is given. openmmtorch._state calls this.
#include "openmm/State.h"
#include "openmm/internal/ContextImpl.h"

using namespace OpenMM;

// Returns whether there was memory for it.
extern "C" bool omt_fill_state(ContextImpl *context, State *state) noexcept {
    try {
        State::StateBuilder builder(context->getTime(), context->getStepCount());
        Vec3 a;
        Vec3 b;
        Vec3 c;
        context->getPeriodicBoxVectors(a, b, c);
        builder.setPeriodicBoxVectors(a, b, c);
        builder.setParameters(context->getParameters());
        *state = builder.getState();
        return true;
    } catch (const std::exception &) {
        return false;
    }
}
