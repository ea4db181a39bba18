/* Makes the Nth allocation of the process fail. Include it in one file of a test program. */
#ifndef OMT_TEST_FAILING_ALLOCATOR_H
#define OMT_TEST_FAILING_ALLOCATOR_H

#include <dlfcn.h> /* RTLD_NEXT needs _GNU_SOURCE */
#include <stdbool.h>
#include <stdlib.h>

/* The sanitizers allocate before they are ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

static volatile long allocations_left = -1;

/* Counts from 0. Only that one fails. */
static inline void fail_allocation(long n) {
    allocations_left = n;
}

/* Lets every allocation succeed again, and tells whether one failed. */
static inline bool stop_failing(void) {
    const bool failed = allocations_left < 0;
    allocations_left = -1;
    return failed;
}

UNCHECKED static bool is_due(void) {
    return allocations_left >= 0 && allocations_left-- == 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
UNCHECKED void *malloc(size_t size) {
    static void *(*next)(size_t);
    if (!next)
        *(void **)&next = dlsym(RTLD_NEXT, "malloc");
    return is_due() ? NULL : next(size);
}

UNCHECKED void *calloc(size_t count, size_t size) {
    static void *(*next)(size_t, size_t);
    if (!next)
        *(void **)&next = dlsym(RTLD_NEXT, "calloc");
    return is_due() ? NULL : next(count, size);
}

UNCHECKED void *realloc(void *old, size_t size) {
    static void *(*next)(void *, size_t);
    if (!next)
        *(void **)&next = dlsym(RTLD_NEXT, "realloc");
    return is_due() ? NULL : next(old, size);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#endif
