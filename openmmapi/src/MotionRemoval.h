// A CMMotionRemover's kernels come between two steps, while the GPU has nothing else to do. They
// change only the velocities, on which no force depends, so a model need not wait for them.
#ifndef OMT_MOTION_REMOVAL_H
#define OMT_MOTION_REMOVAL_H

#include "openmm/KernelImpl.h"
#include "openmm/internal/ContextImpl.h"

namespace TorchPlugin {

// Takes over a CMMotionRemover's kernel, and gives one that lets the Context's models start first.
// The caller owns it.
OpenMM::KernelImpl *postponingRemoval(OpenMM::KernelImpl *kernel, OpenMM::ContextImpl &context);

} // namespace TorchPlugin

#endif
