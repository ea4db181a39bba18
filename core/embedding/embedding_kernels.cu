// Electrostatic embedding on a GPU. Every sum has a fixed order, so a run repeats to the bit.

#define EMBEDDING_KERNEL extern "C" __global__ void __launch_bounds__(OMT_EMBEDDING_THREADS, 1)

constexpr int WARP_SIZE = 32;
constexpr int EMBEDDING_WARPS = OMT_EMBEDDING_THREADS / WARP_SIZE;
constexpr int THREADS_PER_LIST = OMT_EMBEDDING_THREADS / OMT_SOURCE_LISTS;
constexpr int SPHERES_AT_ONCE = 64;

template <int COUNT>
static __device__ __forceinline__ void sumOverWarp(double (&sums)[COUNT]) {
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2)
        for (int k = 0; k < COUNT; k++)
            sums[k] += __shfl_xor_sync(0xffffffffU, sums[k], mask);
}

// Thread 0 gets the sums. A block calls it once.
template <int COUNT>
static __device__ __forceinline__ void sumOverBlock(double (&sums)[COUNT]) {
    __shared__ double ofWarp[EMBEDDING_WARPS][COUNT];
    sumOverWarp(sums);
    if (threadIdx.x % WARP_SIZE == 0)
        for (int k = 0; k < COUNT; k++)
            ofWarp[threadIdx.x / WARP_SIZE][k] = sums[k];
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < EMBEDDING_WARPS; warp++)
            for (int k = 0; k < COUNT; k++)
                sums[k] += ofWarp[warp][k];
}

static __device__ __forceinline__ omt_source *listOf(const omt_embedding_job &job, int list) {
    return job.sources + (long long)list * job.list_length;
}

// The whole block calls it. `loaded` is whether an earlier call has left all the spheres at hand.
static __device__ __forceinline__ bool isNear(const omt_embedding_job &job,
                                              const omt_embedding_box &box, const double *position,
                                              bool loaded) {
    __shared__ omt_sphere spheres[SPHERES_AT_ONCE];
    const int count = omt_count_spheres(&job);
    bool near = false;
    for (int first = 0; first < count; first += SPHERES_AT_ONCE) {
        const int batch = min(SPHERES_AT_ONCE, count - first);
        if (!loaded || count > SPHERES_AT_ONCE) {
            __syncthreads();
            if ((int)threadIdx.x < batch)
                spheres[threadIdx.x] = omt_sphere_at(&job, &box, first + threadIdx.x);
            __syncthreads();
        }
        for (int k = 0; k < batch && !near; k++)
            near = omt_sphere_holds(&spheres[k], &box, position);
    }
    return near;
}

// The whole block calls it. Gives each thread that `keeps` its place, and advances `count`.
static __device__ __forceinline__ int placeAmong(bool keeps, int &count) {
    __shared__ int ofWarp[EMBEDDING_WARPS];
    const unsigned kept = __ballot_sync(0xffffffffU, keeps);
    const int lane = threadIdx.x % WARP_SIZE;
    __syncthreads();
    if (lane == 0)
        ofWarp[threadIdx.x / WARP_SIZE] = __popc(kept);
    __syncthreads();
    int place = 0;
    for (int warp = 0; warp < EMBEDDING_WARPS; warp++) {
        if (warp == (int)threadIdx.x / WARP_SIZE)
            place = count + __popc(kept & ((1U << lane) - 1));
        count += ofWarp[warp];
    }
    return place;
}

// A block for each list. Rows are dealt out in turn, since those of a binding site are consecutive.
EMBEDDING_KERNEL listSources(const omt_embedding_job job) {
    const omt_embedding_box box = omt_box_of(&job);
    int count = 0;
    for (int first = 0; first < job.list_length; first += OMT_EMBEDDING_THREADS) {
        const int row = job.first_source + (first + threadIdx.x) * OMT_SOURCE_LISTS + blockIdx.x;
        const bool exists = row < job.rows;
        const omt_source source = omt_source_at(&job, exists ? row : 0);
        const bool near = isNear(job, box, source.position, first > 0);
        const bool keeps = exists && near && source.charge != 0;
        const int place = placeAmong(keeps, count);
        if (keeps)
            listOf(job, blockIdx.x)[place] = source;
        else if (exists)
            for (int axis = 0; axis < 3; axis++)
                job.forces[3LL * row + axis] = 0;
    }
    if (threadIdx.x == 0)
        job.counts[blockIdx.x] = count;
}

// A block for each receiver.
EMBEDDING_KERNEL sumFields(const omt_embedding_job job) {
    const omt_embedding_box box = omt_box_of(&job);
    const int list = threadIdx.x / THREADS_PER_LIST;
    const int count = job.counts[list];
    double sums[4] = {0, 0, 0, 0};
    for (int k = threadIdx.x % THREADS_PER_LIST; k < count; k += THREADS_PER_LIST) {
        const omt_source source = listOf(job, list)[k];
        omt_add_field(&job, &box, blockIdx.x, &source, sums);
    }
    sumOverBlock(sums);
    if (threadIdx.x == 0)
        omt_respond(&job, blockIdx.x, sums);
}

// One block.
EMBEDDING_KERNEL sumEmbeddedEnergy(const omt_embedding_job job) {
    double sums[1] = {0};
    for (int row = threadIdx.x; row < job.num_receivers; row += OMT_EMBEDDING_THREADS)
        sums[0] += job.responses[row].energy;
    sumOverBlock(sums);
    if (threadIdx.x == 0)
        *job.energy = sums[0] + omt_reals_get(job.model_energy, 0);
}

static __device__ __forceinline__ void storeForce(const omt_embedding_job &job, int row,
                                                  const double (&force)[3]) {
    for (int axis = 0; axis < 3; axis++)
        job.forces[3LL * row + axis] = force[axis];
}

static __device__ __forceinline__ void forceOnReceiver(const omt_embedding_job &job,
                                                       const omt_embedding_box &box, int row) {
    const int list = threadIdx.x / THREADS_PER_LIST;
    const int count = job.counts[list];
    double force[3] = {0, 0, 0};
    for (int k = threadIdx.x % THREADS_PER_LIST; k < count; k += THREADS_PER_LIST) {
        const omt_source source = listOf(job, list)[k];
        omt_add_force(&job, &box, row, &source, 1, force);
    }
    if (row >= job.first_source) {
        const omt_source itself = omt_source_at(&job, row);
        for (int other = threadIdx.x; other < job.num_receivers; other += OMT_EMBEDDING_THREADS)
            omt_add_force(&job, &box, other, &itself, -1, force);
    }
    sumOverBlock(force);
    if (threadIdx.x == 0)
        storeForce(job, row, force);
}

// A warp for each source.
static __device__ __forceinline__ void
forcesOnSources(const omt_embedding_job &job, const omt_embedding_box &box, int block, int blocks) {
    const int list = block % OMT_SOURCE_LISTS;
    const int count = job.counts[list];
    const int stride = blocks / OMT_SOURCE_LISTS * EMBEDDING_WARPS;
    const int lane = threadIdx.x % WARP_SIZE;
    const int first = block / OMT_SOURCE_LISTS * EMBEDDING_WARPS + threadIdx.x / WARP_SIZE;
    for (int k = first; k < count; k += stride) {
        const omt_source source = listOf(job, list)[k];
        if (source.row < job.num_receivers)
            continue;
        double force[3] = {0, 0, 0};
        for (int row = lane; row < job.num_receivers; row += WARP_SIZE)
            omt_add_force(&job, &box, row, &source, -1, force);
        sumOverWarp(force);
        if (lane == 0)
            storeForce(job, source.row, force);
    }
}

// A block for each receiver, and then the same number for each list.
EMBEDDING_KERNEL sumEmbeddedForces(const omt_embedding_job job) {
    const omt_embedding_box box = omt_box_of(&job);
    if ((int)blockIdx.x < job.num_receivers)
        forceOnReceiver(job, box, blockIdx.x);
    else
        forcesOnSources(job, box, blockIdx.x - job.num_receivers, gridDim.x - job.num_receivers);
}

// A thread for each component of the model's forces.
EMBEDDING_KERNEL addModelForces(const omt_embedding_job job) {
    const int index = blockIdx.x * OMT_EMBEDDING_THREADS + threadIdx.x;
    if (index < 3 * job.atoms)
        omt_add_model_force(&job, index);
}
