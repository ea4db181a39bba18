#include "platforms/cuda/stand_ins.h"

#include <pthread.h>
#include <stdlib.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): handles of every kind are kept as integers. */

enum { MAX_STAND_INS = 4096, MAX_DEVICES = 64 };

typedef struct {
    omt_resource kind;
    uintptr_t resource;
} allocation;

typedef struct {
    CUcontext context; /* NULL while the entry is free */
    CUstream stream;
    allocation *allocations;
    size_t count, capacity;
} stand_in;

/* A stand-in's handle is its address here, so that telling one takes no lock: OpenMM pushes and
 * pops several times a step. */
static stand_in stand_ins[MAX_STAND_INS];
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

bool omt_stand_in_exists(CUcontext handle) {
    return (uintptr_t)handle - (uintptr_t)stand_ins < sizeof stand_ins;
}

CUcontext omt_stand_in_context(CUcontext handle) {
    return omt_stand_in_exists(handle) ? ((const stand_in *)handle)->context : handle;
}

CUstream omt_stand_in_stream(CUcontext handle) {
    return omt_stand_in_exists(handle) ? ((const stand_in *)handle)->stream : NULL;
}

void omt_stand_in_move(CUcontext handle, CUstream stream) {
    if (omt_stand_in_exists(handle))
        ((stand_in *)handle)->stream = stream;
}

bool omt_stand_in_create(CUdevice device, CUcontext *handle) {
    CUcontext primary = NULL;
    if (omt_primary_context(device, &primary) != CUDA_SUCCESS)
        return false;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < used && stand_ins[index].context)
        index++;
    if (index < MAX_STAND_INS) {
        stand_ins[index].context = primary;
        *handle = (CUcontext)&stand_ins[index];
        used += index == used;
    }
    pthread_mutex_unlock(&lock);
    return index < MAX_STAND_INS;
}

static void release(const allocation *made) {
    switch (made->kind) {
    case OMT_MODULE:
        cuModuleUnload((CUmodule)made->resource);
        break;
    case OMT_DEVICE_MEMORY:
        cuMemFree(made->resource);
        break;
    case OMT_HOST_MEMORY:
        cuMemFreeHost((void *)made->resource);
        break;
    case OMT_EVENT:
        cuEventDestroy((CUevent)made->resource);
        break;
    case OMT_STREAM:
        cuStreamDestroy((CUstream)made->resource);
        break;
    }
}

void omt_stand_in_destroy(CUcontext handle) {
    if (!omt_stand_in_exists(handle))
        return;
    pthread_mutex_lock(&lock);
    const stand_in leaving = *(stand_in *)handle;
    *(stand_in *)handle = (stand_in){0};
    pthread_mutex_unlock(&lock);
    if (cuCtxPushCurrent(leaving.context) == CUDA_SUCCESS) {
        cuCtxSynchronize();
        for (size_t i = 0; i < leaving.count; i++)
            release(&leaving.allocations[i]);
        cuCtxPopCurrent(NULL);
    }
    free(leaving.allocations);
}

/* Without the memory to record it, a resource may outlive its stand-in; nothing worse. */
void omt_stand_in_record(CUcontext handle, omt_resource kind, uintptr_t resource) {
    if (!omt_stand_in_exists(handle))
        return;
    stand_in *owner = (stand_in *)handle;
    pthread_mutex_lock(&lock);
    if (owner->count == owner->capacity) {
        const size_t capacity = 2 * owner->capacity + 64;
        allocation *grown = realloc(owner->allocations, capacity * sizeof *grown);
        if (grown) {
            owner->allocations = grown;
            owner->capacity = capacity;
        }
    }
    if (owner->count < owner->capacity)
        owner->allocations[owner->count++] = (allocation){kind, resource};
    pthread_mutex_unlock(&lock);
}

/* OpenMM frees some things with no context current, so every stand-in is searched. */
void omt_stand_in_forget(omt_resource kind, uintptr_t resource) {
    pthread_mutex_lock(&lock);
    for (stand_in *owner = stand_ins; owner < stand_ins + used; owner++)
        for (size_t i = 0; i < owner->count; i++)
            if (owner->allocations[i].kind == kind && owner->allocations[i].resource == resource)
                owner->allocations[i] = owner->allocations[--owner->count];
    pthread_mutex_unlock(&lock);
}

/* NOLINTEND(performance-no-int-to-ptr) */
