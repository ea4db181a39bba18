// The members that take or return a torch::jit::Module, used as code written for openmm-torch does.
#include "TorchForce.h"
#include "tests/api/Harness.h"

using namespace OpenMM;
using TorchPlugin::TorchForce;

namespace {

torch::jit::Module makeWell() {
    torch::jit::Module module("Well");
    module.register_buffer("k", torch::full({}, 3.0, torch::kFloat64));
    module.define("def forward(self, x):\n    return self.k * (x * x).sum()\n");
    return module;
}

void testTheModuleIsSavedAsItWas() {
    const torch::jit::Module module = makeWell();
    auto *force = new TorchForce(module, {{"useCUDAGraphs", "false"}});
    module.attr("k").toTensor().fill_(100);
    const TwoAtoms run(force);
    ASSERT_EQUAL(15.0, run.energy());
    ASSERT_EQUAL("false", force->getProperties().at("useCUDAGraphs"));
}

void testGetModule() {
    const TorchForce force(makeWell());
    ASSERT(&force.getModule() == &force.getModule());
    torch::jit::Module module = force.getModule();
    ASSERT_EQUAL(18.0, module.forward({torch::ones({2, 3})}).toTensor().item<double>());
}

} // namespace

int main() {
    return runTests({testTheModuleIsSavedAsItWas, testGetModule});
}
