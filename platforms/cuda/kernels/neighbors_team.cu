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

/* Waits for every thread of the grid, and adds up their counts. Each block posts one message and
 * reads all the others', which makes the barrier and the prefix sum a single trip to memory. Except
 * at OMT_COUNTED, what was written before the meeting is visible to every block after it. */
OMT_SHARED Minutes meet(const omt_neighbor_job &job, omt_meeting meeting, unsigned count,
                        bool raised) {
    __shared__ unsigned warpCounts[OMT_BLOCK_WARPS];
    __shared__ Minutes heard[OMT_BLOCK_WARPS];
    count = sumOverWarp(count);
    if (laneIndex() == 0)
        warpCounts[warpIndex()] = count;
    raised = __syncthreads_or(raised);

    const unsigned ofWarp = laneIndex() < OMT_BLOCK_WARPS ? warpCounts[laneIndex()] : 0;
    const unsigned ofBlock = sumOverWarp(ofWarp);
    const unsigned ofEarlierWarps = sumOverWarp(laneIndex() < warpIndex() ? ofWarp : 0);
    volatile unsigned long long *messages = job.messages + meeting * gridDim.x;
    if (threadIdx.x == 0) {
        if (meeting != OMT_COUNTED)
            __threadfence();
        messages[blockIdx.x] = message(job, ofBlock, raised ? OMT_MESSAGE_RAISED : 0);
    }

    Minutes part = {0, 0, false};
    for (unsigned block = threadIdx.x; block < gridDim.x; block += OMT_BLOCK) {
        unsigned long long word = messages[block];
        while (word >> 32 != job.launch)
            word = messages[block];
        part.before += block < blockIdx.x ? word & OMT_MESSAGE_COUNT : 0;
        part.total += word & OMT_MESSAGE_COUNT;
        part.raised |= (word & OMT_MESSAGE_RAISED) != 0;
    }
    if (meeting != OMT_COUNTED && threadIdx.x < gridDim.x)
        __threadfence();
    part.before = sumOverWarp(part.before);
    part.total = sumOverWarp(part.total);
    if (laneIndex() == 0)
        heard[warpIndex()] = part;
    raised = __syncthreads_or(part.raised);

    part = laneIndex() < OMT_BLOCK_WARPS ? heard[laneIndex()] : Minutes{0, 0, false};
    return {sumOverWarp(part.before) + ofEarlierWarps, sumOverWarp(part.total), raised};
}
