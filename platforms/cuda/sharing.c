#include "platforms/cuda/sharing.h"

#include "core/imports.h"
#include "core/interpreter.h"
#include "core/settings.h"
#include "core/text.h"
#include "platforms/cuda/overlap.h"
#include "platforms/cuda/stand_ins.h"
#include "platforms/cuda/streams.h"

#include <stdint.h>

enum { STACK_DEPTH = 64 };

static const void *openmm_library;

/* The handles that OpenMM has pushed on this thread. It expects each back when it pops. */
static _Thread_local CUcontext pushed[STACK_DEPTH];
static _Thread_local int depth;

static CUcontext top(void) {
    return depth > 0 && depth <= STACK_DEPTH ? pushed[depth - 1] : NULL;
}

static bool is_enabled(void) {
    return !omt_is_turned_off("OPENMMTORCH_SHARE_CUDA_CONTEXT");
}

static CUresult pushed_if(CUresult result, CUcontext context) {
    if (result == CUDA_SUCCESS && ++depth <= STACK_DEPTH)
        pushed[depth - 1] = context;
    return result;
}

static CUresult push(CUcontext context) {
    return pushed_if(cuCtxPushCurrent(omt_stand_in_context(context)), context);
}

static CUresult pop(CUcontext *context) {
    CUcontext popped = NULL;
    const CUresult result = cuCtxPopCurrent(&popped);
    if (top() && omt_stand_in_context(top()) == popped)
        popped = top();
    if (result == CUDA_SUCCESS && depth > 0)
        depth--;
    if (context)
        *context = popped;
    return result;
}

static CUresult set_current(CUcontext context) {
    const CUresult result = cuCtxSetCurrent(omt_stand_in_context(context));
    if (result == CUDA_SUCCESS && depth > 0)
        depth--;
    return pushed_if(result, context);
}

/* OpenMM for CUDA 12 imports the first, and for CUDA 13 the second, which older drivers lack. */
CUresult omt_cu_create_v2(CUcontext *context, unsigned flags,
                          CUdevice device) __asm__("cuCtxCreate_v2");
CUresult omt_cu_create_v4(CUcontext *context, void *parameters, unsigned flags,
                          CUdevice device) __asm__("cuCtxCreate_v4") __attribute__((weak));

static bool create_stand_in(CUcontext *context, CUdevice device) {
    return is_enabled() && omt_settings_exist() && omt_stand_in_create(device, context);
}

/* Like the driver's, these leave the new context current. */
static CUresult create_v2(CUcontext *context, unsigned flags, CUdevice device) {
    if (create_stand_in(context, device))
        return push(*context);
    const CUresult result = omt_cu_create_v2(context, flags, device);
    return pushed_if(result, *context);
}

static CUresult create_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
    if (create_stand_in(context, device))
        return push(*context);
    const CUresult result = omt_cu_create_v4(context, parameters, flags, device);
    return pushed_if(result, *context);
}

static void *lock_out_captures(void) {
    void *python = omt_interpreter_leave();
    omt_capture_lock();
    return python;
}

static void admit_captures(void *python) {
    omt_capture_unlock();
    omt_interpreter_return(python);
}

static CUresult destroy(CUcontext context) {
    if (!omt_stand_in_exists(context))
        return cuCtxDestroy(context);
    void *python = lock_out_captures();
    omt_stand_in_destroy(context);
    admit_captures(python);
    return CUDA_SUCCESS;
}

/* With several devices, OpenMM's worker threads call this while the caller waits, perhaps holding
 * Python's lock, which a thread that is capturing may need. So it cannot take the capture lock, and
 * waits for the default stream instead: that is the one the work was queued on. */
static CUresult synchronize(void) {
    return omt_stand_in_exists(top()) ? cuStreamSynchronize(NULL) : cuCtxSynchronize();
}

/* OpenMM's blocking copies use the default stream, where they would wait for every other Context
 * and hold all of them up. Each reading of an energy makes one. */
static CUresult download(void *target, CUdeviceptr source, size_t bytes) {
    CUstream stream = omt_stand_in_stream(top());
    if (!stream)
        return cuMemcpyDtoH(target, source, bytes);
    const CUresult result = cuMemcpyDtoHAsync(target, source, bytes, stream);
    return result == CUDA_SUCCESS ? cuStreamSynchronize(stream) : result;
}

static CUresult upload(CUdeviceptr target, const void *source, size_t bytes) {
    CUstream stream = omt_stand_in_stream(top());
    if (!stream)
        return cuMemcpyHtoD(target, source, bytes);
    const CUresult result = cuMemcpyHtoDAsync(target, source, bytes, stream);
    return result == CUDA_SUCCESS ? cuStreamSynchronize(stream) : result;
}

/* PyTorch's kernels would inherit OpenMM's preference. */
static CUresult set_cache_config(CUfunc_cache preference) {
    return omt_stand_in_exists(top()) ? CUDA_SUCCESS : cuCtxSetCacheConfig(preference);
}

static CUresult get_kernel(CUfunction *kernel, CUmodule module, const char *name) {
    const CUresult result = cuModuleGetFunction(kernel, module, name);
    if (result == CUDA_SUCCESS && omt_stand_in_exists(top()))
        omt_overlap_prepare_kernel(*kernel);
    return result;
}

/* Between primary contexts, access outlives the Context that enabled it. */
static CUresult enable_peer_access(CUcontext peer, unsigned flags) {
    const CUresult result = cuCtxEnablePeerAccess(omt_stand_in_context(peer), flags);
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
}

static CUresult recorded(CUresult result, omt_resource kind, uintptr_t handle) {
    if (result == CUDA_SUCCESS)
        omt_stand_in_record(top(), kind, handle);
    return result;
}

static CUresult load_module(CUmodule *module, const char *path) {
    const CUresult result = cuModuleLoad(module, path);
    return recorded(result, OMT_MODULE, (uintptr_t)*module);
}

static CUresult load_module_data(CUmodule *module, const void *image, unsigned count,
                                 CUjit_option *options, void **values) {
    const CUresult result = cuModuleLoadDataEx(module, image, count, options, values);
    return recorded(result, OMT_MODULE, (uintptr_t)*module);
}

static CUresult allocate(CUdeviceptr *memory, size_t bytes) {
    const CUresult result = cuMemAlloc(memory, bytes);
    return recorded(result, OMT_DEVICE_MEMORY, *memory);
}

static CUresult allocate_host(void **memory, size_t bytes, unsigned flags) {
    const CUresult result = cuMemHostAlloc(memory, bytes, flags);
    return recorded(result, OMT_HOST_MEMORY, (uintptr_t)*memory);
}

static CUresult create_event(CUevent *event, unsigned flags) {
    const CUresult result = cuEventCreate(event, flags);
    return recorded(result, OMT_EVENT, (uintptr_t)*event);
}

static CUresult create_stream(CUstream *stream, unsigned flags) {
    const CUresult result = cuStreamCreate(stream, flags);
    return recorded(result, OMT_STREAM, (uintptr_t)*stream);
}

static CUresult release(CUdeviceptr memory) {
    omt_stand_in_forget(OMT_DEVICE_MEMORY, memory);
    return cuMemFree(memory);
}

static CUresult release_host(void *memory) {
    omt_stand_in_forget(OMT_HOST_MEMORY, (uintptr_t)memory);
    return cuMemFreeHost(memory);
}

static CUresult destroy_event(CUevent event) {
    omt_stand_in_forget(OMT_EVENT, (uintptr_t)event);
    return cuEventDestroy(event);
}

static CUresult destroy_stream(CUstream stream) {
    omt_stand_in_forget(OMT_STREAM, (uintptr_t)stream);
    return cuStreamDestroy(stream);
}

/* cuda.h maps each of these names to the same symbol in CUDA 12 and 13. */
#define QUOTE(symbol) #symbol
#define IMPORT(function, replacement)                                                              \
    { QUOTE(function), (void (*)(void))(1 ? (replacement) : (function)) }

static void redirect(void) {
    omt_import imports[] = {
        IMPORT(cuCtxPopCurrent, pop),
        IMPORT(cuCtxPushCurrent, push),
        IMPORT(cuCtxSetCurrent, set_current),
        IMPORT(cuCtxDestroy, destroy),
        IMPORT(cuCtxSynchronize, synchronize),
        IMPORT(cuMemcpyDtoH, download),
        IMPORT(cuMemcpyHtoD, upload),
        IMPORT(cuCtxSetCacheConfig, set_cache_config),
        IMPORT(cuModuleGetFunction, get_kernel),
        IMPORT(cuCtxEnablePeerAccess, enable_peer_access),
        IMPORT(cuMemFree, release),
        IMPORT(cuMemFreeHost, release_host),
        IMPORT(cuEventDestroy, destroy_event),
        IMPORT(cuStreamDestroy, destroy_stream),
        IMPORT(cuModuleLoad, load_module),
        IMPORT(cuModuleLoadDataEx, load_module_data),
        IMPORT(cuMemAlloc, allocate),
        IMPORT(cuMemHostAlloc, allocate_host),
        IMPORT(cuEventCreate, create_event),
        IMPORT(cuStreamCreate, create_stream),
        {"cuCtxCreate_v2",
         (void (*)(void))create_v2}, /* last: a thread may be creating a Context */
    };
    enum { COUNT = sizeof imports / sizeof *imports };
    if (!is_enabled() || omt_imports_replace(openmm_library, imports, COUNT))
        return;
    imports[COUNT - 1] = (omt_import){"cuCtxCreate_v4", (void (*)(void))create_v4};
    omt_imports_replace(openmm_library, imports, COUNT);
}

void omt_sharing_arm(const void *inside) {
    openmm_library = inside;
    omt_settings_on_first(redirect);
}
