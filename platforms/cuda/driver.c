#include "platforms/cuda/driver.h"

/* Without the first, NVRTC takes a generic lambda for a host function. Hopper's fastest products
 * need a target of their own, which replaces the one that OpenMM names before it. */
const char *omt_cuda_options(int major) {
    return major == 9 ? "-default-device -arch=compute_90a" : "-default-device";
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
