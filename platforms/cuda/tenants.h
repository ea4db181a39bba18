/* A tenant is one OpenMM Context's share of a primary CUDA context: a handle of its own, and a list
 * of what it has allocated. Every function accepts a real context, or NULL, in place of a tenant.
 */
#ifndef OMT_CUDA_TENANTS_H
#define OMT_CUDA_TENANTS_H

#include "platforms/cuda/driver.h"

#include <stdbool.h>
#include <stdint.h>

OMT_BEGIN_C

typedef enum { OMT_MODULE, OMT_DEVICE_MEMORY, OMT_HOST_MEMORY, OMT_EVENT, OMT_STREAM } omt_resource;

/* The device's primary context, which is then kept for the life of the process. */
CUresult omt_primary_context(CUdevice device, CUcontext *context);

bool omt_tenant_create(CUdevice device, CUcontext *handle);

/* Waits for the device, and frees whatever is still charged to the tenant. */
void omt_tenant_destroy(CUcontext handle);

bool omt_tenant_exists(CUcontext handle);

/* The real context behind a handle. */
CUcontext omt_tenant_context(CUcontext handle);

void omt_tenant_charge(CUcontext handle, omt_resource kind, uintptr_t resource);
void omt_tenant_discharge(omt_resource kind, uintptr_t resource);

OMT_END_C
#endif
