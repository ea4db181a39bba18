#include "platforms/cuda/tenants.h"

#include <pthread.h>
#include <stdlib.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): handles of every kind are kept as integers. */

enum { MAX_TENANTS = 4096, MAX_DEVICES = 64 };

typedef struct {
    omt_resource kind;
    uintptr_t resource;
} charge;

typedef struct {
    CUcontext context; /* NULL while the entry is free */
    charge *charges;
    size_t count, capacity;
} tenant;

/* A tenant's handle is its address here, so that telling one takes no lock: OpenMM pushes and pops
 * several times a step. */
static tenant tenants[MAX_TENANTS];
static size_t used; /* no entry past this has been */
static CUcontext primaries[MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

CUresult omt_primary_context(CUdevice device, CUcontext *context) {
    if (device < 0 || device >= MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    const CUresult result =
        primaries[device] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&primaries[device], device);
    *context = primaries[device];
    pthread_mutex_unlock(&lock);
    return result;
}

bool omt_tenant_exists(CUcontext handle) {
    return (uintptr_t)handle - (uintptr_t)tenants < sizeof tenants;
}

CUcontext omt_tenant_context(CUcontext handle) {
    return omt_tenant_exists(handle) ? ((const tenant *)handle)->context : handle;
}

bool omt_tenant_create(CUdevice device, CUcontext *handle) {
    CUcontext primary = NULL;
    if (omt_primary_context(device, &primary) != CUDA_SUCCESS)
        return false;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < used && tenants[index].context)
        index++;
    if (index < MAX_TENANTS) {
        tenants[index].context = primary;
        *handle = (CUcontext)&tenants[index];
        used += index == used;
    }
    pthread_mutex_unlock(&lock);
    return index < MAX_TENANTS;
}

static void release(const charge *owed) {
    switch (owed->kind) {
    case OMT_MODULE:
        cuModuleUnload((CUmodule)owed->resource);
        break;
    case OMT_DEVICE_MEMORY:
        cuMemFree(owed->resource);
        break;
    case OMT_HOST_MEMORY:
        cuMemFreeHost((void *)owed->resource);
        break;
    case OMT_EVENT:
        cuEventDestroy((CUevent)owed->resource);
        break;
    case OMT_STREAM:
        cuStreamDestroy((CUstream)owed->resource);
        break;
    }
}

void omt_tenant_destroy(CUcontext handle) {
    if (!omt_tenant_exists(handle))
        return;
    pthread_mutex_lock(&lock);
    const tenant leaving = *(tenant *)handle;
    *(tenant *)handle = (tenant){0};
    pthread_mutex_unlock(&lock);
    if (cuCtxPushCurrent(leaving.context) == CUDA_SUCCESS) {
        cuCtxSynchronize();
        for (size_t i = 0; i < leaving.count; i++)
            release(&leaving.charges[i]);
        cuCtxPopCurrent(NULL);
    }
    free(leaving.charges);
}

/* Without the memory to note a charge, the resource may outlive its tenant; nothing worse. */
void omt_tenant_charge(CUcontext handle, omt_resource kind, uintptr_t resource) {
    if (!omt_tenant_exists(handle))
        return;
    tenant *owner = (tenant *)handle;
    pthread_mutex_lock(&lock);
    if (owner->count == owner->capacity) {
        const size_t capacity = 2 * owner->capacity + 64;
        charge *grown = realloc(owner->charges, capacity * sizeof *grown);
        if (grown) {
            owner->charges = grown;
            owner->capacity = capacity;
        }
    }
    if (owner->count < owner->capacity)
        owner->charges[owner->count++] = (charge){kind, resource};
    pthread_mutex_unlock(&lock);
}

/* OpenMM frees some things with no context current, so every tenant is searched. */
void omt_tenant_discharge(omt_resource kind, uintptr_t resource) {
    pthread_mutex_lock(&lock);
    for (tenant *owner = tenants; owner < tenants + used; owner++)
        for (size_t i = 0; i < owner->count; i++)
            if (owner->charges[i].kind == kind && owner->charges[i].resource == resource)
                owner->charges[i] = owner->charges[--owner->count];
    pthread_mutex_unlock(&lock);
}

/* NOLINTEND(performance-no-int-to-ptr) */
