#include "platforms/cuda/driver.h"

#include <string.h>

/* Without it, NVRTC takes a generic lambda for a host function. */
#define PLAIN_OPTIONS "-default-device"

/* Hopper's fastest products need a target of their own, which replaces the one that OpenMM names
 * before it. */
const char *omt_cuda_options(int major) {
    return major == 9 ? PLAIN_OPTIONS " -arch=compute_90a" : PLAIN_OPTIONS;
}

/* NVRTC 12.6 and earlier refuse a second target. */
const char *omt_cuda_other_options(const char *failure) {
    return strstr(failure, "(-arch) defined more than once") ? PLAIN_OPTIONS : NULL;
}

omt_status omt_cuda_check(CUresult result, const char *action, omt_error *error) {
    if (result == CUDA_SUCCESS)
        return OMT_OK;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return OMT_FAIL(error, OMT_NO_MEMORY,
                        "The GPU ran out of memory while %s. Delete Contexts or tensors that are "
                        "no longer needed, and try again.",
                        action);
    const char *name = "unknown error";
    const char *text = "";
    cuGetErrorName(result, &name);
    cuGetErrorString(result, &text);
    return OMT_FAIL(error, OMT_UNAVAILABLE,
                    "CUDA failed while %s: %s (%s). If a kernel has faulted, this process cannot "
                    "use the GPU again and must be restarted. 'python -m openmmtorch doctor' "
                    "checks the installation.",
                    action, text, name);
}
