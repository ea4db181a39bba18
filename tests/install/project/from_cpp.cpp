// Evaluates a module made with LibTorch, after a trip through XML.
#include <OpenMM.h>
#include <TorchForce.h>
#include <iostream>
#include <sstream>

using namespace OpenMM;

static double evaluate() {
    torch::jit::Module module("Well");
    module.define("def forward(self, x):\n    return (x * x).sum()\n");
    const TorchPlugin::TorchForce force(module);
    std::stringstream xml;
    XmlSerializer::serialize<Force>(&force, "Force", xml);

    System system;
    system.addParticle(1);
    system.addForce(XmlSerializer::deserialize<Force>(xml));
    VerletIntegrator integrator(0.001);
    Context context(system, integrator, Platform::getPlatformByName("Reference"));
    context.setPositions({Vec3(1, 2, 3)});
    return context.getState(State::Energy).getPotentialEnergy();
}

int main() {
    Platform::loadPluginsFromDirectory(OPENMM_PLUGINS);
    Platform::loadPluginsFromDirectory(TORCH_PLUGINS);
    const double energy = evaluate();
    std::cout << "from C++: " << energy << " kJ/mol\n";
    return energy == 14 ? 0 : 1;
}
