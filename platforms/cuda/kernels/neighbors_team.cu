/* How the threads of the neighbour kernel work together. The launch is cooperative, so all blocks
 * are resident at once and may wait for each other. */

#define ALL_LANES 0xffffffffU

OMT_SHARED int laneIndex() {
    return threadIdx.x % OMT_WARP;
}

OMT_SHARED int warpIndex() {
    return threadIdx.x / OMT_WARP;
}

OMT_SHARED int threadInGrid() {
    return blockIdx.x * OMT_BLOCK + threadIdx.x;
}

OMT_SHARED int threadsInGrid() {
    return gridDim.x * OMT_BLOCK;
}

/* The consecutive atoms whose rows this warp handles. */
OMT_SHARED omt_range atomsOfWarp(const omt_neighbor_job &job) {
    const int warps = gridDim.x * OMT_BLOCK_WARPS;
    const int warp = blockIdx.x * OMT_BLOCK_WARPS + warpIndex();
    const int each = job.atoms / warps;
    const int spare = job.atoms % warps;
    return {warp * each + min(warp, spare), each + (warp < spare)};
}

template <typename T>
OMT_SHARED T fromLane(T value, int lane) {
    return __shfl_sync(ALL_LANES, value, lane);
}

OMT_SHARED unsigned sumOverWarp(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    for (int distance = OMT_WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
#endif
}

/* Gives consecutive slots from `next` to the lanes that want one, in order, and advances it. */
OMT_SHARED int takeSlot(bool wanted, int &next) {
    const unsigned lanes = __ballot_sync(ALL_LANES, wanted);
    const int slot = next + __popc(lanes & ((1U << laneIndex()) - 1));
    next += __popc(lanes);
    return slot;
}

OMT_SHARED unsigned long long message(const omt_neighbor_job &job, unsigned count, unsigned flags) {
    return (unsigned long long)job.launch << 32 | flags | count;
}

/* What a meeting tells a thread. */
struct Minutes {
    unsigned before; /* the counts of all earlier warps */
    unsigned total;
    bool raised; /* by any thread */
};

/* A group's sum is one word: its blocks' counts, how many have arrived, and how many raised. */
enum { ARRIVED_SHIFT = 48, RAISED_SHIFT = 56 };

/* Odd and even launches have their own sums, so each clears those of the next. */
OMT_SHARED unsigned long long *sumsOf(const omt_neighbor_job &job, unsigned launch) {
    return job.sums + launch % 2 * OMT_MEETINGS * OMT_MOST_GROUPS;
}

OMT_SHARED void clearNextSums(const omt_neighbor_job &job) {
    static_assert(OMT_MEETINGS * OMT_MOST_GROUPS <= OMT_BLOCK, "one block must clear them all");
    if (threadInGrid() < OMT_MEETINGS * OMT_MOST_GROUPS)
        sumsOf(job, job.launch + 1)[threadInGrid()] = 0;
}

/* Quicker than __threadfence(), which also puts all fences in one order. */
OMT_SHARED void fence() {
#if __CUDA_ARCH__ >= 700
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
    __threadfence();
#endif
}

/* A block's first warp posts its count, and waits for those of all the others. Each lane reads one
 * group's sum and one message of its own group, so the barrier and the prefix sum are a single trip
 * to memory, and few blocks ask for any one line of it. */
OMT_SHARED Minutes confer(const omt_neighbor_job &job, omt_meeting meeting, unsigned count,
                          bool raised) {
    const int lane = laneIndex();
    const int group = blockIdx.x / OMT_GROUP;
    const int seat = blockIdx.x % OMT_GROUP;
    unsigned long long *sums = sumsOf(job, job.launch) + meeting * OMT_MOST_GROUPS;
    volatile unsigned long long *messages = job.messages + meeting * gridDim.x + group * OMT_GROUP;
    if (lane == 0) {
        if (meeting != OMT_COUNTED)
            fence();
        messages[seat] = message(job, count, 0);
        atomicAdd(sums + group,
                  count | 1ULL << ARRIVED_SHIFT | (unsigned long long)raised << RAISED_SHIFT);
    }
    __syncwarp();

    const int members = max(0, min((int)gridDim.x - lane * OMT_GROUP, (int)OMT_GROUP));
    unsigned long long sum = 0;
    unsigned long long word = message(job, 0, 0);
    do {
        if (members > 0)
            sum = *(volatile unsigned long long *)(sums + lane);
        if (lane < seat)
            word = messages[lane];
    } while (__any_sync(ALL_LANES, (unsigned char)(sum >> ARRIVED_SHIFT) != members ||
                                       word >> 32 != job.launch));
    if (meeting != OMT_COUNTED)
        fence();
    const unsigned ofGroup = (unsigned)sum;
    return {sumOverWarp((lane < group ? ofGroup : 0) + ((unsigned)word & OMT_MESSAGE_COUNT)),
            sumOverWarp(ofGroup), __any_sync(ALL_LANES, sum >> RAISED_SHIFT != 0) != 0};
}

/* Waits for every thread of the grid, and adds up their counts. Except at OMT_COUNTED, what was
 * written before the meeting is visible to every block after it. */
OMT_SHARED Minutes meet(const omt_neighbor_job &job, omt_meeting meeting, unsigned count,
                        bool raised) {
    __shared__ unsigned warpCounts[OMT_BLOCK_WARPS];
    __shared__ Minutes heard;
    count = sumOverWarp(count);
    if (laneIndex() == 0)
        warpCounts[warpIndex()] = count;
    raised = __syncthreads_or(raised);

    const unsigned ofWarp = laneIndex() < OMT_BLOCK_WARPS ? warpCounts[laneIndex()] : 0;
    const unsigned ofEarlierWarps = sumOverWarp(laneIndex() < warpIndex() ? ofWarp : 0);
    if (warpIndex() == 0) {
        const Minutes minutes = confer(job, meeting, sumOverWarp(ofWarp), raised);
        if (laneIndex() == 0)
            heard = minutes;
    }
    __syncthreads();
    return {heard.before + ofEarlierWarps, heard.total, heard.raised};
}
