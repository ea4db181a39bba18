#include "core/interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

static struct {
    int (*is_initialized)(void);
    void *(*running_thread)(void);
    void *(*this_thread)(void);
    void *(*save)(void);
    void (*restore)(void *);
} python;

static void find_python(void) {
    *(void **)&python.running_thread = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
    if (!python.running_thread) /* its name before Python 3.13 */
        *(void **)&python.running_thread = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    *(void **)&python.this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    *(void **)&python.save = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    *(void **)&python.restore = dlsym(RTLD_DEFAULT, "PyEval_RestoreThread");
    if (python.running_thread && python.this_thread && python.save && python.restore)
        *(void **)&python.is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
}

void *omt_interpreter_leave(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_python);
    if (!python.is_initialized || !python.is_initialized())
        return NULL;
    const void *running = python.running_thread();
    return running && running == python.this_thread() ? python.save() : NULL;
}

void omt_interpreter_return(void *thread) {
    if (thread)
        python.restore(thread);
}
