// What a force can be asked about a running Context. The force may be nested in a CustomCVForce or
// an ATMForce. Each function throws OpenMMException, and may be called with Python's lock held.
#ifndef OMT_IN_CONTEXT_H
#define OMT_IN_CONTEXT_H

#include "core/array.h"

#include <string>

namespace OpenMM {
class Context;
}

namespace TorchPlugin {

class TorchForceBase;

// A JSON array with an object for each force in the Context.
std::string statusInContext(OpenMM::Context &context);

// `values` is in host memory.
void writeBufferInContext(const TorchForceBase &force, OpenMM::Context &context,
                          const std::string &name, const omt_array &values);

// The caller frees the result's `data` with free().
omt_array readBufferInContext(const TorchForceBase &force, OpenMM::Context &context,
                              const std::string &name);
omt_array readOutputInContext(const TorchForceBase &force, OpenMM::Context &context,
                              const std::string &name);

} // namespace TorchPlugin

#endif
