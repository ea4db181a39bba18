// Strict readers of attributes. OpenMM's own read what they cannot parse as 0.
#ifndef OMT_ATTRIBUTES_H
#define OMT_ATTRIBUTES_H

#include "openmm/serialization/SerializationNode.h"

#include <string>

namespace TorchPlugin {

std::string readText(const OpenMM::SerializationNode &node, const std::string &name);
int readInteger(const OpenMM::SerializationNode &node, const std::string &name);
double readReal(const OpenMM::SerializationNode &node, const std::string &name);

/** False if the attribute is absent. */
bool readFlag(const OpenMM::SerializationNode &node, const std::string &name);

/** Throws an error that says the XML is damaged. `clause` says how. */
[[noreturn]] void refuseXml(const std::string &clause);

} // namespace TorchPlugin

#endif
