// As much of CUDA as the native kernels use, on the host. Each thread of a block is a fiber, which
// runs until it has to wait for others. This is read ahead of the kernels' source.
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads, blocks)

namespace fibers {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16;

struct Barrier {
    unsigned arrived, round;
};

struct Fiber {
    jmp_buf state;
    bool started, finished;
    const Barrier *barrier; // that it waits at, or null
    unsigned round;
    unsigned exchanges;
};

static Fiber threads[MOST_THREADS];
static Barrier blockBarrier, warpBarriers[MOST_THREADS / WARP], earlierKernels;
static jmp_buf scheduler;
static void (*body)();
static void (*endEarlierKernels)(); // or null, once they have ended
static void *shared;

} // namespace fibers

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

namespace fibers {

static void wait(Barrier &barrier, unsigned count) {
    Fiber &self = threads[threadIdx.x];
    self.barrier = &barrier;
    self.round = barrier.round;
    if (++barrier.arrived == count)
        barrier = {0, barrier.round + 1};
    if (_setjmp(self.state) == 0)
        _longjmp(scheduler, 1);
}

static void start() {
    body();
    threads[threadIdx.x].finished = true;
    _longjmp(scheduler, 1);
}

static void resume(unsigned thread) {
    static char stacks[MOST_THREADS][STACK_BYTES];
    threadIdx.x = thread;
    if (_setjmp(scheduler) != 0)
        return;
    if (threads[thread].started)
        _longjmp(threads[thread].state, 1);
    threads[thread].started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK_BYTES};
    makecontext(&context, start, 0);
    setcontext(&context);
}

// Each warp runs as far as it can before the next, which exposes a missing barrier.
static bool advance(unsigned warp) {
    bool advanced = false;
    for (unsigned lane = 0, idle = 0; idle < WARP; lane = (lane + 1) % WARP) {
        const Fiber &fiber = threads[warp * WARP + lane];
        idle++;
        if (fiber.finished || (fiber.barrier && fiber.barrier->round == fiber.round))
            continue;
        resume(warp * WARP + lane);
        idle = 0;
        advanced = true;
    }
    return advanced;
}

// Returns false if the threads wait for each other for ever.
static bool runBlock(bool reversed) {
    const unsigned warps = blockDim.x / WARP;
    memset(threads, 0, blockDim.x * sizeof(Fiber));
    for (bool advanced = true; advanced;) {
        advanced = false;
        for (unsigned warp = 0; warp < warps; warp++)
            advanced |= advance(reversed ? warps - 1 - warp : warp);
        // The earlier kernels end as late as they can.
        if (!advanced && endEarlierKernels && earlierKernels.arrived > 0) {
            endEarlierKernels();
            endEarlierKernels = nullptr;
            earlierKernels = {0, earlierKernels.round + 1};
            advanced = true;
        }
    }
    for (unsigned thread = 0; thread < blockDim.x; thread++)
        if (!threads[thread].finished)
            return false;
    return true;
}

// What each lane of the warp gave.
template <class T>
static const T *exchange(const T &value) {
    static T values[2][MOST_THREADS];
    T *row = values[threads[threadIdx.x].exchanges++ % 2];
    row[threadIdx.x] = value;
    wait(warpBarriers[threadIdx.x / WARP], WARP);
    return row + threadIdx.x / WARP * WARP;
}

} // namespace fibers

static void __syncthreads() {
    fibers::wait(fibers::blockBarrier, blockDim.x);
}

static void __syncwarp() {
    fibers::wait(fibers::warpBarriers[threadIdx.x / fibers::WARP], fibers::WARP);
}

static void __threadfence() {}

static void awaitEarlierKernels() {
    if (fibers::endEarlierKernels)
        fibers::wait(fibers::earlierKernels, fibers::MOST_THREADS + 1);
}

template <class T>
static T __shfl_xor_sync(unsigned /*lanes*/, T value, int mask) {
    return fibers::exchange(value)[threadIdx.x % fibers::WARP ^ mask];
}

static bool __any_sync(unsigned /*lanes*/, bool value) {
    return memchr(fibers::exchange(value), true, fibers::WARP) != nullptr;
}

static unsigned __ballot_sync(unsigned /*lanes*/, bool value) {
    const bool *values = fibers::exchange(value);
    unsigned bits = 0;
    for (unsigned lane = 0; lane < fibers::WARP; lane++)
        bits |= (unsigned)values[lane] << lane;
    return bits;
}

static int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

template <class T>
static T min(T a, T b) {
    return a < b ? a : b;
}

template <class T>
static T max(T a, T b) {
    return a > b ? a : b;
}

static void atomicAdd(unsigned long long *sum, unsigned long long value) {
    *sum += value;
}

static int atomicAdd(int *sum, int value) {
    return (*sum += value) - value;
}

static void atomicMax(unsigned *largest, unsigned value) {
    *largest = max(*largest, value);
}

static unsigned atomicInc(unsigned *count, unsigned last) {
    const unsigned old = *count;
    *count = old >= last ? 0 : old + 1;
    return old;
}

static unsigned __float_as_uint(float value) {
    return __builtin_bit_cast(unsigned, value);
}

static float __uint_as_float(unsigned bits) {
    return __builtin_bit_cast(float, bits);
}

template <class T>
static T sinpi(T x) {
    return (T)sin(M_PI * x);
}

template <class T>
static T cospi(T x) {
    return (T)cos(M_PI * x);
}

// The bits of the nearest float16. Not every compiler has that type.
static unsigned toHalf(float x) {
    const unsigned sign = __float_as_uint(x) >> 31 << 15;
    const int exponent = max(ilogbf(x), -14);
    if (!(fabsf(x) < 65520))
        return sign | (isnan(x) ? 0x7e00 : 0x7c00);
    return sign | ((unsigned)rintf(ldexpf(fabsf(x), 10 - exponent)) + ((exponent + 14) << 10));
}

// Two float16 numbers in the bits of a float.
static float packHalves(float first, float second) {
    return __uint_as_float(toHalf(first) | toHalf(second) << 16);
}

static float halfAt(float pair, unsigned index) {
    const unsigned bits = __float_as_uint(pair) >> 16 * index;
    const unsigned sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        return __uint_as_float(sign | 0x7f800000 | rest);
    return __uint_as_float(sign | rest) * 0x1p112F;
}

#ifdef OMT_TENSOR_CORES
// mma.m16n8k16 for float16.
static void multiplyHalvesOnTensorCores(float (&sums)[4], const float *a, const float *b) {
    struct Fragments {
        float a[4], b[2];
    };
    const auto at = [](float pair, unsigned k) { return (double)halfAt(pair, k % 2); };
    const Fragments *lanes = fibers::exchange(Fragments{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
    const unsigned group = threadIdx.x % fibers::WARP / 4, place = threadIdx.x % 4;
    for (unsigned i = 0; i < 4; i++) {
        double sum = sums[i];
        for (unsigned k = 0; k < 16; k++)
            sum += at(lanes[4 * group + k / 2 % 4].a[i / 2 + k / 8 * 2], k) *
                   at(lanes[4 * (2 * place + i % 2) + k / 2 % 4].b[k / 8], k);
        sums[i] = (float)sum;
    }
}

// mma.m16n8k8 for TF32, which ignores the low 13 bits of its factors.
static void multiplyOnTensorCores(float (&sums)[4], const float *a, const float *b) {
    struct Fragments {
        float a[4], b[2];
    };
    const auto cut = [](float x) { return (double)__uint_as_float(__float_as_uint(x) & ~0x1fffU); };
    const Fragments *lanes = fibers::exchange(Fragments{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
    const unsigned group = threadIdx.x % fibers::WARP / 4, place = threadIdx.x % 4;
    for (unsigned i = 0; i < 4; i++) {
        double sum = sums[i];
        for (unsigned k = 0; k < 8; k++)
            sum += cut(lanes[4 * group + k % 4].a[i / 2 + k / 4 * 2]) *
                   cut(lanes[4 * (2 * place + i % 2) + k % 4].b[k / 4]);
        sums[i] = (float)sum;
    }
}

// mma.m8n8k4 for float64.
static void multiplyOnTensorCores(double *sums, double a, double b) {
    struct Fragments {
        double a, b;
    };
    const Fragments *lanes = fibers::exchange(Fragments{a, b});
    const unsigned group = threadIdx.x % fibers::WARP / 4, place = threadIdx.x % 4;
    for (unsigned i = 0; i < 8; i++)
        sums[i / 4] += lanes[4 * group + i % 4].a * lanes[4 * (2 * place + i / 4) + i % 4].b;
}
#endif

#ifdef OMT_WARP_GROUPS
// A warp's part of wgmma.m64nNk16 for float16.
template <int GROUPS>
static void multiplyInWarpGroup(float (&sums)[GROUPS][4], const float *a, const float *b,
                                bool adding) {
    if (!adding)
        memset(sums, 0, sizeof sums);
    for (unsigned group = 0; group < GROUPS; group++) {
        const float *words = b + 4 * fibers::WARP * group + threadIdx.x % fibers::WARP;
        const float pair[] = {words[0], words[fibers::WARP]};
        multiplyHalvesOnTensorCores(sums[group], a, pair);
    }
}

template <class Sums, class Factors, class Begin>
static void runWarpGroup(Sums & /*sums*/, Factors & /*factors*/, Begin begin) {
    begin();
}
#endif

#define sharedMemory() ((scalar *)fibers::shared)

// Blocks run in turn, with shared memory full of NaN. Returns false if one never ends.
// A kernel that starts early has `endEarlierKernels`, which is called when it can go no further.
extern "C" bool runGrid(void (*body)(), const unsigned blocks[2], unsigned threads,
                        size_t sharedBytes, bool reversed, void (*endEarlierKernels)()) {
    const unsigned count = blocks[0] * blocks[1];
    const size_t guard = 4096;
    fibers::body = body;
    fibers::endEarlierKernels = endEarlierKernels;
    fibers::shared = aligned_alloc(guard, (sharedBytes / guard + 2) * guard);
    gridDim = {blocks[0], blocks[1]};
    blockDim = {threads, 1};
    bool ended = threads <= fibers::MOST_THREADS;
    for (unsigned i = 0; i < count && ended; i++) {
        const unsigned block = reversed ? count - 1 - i : i;
        blockIdx = {block % blocks[0], block / blocks[0]};
        memset(fibers::shared, 0xff, sharedBytes + guard);
        ended = fibers::runBlock(reversed);
        for (size_t k = 0; k < guard; k++)
            ended = ended && ((unsigned char *)fibers::shared)[sharedBytes + k] == 0xff;
    }
    free(fibers::shared);
    return ended;
}

// Defines what runGrid() takes, for a kernel whose argument is at `kernelArgument`.
extern "C" {
const void *kernelArgument;
}

template <class Argument>
static void callKernel(void (*kernel)(Argument)) {
    kernel(*(const Argument *)kernelArgument);
}
