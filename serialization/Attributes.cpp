#include "serialization/Attributes.h"

#include "core/text.h"

#include <climits>

using OpenMM::SerializationNode;

namespace TorchPlugin {
namespace {

constexpr size_t LONGEST_QUOTE = 100;

std::string describe(const SerializationNode &node) {
    return node.getName().empty() ? "the force" : "<" + node.getName() + ">";
}

[[noreturn]] void refuseValue(const SerializationNode &node, const std::string &name,
                              const char *wanted) {
    refuseXml(describe(node) + " has " + name + "=\"" +
              readText(node, name).substr(0, LONGEST_QUOTE) + "\", which is not " + wanted);
}

} // namespace

void refuseXml(const std::string &clause) {
    throw OpenMM::OpenMMException("The force's XML is damaged: " + clause +
                                  ". Correct it, or copy or save it again.");
}

std::string readText(const SerializationNode &node, const std::string &name) {
    if (!node.hasProperty(name))
        refuseXml(describe(node) + " lacks the attribute " + name);
    return node.getStringProperty(name);
}

int readInteger(const SerializationNode &node, const std::string &name) {
    long long value = 0;
    if (!omt_parse_integer(readText(node, name).c_str(), INT_MIN, INT_MAX, &value))
        refuseValue(node, name, "a whole number");
    return static_cast<int>(value);
}

double readReal(const SerializationNode &node, const std::string &name) {
    double value = 0;
    if (!omt_parse_real(readText(node, name).c_str(), &value))
        refuseValue(node, name, "a number");
    return value;
}

bool readFlag(const SerializationNode &node, const std::string &name) {
    bool value = false;
    if (!omt_parse_boolean(node.getStringProperty(name, "0").c_str(), &value))
        refuseValue(node, name, "0 or 1");
    return value;
}

} // namespace TorchPlugin
