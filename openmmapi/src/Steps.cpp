#include "openmmapi/src/Steps.h"

#include "openmm/BrownianIntegrator.h"
#include "openmm/CompoundIntegrator.h"
#include "openmm/LangevinMiddleIntegrator.h"
#include "openmm/VariableLangevinIntegrator.h"
#include "openmm/VariableVerletIntegrator.h"
#include "openmm/VerletIntegrator.h"
#include "openmm/kernels.h"
#include "openmmapi/src/Check.h"
#include "openmmapi/src/Nesting.h"
#include "openmmapi/src/TorchForceImpl.h"

#include <algorithm>
#include <deque>

using namespace OpenMM;

namespace TorchPlugin {
namespace {

const Integrator &currentIntegrator(ContextImpl &context) {
    const Integrator *integrator = &context.getIntegrator();
    while (const auto *compound = dynamic_cast<const CompoundIntegrator *>(integrator))
        integrator = &compound->getIntegrator(compound->getCurrentIntegrator());
    return *integrator;
}

template <typename... Kinds>
bool isOneOf(const Integrator &integrator) {
    return ((dynamic_cast<const Kinds *>(&integrator) != nullptr) || ...);
}

// An integrator as a program. One of OpenMM's own is a leapfrog, or has no fixed Newtonian step.
class Program {
public:
    explicit Program(const Integrator &integrator)
        : groups(integrator.getIntegrationForceGroups()) {
        if (const auto *custom = dynamic_cast<const CustomIntegrator *>(&integrator))
            for (int i = 0; i < custom->getNumComputations(); i++)
                addLine(*custom, i);
        else if (!isOneOf<VariableVerletIntegrator, VariableLangevinIntegrator, BrownianIntegrator>(
                     integrator))
            lines = {{OMT_COMPUTE, "v", "v + dt*f/m"}, {OMT_COMPUTE, "x", "x + dt*v"}};
    }

    int substeps(int group) const {
        const omt_program program = view();
        return omt_program_substeps(&program, group);
    }

    bool readsDerivatives() const {
        const omt_program program = view();
        return omt_program_reads_derivatives(&program);
    }

    bool updatesContextState = false;

private:
    omt_program view() const { return {lines.data(), static_cast<int>(lines.size()), groups}; }

    void addLine(const CustomIntegrator &integrator, int index) {
        CustomIntegrator::ComputationType type{};
        std::string &variable = texts.emplace_back();
        std::string &expression = texts.emplace_back();
        integrator.getComputationStep(index, type, variable, expression);
        updatesContextState |= type == CustomIntegrator::UpdateContextState;
        omt_instruction line{OMT_COMPUTE, variable.c_str(), expression.c_str()};
        if (type == CustomIntegrator::IfBlockStart)
            line.kind = OMT_BEGIN_IF;
        else if (type == CustomIntegrator::WhileBlockStart)
            line.kind = OMT_BEGIN_WHILE;
        else if (type == CustomIntegrator::BlockEnd)
            line.kind = OMT_END_BLOCK;
        lines.push_back(line);
    }

    unsigned groups;
    std::deque<std::string> texts; // never moves what `lines` points at
    std::vector<omt_instruction> lines;
};

int outermostGroupOf(const TorchForceImpl &force, ContextImpl &root) {
    for (const FoundForce &found : findTorchForces(root))
        if (found.impl == &force)
            return found.group;
    return 0;
}

// For each particle, how often in a step the model holds it, or a bond in a faster force group.
std::vector<int> substepsOfParticles(ContextImpl &root, const Program &program, int ofModel) {
    std::vector<int> substeps(root.getSystem().getNumParticles(), ofModel);
    for (const ForceImpl *force : root.getForceImpls()) {
        const int count = program.substeps(force->getOwner().getForceGroup());
        if (count > ofModel)
            for (const auto &[first, second] : force->getBondedParticles())
                for (const int particle : {first, second})
                    substeps[particle] = std::max(substeps[particle], count);
    }
    return substeps;
}

std::vector<bool> constrainedParticles(const System &system) {
    std::vector<bool> constrained(system.getNumParticles());
    for (int i = 0; i < system.getNumConstraints(); i++) {
        int first = 0;
        int second = 0;
        double length = 0;
        system.getConstraintParameters(i, first, second, length);
        constrained[first] = constrained[second] = true;
    }
    return constrained;
}

double lightestHeavyAtom(const System &system, const omt_settings *settings) {
    double lightest = INFINITY;
    for (int atom = 0; atom < settings->num_atomic_numbers; atom++) {
        const double mass = system.getParticleMass(omt_settings_particle(settings, atom));
        if (settings->atomic_numbers[atom] > 1 && mass > 0)
            lightest = std::min(lightest, mass);
    }
    return lightest;
}

std::optional<omt_free_hydrogen> fastestHydrogen(ContextImpl &root, TorchForceImpl &force,
                                                 const Program &program) {
    const omt_settings *settings = force.getKernel().session().settings;
    const int ofModel = settings->checks_step ? program.substeps(outermostGroupOf(force, root)) : 0;
    if (ofModel == 0)
        return {};
    const std::vector<int> substeps = substepsOfParticles(root, program, ofModel);
    const std::vector<bool> constrained = constrainedParticles(root.getSystem());
    const double partner = lightestHeavyAtom(root.getSystem(), settings);
    std::optional<omt_free_hydrogen> fastest;
    for (int atom = 0; atom < settings->num_atomic_numbers; atom++) {
        const int particle = omt_settings_particle(settings, atom);
        const omt_free_hydrogen each{particle, root.getSystem().getParticleMass(particle), partner,
                                     substeps[particle]};
        if (settings->atomic_numbers[atom] == 1 && each.mass > 0 && !constrained[particle] &&
            (!fastest || omt_longest_step(&each) < omt_longest_step(&*fastest)))
            fastest = each;
    }
    return fastest;
}

// A force with no energy, which a Context has besides those of its System.
class StepRelay : public ForceImpl {
public:
    void initialize(ContextImpl & /*context*/) override {}
    const Force &getOwner() const override { return owner; }
    double calcForcesAndEnergy(ContextImpl & /*context*/, bool /*forces*/, bool /*energy*/,
                               int /*groups*/) override {
        return 0;
    }
    std::map<std::string, double> getDefaultParameters() override { return {}; }
    std::vector<std::string> getKernelNames() override { return {}; }

    using ForceImpl::updateContextState;
    void updateContextState(ContextImpl &context, bool & /*forcesInvalid*/) override {
        if (forces.empty())
            forces = findTorchForces(context);
        for (const FoundForce &force : forces)
            if (force.nested)
                force.impl->beginStep();
    }

private:
    struct Owner : Force {
        ForceImpl *createImpl() const override { return nullptr; }
    } owner;
    std::vector<FoundForce> forces;
};

class AnnouncingKernel : public IntegrateCustomStepKernel {
public:
    AnnouncingKernel(KernelImpl *kernel, const Platform &platform, std::vector<FoundForce> forces)
        : IntegrateCustomStepKernel(Name(), platform), handle(kernel),
          original(handle.getAs<IntegrateCustomStepKernel>()), forces(std::move(forces)) {}

    void initialize(const System &system, const CustomIntegrator &integrator) override {
        if (Program(integrator).updatesContextState)
            forces.clear();
        original.initialize(system, integrator);
    }
    void execute(ContextImpl &context, CustomIntegrator &integrator, bool &valid) override {
        for (const FoundForce &force : forces)
            force.impl->beginStep();
        original.execute(context, integrator, valid);
    }
    double computeKineticEnergy(ContextImpl &context, CustomIntegrator &integrator,
                                bool &valid) override {
        return original.computeKineticEnergy(context, integrator, valid);
    }
    void getGlobalVariables(ContextImpl &context, std::vector<double> &values) const override {
        original.getGlobalVariables(context, values);
    }
    void setGlobalVariables(ContextImpl &context, const std::vector<double> &values) override {
        original.setGlobalVariables(context, values);
    }
    void getPerDofVariable(ContextImpl &context, int index,
                           std::vector<Vec3> &values) const override {
        original.getPerDofVariable(context, index, values);
    }
    void setPerDofVariable(ContextImpl &context, int index,
                           const std::vector<Vec3> &values) override {
        original.setPerDofVariable(context, index, values);
    }

private:
    Kernel handle;
    IntegrateCustomStepKernel &original;
    std::vector<FoundForce> forces; // those to tell
};

} // namespace

void Stepping::check(ContextImpl &root, TorchForceImpl &force) {
    const Integrator &integrator = currentIntegrator(root);
    const std::pair key{&integrator, integrator.getIntegrationForceGroups()};
    if (examined.count(key) == 0) {
        const Program program(integrator);
        examined.emplace(
            key, Findings{program.readsDerivatives(), fastestHydrogen(root, force, program)});
    }
    const auto &[reads, fastest] = examined.at(key);
    derivatives = reads;
    omt_error error;
    if (fastest)
        TorchPlugin::check(omt_check_step(&*fastest, integrator.getStepSize(), &error), error);
}

bool evaluatesForcesFirst(ContextImpl &context) {
    return isOneOf<LangevinMiddleIntegrator, VerletIntegrator>(currentIntegrator(context));
}

void announceStepsToNestedForces(ContextImpl &context) {
    std::vector<ForceImpl *> &forces = context.getForceImpls();
    if (dynamic_cast<StepRelay *>(forces.back()) == nullptr)
        forces.push_back(new StepRelay()); // the Context deletes it
}

KernelImpl *announcingSteps(KernelImpl *kernel, ContextImpl &context) {
    std::vector<FoundForce> forces = findTorchForces(context);
    if (forces.empty())
        return kernel;
    return new AnnouncingKernel(kernel, context.getPlatform(), std::move(forces));
}

} // namespace TorchPlugin
