#include "platforms/cuda/neighbors.h"

#include "core/neighbors_rules.h"
#include "platforms/cuda/kernels/neighbors_job.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

extern const char omt_source_neighbors_geometry[], omt_source_neighbors_job[],
    omt_source_neighbors_team[], omt_source_neighbors_build[], omt_source_neighbors[];

enum {
    MOST_BLOCKS = OMT_MOST_GROUPS * OMT_GROUP,
    SPINS_BETWEEN_CHECKS = 1 << 14,
    /* Launch numbers wrap around, so no message may be left lying for that long. */
    LAUNCHES_BETWEEN_BUILDS = 1 << 30,
};

static const char ALLOCATING[] = "allocating the neighbor list";
static const char PREPARING[] = "preparing the neighbor search";
static const char SEARCHING[] = "searching for neighbors";

struct omt_cuda_neighbors {
    omt_neighbor_spec spec;
    CUmodule module;
    CUfunction kernel;
    int blocks;
    CUdeviceptr workspace; /* holds every array whose size is fixed */
    size_t workspace_bytes;
    _Atomic unsigned long long *report;
    omt_neighbor_job job;
    CUstream stream; /* of the last launch */
    bool sound;      /* the last launch is known to have left complete rows and a clear tally */
    omt_neighbor_list list;
};

static omt_status compile_kernel(omt_cuda_neighbors *search, const omt_cuda_compiler *compiler,
                                 omt_error *error) {
    const char *parts[] = {omt_source_neighbors_geometry, omt_source_neighbors_job,
                           omt_source_neighbors_team, omt_source_neighbors_build,
                           omt_source_neighbors};
    enum { PARTS = sizeof parts / sizeof parts[0] };
    size_t starts[PARTS + 1] = {0};
    for (int k = 0; k < PARTS; k++)
        starts[k + 1] = starts[k] + strlen(parts[k]);
    char *source = calloc(starts[PARTS] + 1, 1);
    if (source == NULL)
        return OMT_OUT_OF_MEMORY(error);
    for (int k = 0; k < PARTS; k++)
        memcpy(source + starts[k], parts[k], starts[k + 1] - starts[k]);
    const omt_status status = compiler->compile(compiler->self, source, &search->module, error);
    free(source);
    OMT_TRY(status);
    return omt_cuda_check(cuModuleGetFunction(&search->kernel, search->module, "updateNeighbors"),
                          PREPARING, error);
}

/* A warp for each atom, or as many as can be resident at once. */
static omt_status choose_blocks(omt_cuda_neighbors *search, omt_error *error) {
    CUdevice device = 0;
    int processors = 0;
    int cooperative = 0;
    int each = 0;
    OMT_CUDA(cuCtxGetDevice(&device), PREPARING, error);
    OMT_CUDA(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
             PREPARING, error);
    OMT_CUDA(cuDeviceGetAttribute(&cooperative, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, device),
             PREPARING, error);
    OMT_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, search->kernel, OMT_BLOCK, 0),
             PREPARING, error);
    const int wanted = (search->spec.atoms + OMT_BLOCK_WARPS - 1) / OMT_BLOCK_WARPS;
    const int resident = cooperative ? each * processors : 1;
    const int most = resident < MOST_BLOCKS ? resident : MOST_BLOCKS;
    search->blocks = wanted < most ? wanted : most;
    return OMT_OK;
}

static omt_status allocate_workspace(omt_cuda_neighbors *search, omt_error *error) {
    omt_neighbor_job *job = &search->job;
    const size_t atoms = (size_t)job->atoms;
    const struct {
        unsigned long long *address;
        size_t bytes;
    } arrays[] = {/* from the most aligned to the least */
                  {&job->sites, atoms * sizeof(omt_site)},
                  {&job->built_at, atoms * 3 * sizeof(double)},
                  {&job->buckets, (size_t)job->bucket_count * sizeof(omt_range)},
                  {&job->rows, atoms * sizeof(omt_range)},
                  {&job->messages, (size_t)search->blocks * OMT_MEETINGS * sizeof(uint64_t)},
                  {&job->sums, sizeof(uint64_t) * 2 * OMT_MEETINGS * OMT_MOST_GROUPS},
                  {&job->tally, sizeof(omt_tally)},
                  {&job->seats, atoms * sizeof(int)}};
    enum { ARRAYS = sizeof arrays / sizeof arrays[0] };
    for (int k = 0; k < ARRAYS; k++)
        search->workspace_bytes += arrays[k].bytes;
    OMT_CUDA(cuMemAlloc(&search->workspace, search->workspace_bytes), ALLOCATING, error);
    CUdeviceptr next = search->workspace;
    for (int k = 0; k < ARRAYS; k++) {
        *arrays[k].address = next;
        next += arrays[k].bytes;
    }
    return OMT_OK;
}

static omt_status allocate_report(omt_cuda_neighbors *search, omt_error *error) {
    void *report = NULL;
    OMT_CUDA(cuMemHostAlloc(&report, sizeof *search->report, CU_MEMHOSTALLOC_DEVICEMAP), ALLOCATING,
             error);
    search->report = report;
    atomic_init(search->report, 0);
    return omt_cuda_check(cuMemHostGetDevicePointer(&search->job.report, report, 0), ALLOCATING,
                          error);
}

static omt_status prepare(omt_cuda_neighbors *search, const omt_cuda_compiler *compiler,
                          omt_error *error) {
    CUdevice device = 0;
    size_t memory = 0;
    OMT_CUDA(cuCtxGetDevice(&device), PREPARING, error);
    OMT_CUDA(cuDeviceTotalMem(&memory, device), PREPARING, error);
    search->job.atoms = search->spec.atoms;
    search->job.bucket_count = omt_neighbors_buckets(&search->spec);
    search->job.limit = (int)omt_neighbors_limit(&search->spec, memory);
    search->job.double_shifts = search->spec.dtype == OMT_FLOAT64;
    OMT_TRY(compile_kernel(search, compiler, error));
    OMT_TRY(choose_blocks(search, error));
    OMT_TRY(allocate_workspace(search, error));
    return allocate_report(search, error);
}

omt_status omt_cuda_neighbors_create(const omt_neighbor_spec *spec,
                                     const omt_cuda_compiler *compiler, omt_cuda_neighbors **search,
                                     omt_error *error) {
    OMT_TRY(omt_neighbors_check_spec(spec, error));
    omt_cuda_neighbors *made = calloc(1, sizeof *made);
    if (made == NULL)
        return OMT_OUT_OF_MEMORY(error);
    made->spec = *spec;
    const omt_status status = prepare(made, compiler, error);
    if (status == OMT_OK)
        *search = made;
    else
        omt_cuda_neighbors_free(made);
    return status;
}

static void release(CUdeviceptr *address) {
    if (*address != 0)
        cuMemFree(*address);
    *address = 0;
}

void omt_cuda_neighbors_free(omt_cuda_neighbors *search) {
    if (search == NULL)
        return;
    release(&search->workspace);
    release(&search->job.partners);
    release(&search->job.pairs);
    if (search->report != NULL)
        cuMemFreeHost((void *)search->report);
    if (search->module != NULL)
        cuModuleUnload(search->module);
    free(search);
}

static omt_status enqueue(omt_cuda_neighbors *search, bool stale, omt_error *error) {
    omt_neighbor_job *job = &search->job;
    const bool sound = search->sound;
    search->sound = false;
    if (!sound)
        OMT_CUDA(cuMemsetD8Async(search->workspace, 0, search->workspace_bytes, search->stream),
                 SEARCHING, error);
    job->launch = job->launch == UINT32_MAX ? 2 : job->launch + 1;
    job->stale = stale || !sound || job->launch % LAUNCHES_BETWEEN_BUILDS == 0;
    void *arguments[] = {job};
    const unsigned blocks = (unsigned)search->blocks;
    const CUresult result = blocks == 1
                                ? cuLaunchKernel(search->kernel, blocks, 1, 1, OMT_BLOCK, 1, 1, 0,
                                                 search->stream, arguments, NULL)
                                : cuLaunchCooperativeKernel(search->kernel, blocks, 1, 1, OMT_BLOCK,
                                                            1, 1, 0, search->stream, arguments);
    return omt_cuda_check(result, SEARCHING, error);
}

omt_status omt_cuda_neighbors_launch(omt_cuda_neighbors *search, CUdeviceptr positions,
                                     const double *box, CUstream stream, omt_error *error) {
    omt_neighbor_job *job = &search->job;
    const bool stale = !omt_neighbors_grid_fits(&search->spec, &job->grid, box);
    if (stale)
        OMT_TRY(omt_neighbors_grid(&search->spec, box, job->limit, &job->grid, error));
    job->positions = positions;
    search->stream = stream;
    return enqueue(search, stale, error);
}

/* Spins on the word that the kernel writes, asking now and then whether the stream has failed. */
static omt_status await_report(const omt_cuda_neighbors *search, unsigned *report,
                               omt_error *error) {
    CUresult state = CUDA_ERROR_NOT_READY;
    for (;;) {
        for (int spin = 0; spin < SPINS_BETWEEN_CHECKS; spin++) {
            const unsigned long long word = atomic_load(search->report);
            *report = (unsigned)word;
            if (word >> 32 == search->job.launch)
                return OMT_OK;
        }
        if (state != CUDA_ERROR_NOT_READY) /* an idle stream has nothing more to report */
            return omt_cuda_check(state == CUDA_SUCCESS ? CUDA_ERROR_LAUNCH_FAILED : state,
                                  SEARCHING, error);
        sched_yield();
        state = cuStreamQuery(search->stream);
    }
}

/* Makes room for the rows that the last launch could not complete, or says what else went wrong. */
static omt_status grow_rows(omt_cuda_neighbors *search, omt_error *error) {
    omt_neighbor_job *job = &search->job;
    omt_tally tally;
    OMT_CUDA(cuMemcpyDtoHAsync(&tally, job->tally, sizeof tally, search->stream), SEARCHING, error);
    OMT_CUDA(cuStreamSynchronize(search->stream), SEARCHING, error);
    if (tally.lost > 0)
        return omt_neighbors_lost(job->atoms - tally.lost, error);
    if (tally.found > (unsigned long long)job->limit)
        return omt_neighbors_crowded(&search->spec, error);
    const size_t capacity = (size_t)omt_neighbors_headroom((int64_t)tally.reserved);
    release(&job->partners);
    job->partner_capacity = 0;
    CUdeviceptr block = 0;
    OMT_CUDA(cuMemAlloc(&block, capacity * (sizeof(omt_partner) + sizeof(bool))), ALLOCATING,
             error);
    job->partners = block;
    job->within = block + capacity * sizeof(omt_partner);
    job->partner_capacity = (int)capacity;
    return OMT_OK;
}

/* The old arrays stay unless this succeeds, since a captured graph may still read them. */
static omt_status grow_list(omt_cuda_neighbors *search, int64_t count, omt_error *error) {
    omt_neighbor_job *job = &search->job;
    int64_t capacity = 0;
    CUdeviceptr block = 0;
    OMT_CUDA(cuStreamSynchronize(search->stream), SEARCHING, error);
    OMT_TRY(omt_neighbors_capacity(&search->spec, count, &capacity, error));
    OMT_CUDA(cuMemAlloc(&block, omt_neighbors_list_bytes(&search->spec, capacity)), ALLOCATING,
             error);
    release(&job->pairs);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an omt_array holds device addresses as pointers
    omt_neighbors_lay_out(&search->spec, capacity, (void *)block, &search->list);
    job->pairs = block;
    job->shifts = (CUdeviceptr)search->list.shifts.data;
    job->mask = (CUdeviceptr)search->list.mask.data;
    job->list_capacity = (int)capacity;
    return OMT_OK;
}

omt_status omt_cuda_neighbors_finish(omt_cuda_neighbors *search, omt_neighbor_list *list,
                                     bool *redone, omt_error *error) {
    *redone = false;
    for (;;) {
        unsigned report = 0;
        OMT_TRY(await_report(search, &report, error));
        const int64_t count = report & OMT_MESSAGE_COUNT;
        search->sound = (report & OMT_MESSAGE_RAISED) == 0;
        search->list.builds += search->sound && (report & OMT_MESSAGE_BUILT) != 0;
        if (!search->sound) {
            OMT_TRY(grow_rows(search, error));
        } else if (count > search->list.capacity || search->list.capacity == 0) {
            OMT_TRY(grow_list(search, count, error));
        } else {
            search->list.count = count;
            *list = search->list;
            return OMT_OK;
        }
        *redone = true;
        OMT_TRY(enqueue(search, false, error));
    }
}
