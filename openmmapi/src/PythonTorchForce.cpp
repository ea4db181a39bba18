#include "PythonTorchForce.h"

namespace TorchPlugin {

PythonTorchForce::PythonTorchForce(omt_model *model,
                                   const std::map<std::string, double> &globalParameters,
                                   const std::vector<int> &particles)
    : TorchForceBase(model) {
    for (const auto &[name, value] : globalParameters)
        addGlobalParameter(name, value);
    setParticles(particles);
}

std::map<std::string, double> PythonTorchForce::getGlobalParameters() const {
    std::map<std::string, double> parameters;
    for (int i = 0; i < getNumGlobalParameters(); i++)
        parameters[getGlobalParameterName(i)] = getGlobalParameterDefaultValue(i);
    return parameters;
}

} // namespace TorchPlugin
