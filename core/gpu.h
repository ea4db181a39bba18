/* A GPU as the native engine uses it. The CUDA platform provides one, so that the engine links to
 * no driver, and the tests provide one that runs the same kernels on the host. */
#ifndef OMT_GPU_H
#define OMT_GPU_H

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>

OMT_BEGIN_C

/* One launch of a kernel that takes one struct by value. */
typedef struct {
    void *kernel;
    unsigned blocks[2], threads;
    size_t shared_bytes; /* of dynamic shared memory */
    const void *argument;
    /* It may start before the launch ahead of it has ended, and waits for that one itself. */
    bool early;
} omt_launch;

/* What the System's other forces do on the GPU while the model runs. */
typedef enum {
    OMT_GPU_FREE,
    OMT_GPU_BUSY,         /* they fill it */
    OMT_GPU_BUSY_FOR_LONG /* they also take longer than most models do on a small molecule */
} omt_gpu_load;

typedef struct omt_gpu omt_gpu;

struct omt_gpu {
    int processors;
    /* The most that a block may have, which is also about all that a multiprocessor has. */
    size_t shared_bytes;
    bool starts_early; /* whether `omt_launch.early` has an effect */
    omt_gpu_load load;

    /* `source` is CUDA that includes no header. */
    omt_status (*compile)(const omt_gpu *gpu, const char *source, void **module, omt_error *error);
    /* `shared_bytes` is what the kernel's launches will ask for. */
    omt_status (*find)(void *module, const char *name, size_t shared_bytes, void **kernel,
                       omt_error *error);
    void (*unload)(void *module);

    omt_status (*allocate)(size_t bytes, void **memory, omt_error *error);
    void (*release)(void *memory); /* waits for the work that may use it */
    /* Returns once the bytes are there. */
    omt_status (*upload)(void *memory, const void *bytes, size_t size, void *stream,
                         omt_error *error);
    omt_status (*launch)(const omt_launch *launch, void *stream, omt_error *error);
    /* What is queued on the stream `later` from now on waits for all that `earlier` has so far. */
    omt_status (*order)(const omt_gpu *gpu, void *earlier, void *later, omt_error *error);
    void *branch; /* a second stream, for work that can run beside the model's */
};

OMT_END_C
#endif
