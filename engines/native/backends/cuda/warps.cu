// What all native kernels build on. The source before this defines `scalar`.

#define OMT_IN_KERNEL
#define OMT_INLINE static __device__ __forceinline__
#define OMT_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
// Without this, taking an argument's address can make every thread copy it.
#if __CUDA_ARCH__ >= 700
#define OMT_ARGUMENT const __grid_constant__
#else
#define OMT_ARGUMENT const
#endif
#define OMT_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

typedef scalar accumulator;

constexpr int LANES = 32;

// A number that selects among generated functions.
template <int N>
struct Index {
    static constexpr int value = N;
};

// Calls body(Index<i>()) for each i from FIRST up to END.
template <int END, int FIRST = 0, class Body>
OMT_INLINE void forEachIndex(Body body) {
    if constexpr (FIRST < END) {
        body(Index<FIRST>());
        forEachIndex<END, FIRST + 1>(body);
    }
}

// Numbers that are loaded or stored at once.
template <int N>
struct alignas(N * sizeof(scalar) < 16 ? N * sizeof(scalar) : 16) Packet {
    scalar at[N];
};

template <int N>
OMT_INLINE Packet<N> loadPacket(const scalar *address) {
    return *(const Packet<N> *)address;
}

// Keeps the compiler from taking an address apart, after which it would build each one near it anew
// in place of adding a constant.
OMT_INLINE const scalar *asBase(const scalar *address) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(address));
#endif
    return address;
}

// For what no kernel writes. Such a load may be moved ahead of stores.
template <int N>
OMT_INLINE Packet<N> loadWeights(const scalar *address) {
#if defined(__CUDA_ARCH__) && OMT_SINGLE_PRECISION
    if constexpr (N == 4) {
        const float4 numbers = __ldg((const float4 *)address);
        return {{numbers.x, numbers.y, numbers.z, numbers.w}};
    } else if constexpr (N == 2) {
        const float2 numbers = __ldg((const float2 *)address);
        return {{numbers.x, numbers.y}};
    } else {
        return {{__ldg(address)}};
    }
#else
    return loadPacket<N>(address);
#endif
}

template <int N>
OMT_INLINE void storePacket(scalar *address, Packet<N> packet) {
    *(Packet<N> *)address = packet;
}

OMT_INLINE int laneIndex() {
    return threadIdx.x % LANES;
}

OMT_INLINE int warpIndex() {
    return threadIdx.x / LANES;
}

template <class T>
OMT_INLINE T acrossLanes(T value, int mask) {
    return __shfl_xor_sync(0xffffffffU, value, mask);
}

// The sum over each run of COUNT lanes.
template <int COUNT = LANES, class T>
OMT_INLINE T sumOverLanes(T value) {
#pragma unroll
    for (int mask = COUNT / 2; mask > 0; mask /= 2)
        value += acrossLanes(value, mask);
    return value;
}

OMT_INLINE unsigned largestOverLanes(unsigned value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(0xffffffffU, value);
#else
    for (int mask = LANES / 2; mask > 0; mask /= 2)
        value = max(value, acrossLanes(value, mask));
    return value;
#endif
}

// N sums over the warp, for the price of about N additions. Lane i gets sum i / (LANES / N).
template <int N, int MASK = LANES / 2>
OMT_INLINE scalar sumEachOverLanes(const scalar (&values)[N]) {
    if constexpr (N == 1) {
        return sumOverLanes<2 * MASK>(values[0]);
    } else {
        const bool upper = laneIndex() & MASK;
        scalar half[N / 2];
        OMT_UNROLLED(i, N / 2) {
            const scalar kept = upper ? values[i + N / 2] : values[i];
            half[i] = kept + acrossLanes(upper ? values[i] : values[i + N / 2], MASK);
        }
        return sumEachOverLanes<N / 2, MASK / 2>(half);
    }
}

// Asks for a line of memory to be brought into the cache.
OMT_INLINE void prefetch(const scalar *address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

#ifdef __CUDA_ARCH__
// A kernel may be launched early. Until every one of its threads has called this, it may read only
// the weights and the list, and write nothing. The next kernel may then start in the same way.
OMT_INLINE void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

OMT_INLINE scalar *sharedMemory() {
    // Copies and tensor cores are several times as slow on rows that straddle two lines.
    extern __shared__ __align__(128) Packet<4> dynamicSharedMemory[];
    return dynamicSharedMemory->at;
}
#endif

// Whether this warp is the last of `count` to come here. It then sees all that they have written.
// `finished` is 0 before and after.
OMT_INLINE bool isLastToFinish(unsigned *finished, unsigned count) {
    int isLast = 0;
    if (laneIndex() == 0) {
        __threadfence();
        isLast = atomicInc(finished, count - 1) == count - 1;
    }
    if (!__any_sync(0xffffffffU, isLast))
        return false;
    __threadfence();
    return true;
}

// One warp of each block gives its block's share. The last to come adds them all, in their order.
OMT_INLINE void sumOverBlocks(double share, double *shares, unsigned *finished, double *total) {
    if (laneIndex() == 0)
        shares[blockIdx.x] = share;
    if (!isLastToFinish(finished, gridDim.x))
        return;
    double sum = 0;
#pragma unroll 8
    for (unsigned block = laneIndex(); block < gridDim.x; block += LANES)
        sum += ((const volatile double *)shares)[block];
    sum = sumOverLanes(sum);
    if (laneIndex() == 0)
        *total = sum;
}
