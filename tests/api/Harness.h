// What the tests of the C++ API share. They use OpenMM's assertions, which throw.
#ifndef OMT_TEST_HARNESS_H
#define OMT_TEST_HARNESS_H

#include "OpenMM.h"
#include "OpenMMTorchCWrapper.h"
#include "openmm/internal/AssertionUtilities.h"

#include <cstdlib>
#include <initializer_list>
#include <iostream>
#include <memory>

// Two atoms on the Reference platform, at squared distances 1 and 4 from the origin.
struct TwoAtoms {
    OpenMM::System system;
    OpenMM::VerletIntegrator integrator{0.001};
    std::unique_ptr<OpenMM::Context> context;

    explicit TwoAtoms(OpenMM::Force *force) {
        system.addParticle(1);
        system.addParticle(1);
        system.addForce(force);
        context = std::make_unique<OpenMM::Context>(
            system, integrator, OpenMM::Platform::getPlatformByName("Reference"));
        context->setPositions({{1, 0, 0}, {0, 2, 0}});
    }

    double energy() const { return context->getState(OpenMM::State::Energy).getPotentialEnergy(); }
};

template <typename Body>
bool refuses(const std::string &words, Body body) {
    try {
        body();
    } catch (const OpenMM::OpenMMException &error) {
        return std::string(error.what()).find(words) != std::string::npos;
    }
    return false;
}

inline int runTests(std::initializer_list<void (*)()> tests) {
    int status = EXIT_SUCCESS;
    OpenMM::Platform::loadPluginsFromDirectory(OpenMM_Torch_getPluginsDirectory());
    for (const auto test : tests) {
        try {
            test();
        } catch (const std::exception &error) {
            std::cerr << error.what() << '\n';
            status = EXIT_FAILURE;
        }
    }
    return status;
}

#endif
