// A force computed by a Python function on tensors.
#ifndef OPENMM_PYTHON_TORCH_FORCE_H
#define OPENMM_PYTHON_TORCH_FORCE_H

#include "TorchForceBase.h"

#include <map>
#include <string>
#include <vector>

namespace TorchPlugin {

/** Calls `compute(state, positions) -> (energy, forces)`. Only Python creates one. */
class PythonTorchForce : public TorchForceBase {
public:
    /** For the plugin's own use. Takes its own reference to `model`, which holds the function. */
    explicit PythonTorchForce(omt_model *model,
                              const std::map<std::string, double> &globalParameters = {},
                              const std::vector<int> &particles = {});

    /** Each parameter's default value, by name. */
    std::map<std::string, double> getGlobalParameters() const;
};

} // namespace TorchPlugin

#endif
