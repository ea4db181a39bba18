#include "openmmapi/src/TorchForceImpl.h"

#include "core/buffers.h"
#include "openmmapi/src/Check.h"
#include "openmmapi/src/Nesting.h"

using namespace OpenMM;

namespace TorchPlugin {

ForceImpl *TorchForceBase::createImpl() const {
    return new TorchForceImpl(*this);
}

TorchForceImpl::~TorchForceImpl() {
    const WithoutPython unlocked;
    handle = Kernel();
}

void TorchForceImpl::initialize(ContextImpl &context) {
    const WithoutPython unlocked;
    root = &context;
    ContextImpl *minimized = currentMinimization().context;
    servesMinimizer = minimized != nullptr && &minimized->getPlatform() != &context.getPlatform();
    omt_settings settings = owner.getSettings(); // borrows every list
    if (servesMinimizer)                         // for a few evaluations, compiling does not pay
        settings.compile = false;
    handle = context.getPlatform().createKernel(TorchKernel::Name(), context);
    kernel = &handle.getAs<TorchKernel>();
    kernel->initialize(owner, settings);
}

void TorchForceImpl::updateContextState(ContextImpl & /*context*/, bool & /*forcesInvalid*/) {
    kernel->beginStep();
}

double TorchForceImpl::calcForcesAndEnergy(ContextImpl & /*context*/, bool includeForces,
                                           bool includeEnergy, int groups) {
    if (!isIn(owner, groups))
        return 0;
    const WithoutPython unlocked;
    if (servesMinimizer)
        copyBuffersFromMinimizedContext();
    const double energy = kernel->execute(includeForces, includeEnergy);
    kernel->session().report.evaluations++;
    return energy;
}

std::map<std::string, double> TorchForceImpl::getDefaultParameters() {
    const omt_settings &settings = owner.getSettings();
    std::map<std::string, double> defaults;
    for (int i = 0; i < settings.parameters.count; i++)
        defaults[settings.parameters.items[i]] = settings.defaults[i];
    return defaults;
}

void TorchForceImpl::nestIn(ContextImpl &outer, bool displaced) {
    root = &outer;
    kernel->nestIn(outer, displaced);
}

// On huge forces the minimizer turns to a Context of its own on the CPU, to which it copies the
// positions and parameters but nothing that was set with setBufferInContext().
void TorchForceImpl::copyBuffersFromMinimizedContext() {
    const Minimization minimization = currentMinimization();
    if (minimization.context == nullptr || minimization.run == copiedForRun ||
        &minimization.context->getSystem() != &root->getSystem())
        return;
    const std::vector<FoundForce> originals = findTorchForces(*minimization.context);
    const std::vector<FoundForce> copies = findTorchForces(*root);
    for (size_t i = 0; i < copies.size(); i++) {
        if (copies[i].impl != this)
            continue;
        TorchKernel &original = originals.at(i).impl->getKernel();
        const omt_session &from = original.session();
        const omt_session &to = kernel->session();
        original.withModel([&] {
            omt_error error;
            check(omt_buffers_copy(from.engine, from.live, to.engine, to.live, &error), error);
        });
    }
    copiedForRun = minimization.run;
}

} // namespace TorchPlugin
