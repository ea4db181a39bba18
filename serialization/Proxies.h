// Forces to and from XML, as docs/xml-format.md describes it.
#ifndef OMT_PROXIES_H
#define OMT_PROXIES_H

#include "core/model.h"
#include "openmm/serialization/SerializationNode.h"

#include <memory>

namespace TorchPlugin {

struct ModelReleaser {
    void operator()(omt_model *model) const { omt_model_release(model); }
};
using ModelReference = std::unique_ptr<omt_model, ModelReleaser>;

void writeTorchForce(const void *object, OpenMM::SerializationNode &node);
void *readTorchForce(const OpenMM::SerializationNode &node);

void writePythonTorchForce(const void *object, OpenMM::SerializationNode &node);
void *readPythonTorchForce(const OpenMM::SerializationNode &node);

} // namespace TorchPlugin

#endif
