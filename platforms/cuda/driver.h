/* The CUDA driver's errors as ours, and the way to its compiler. */
#ifndef OMT_CUDA_DRIVER_H
#define OMT_CUDA_DRIVER_H

#include "core/error.h"

#include <cuda.h>

OMT_BEGIN_C

/* Compiles CUDA source for the GPU present, and loads it into the current context. The caller
 * unloads the module. OpenMM does the compiling, and puts its own typedefs (real, mixed) and macros
 * before the source, which can include no header. */
typedef struct {
    omt_status (*compile)(void *self, const char *source, CUmodule *module, omt_error *error);
    void *self;
} omt_cuda_compiler;

/* What the compiler is given, in place of OpenMM's fast math, for a GPU's major version. */
const char *omt_cuda_options(int major);

/* What to try after the compiler's message `failure`, or NULL if the options were not at fault. */
const char *omt_cuda_other_options(const char *failure);

/* `action` completes "CUDA failed while ...". */
omt_status omt_cuda_check(CUresult result, const char *action, omt_error *error);

/* Returns from the calling function if the driver call fails. */
#define OMT_CUDA(call, action, error) OMT_TRY(omt_cuda_check(call, action, error))

OMT_END_C
#endif
