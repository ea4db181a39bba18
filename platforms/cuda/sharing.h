/* Makes OpenMM run in the CUDA context that PyTorch uses.
 *
 * OpenMM creates a CUDA context for each Context, PyTorch uses the device's primary one, and the
 * GPU takes hundreds of microseconds a step to switch between two. OpenMM has no setting for this,
 * so its CUDA library's calls to the driver are redirected here. Asked to create a context, we give
 * it a stand-in for the primary one; asked to destroy that, we free what OpenMM allocated under it
 * and left for the driver to free.
 *
 * Only Contexts created while a TorchForce exists are affected. OPENMMTORCH_SHARE_CUDA_CONTEXT=0
 * turns this off, and so does a library that does not import what is expected. The force then runs
 * in two contexts, with waits on the host between them. */
#ifndef OMT_CUDA_SHARING_H
#define OMT_CUDA_SHARING_H

#include "core/error.h"

OMT_BEGIN_C

/* Takes effect once a force exists. `inside` is any address in OpenMM's CUDA library. */
void omt_sharing_arm(const void *inside);

OMT_END_C
#endif
