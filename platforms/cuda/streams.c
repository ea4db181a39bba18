#include "platforms/cuda/streams.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct entry {
    struct entry *next;
    CUcontext context;
    omt_stream_use use;
    CUstream stream;
    bool borrowed;
} entry;

static entry *entries;
static pthread_mutex_t entries_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t capture_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static CUresult create(omt_stream_use use, CUstream *stream) {
    if (use == OMT_OPENMM_STREAM)
        return cuStreamCreate(stream, CU_STREAM_DEFAULT);
    /* A model is a long chain of small kernels, none of which should queue behind a large one. */
    int lowest = 0;
    int highest = 0;
    cuCtxGetStreamPriorityRange(&lowest, &highest);
    return cuStreamCreateWithPriority(stream, CU_STREAM_NON_BLOCKING, highest);
}

static omt_status borrow(omt_stream_use use, CUstream *stream, omt_error *error) {
    CUcontext context = NULL;
    OMT_CUDA(cuCtxGetCurrent(&context), "creating a stream", error);
    entry *found = entries;
    while (found && (found->borrowed || found->context != context || found->use != use))
        found = found->next;
    if (!found) {
        CUstream created = NULL;
        OMT_CUDA(create(use, &created), "creating a stream", error);
        found = malloc(sizeof *found);
        if (!found) {
            cuStreamDestroy(created);
            return OMT_OUT_OF_MEMORY(error);
        }
        *found = (entry){entries, context, use, created, false};
        entries = found;
    }
    found->borrowed = true;
    *stream = found->stream;
    return OMT_OK;
}

omt_status omt_stream_borrow(omt_stream_use use, CUstream *stream, omt_error *error) {
    pthread_mutex_lock(&entries_lock);
    const omt_status status = borrow(use, stream, error);
    pthread_mutex_unlock(&entries_lock);
    return status;
}

void omt_stream_return(CUstream stream) {
    pthread_mutex_lock(&entries_lock);
    for (entry *each = entries; each; each = each->next)
        if (each->stream == stream)
            each->borrowed = false;
    pthread_mutex_unlock(&entries_lock);
}

omt_status omt_order_streams(CUstream earlier, CUevent event, CUstream later, omt_error *error) {
    const char *action = "ordering the model's work";
    OMT_CUDA(cuEventRecord(event, earlier), action, error);
    return omt_cuda_check(cuStreamWaitEvent(later, event, 0), action, error);
}

bool omt_default_stream_is_contended(const void *user) {
    static _Thread_local char this_thread;
    static const void *_Atomic last_thread;
    static const void *_Atomic last_user;
    static atomic_bool contended;
    const void *thread = atomic_exchange(&last_thread, &this_thread);
    if (atomic_exchange(&last_user, user) != user && thread && thread != &this_thread)
        contended = true;
    return contended;
}

void omt_capture_lock(void) {
    pthread_mutex_lock(&capture_lock);
}

void omt_capture_unlock(void) {
    pthread_mutex_unlock(&capture_lock);
}
