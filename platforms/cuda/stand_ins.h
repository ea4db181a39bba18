/* A stand-in is one OpenMM Context's share of a primary CUDA context: a handle of its own, and a
 * list of what it has allocated. Every function accepts a real context, or NULL, in place of a
 * stand-in.
 */
#ifndef OMT_CUDA_STAND_INS_H
#define OMT_CUDA_STAND_INS_H

#include "platforms/cuda/driver.h"

#include <stdbool.h>
#include <stdint.h>

OMT_BEGIN_C

typedef enum { OMT_MODULE, OMT_DEVICE_MEMORY, OMT_HOST_MEMORY, OMT_EVENT, OMT_STREAM } omt_resource;

/* The device's primary context, which is then kept for the life of the process. */
CUresult omt_primary_context(CUdevice device, CUcontext *context);

bool omt_stand_in_create(CUdevice device, CUcontext *handle);

/* Waits for the device, and frees whatever is still recorded under the stand-in. */
void omt_stand_in_destroy(CUcontext handle);

bool omt_stand_in_exists(CUcontext handle);

/* The real context behind a handle. */
CUcontext omt_stand_in_context(CUcontext handle);

/* The stream that the Context has moved to from the default one, or NULL. Only the thread that is
 * using the Context may call these. */
CUstream omt_stand_in_stream(CUcontext handle);
void omt_stand_in_move(CUcontext handle, CUstream stream);

void omt_stand_in_record(CUcontext handle, omt_resource kind, uintptr_t resource);
void omt_stand_in_forget(omt_resource kind, uintptr_t resource);

OMT_END_C
#endif
