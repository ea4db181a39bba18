// What operators/tile.h asks of a back end, on a GPU. A thread has one channel, a warp has one
// item, and a block has one structure. The blocks of one structure each make all its sums.

typedef scalar vector;
constexpr int VECTOR = 1;

#define OMT_EACH_LANE(i, first, end)                                                               \
    for (int next = first, i; i = next + laneIndex(), next < (end); next += LANES)                 \
        if (i < (end))
#define OMT_EACH_MEMBER(i, first, end)                                                             \
    _Pragma("unroll 8") for (int i = (first) + warpIndex(); i < (end); i += blockDim.x / LANES)
#define OMT_EACH_OF_SHARE(job, i, first, end)                                                      \
    for (int i = (first) + blockIdx.x / (job)->structures * (blockDim.x / LANES) + warpIndex();    \
         i < (end); i += gridDim.x / (job)->structures * (blockDim.x / LANES))
#define OMT_EACH_THREAD(i, first, end)                                                             \
    for (int i = (first) + threadIdx.x; i < (end); i += blockDim.x)
#define OMT_EACH_WARP(i, first, end)                                                               \
    _Pragma("unroll 1") for (int i = (first) + warpIndex(); i < (end); i += blockDim.x / LANES)
#define OMT_EACH_VECTOR(channel, width)                                                            \
    _Pragma("unroll") for (int slice = 0, channel;                                                 \
                           channel = slice * LANES + laneIndex(), slice < (width) / LANES;         \
                           slice++)
#define OMT_REPEAT OMT_UNROLLED
#define sum_vectors sumOverLanes
// Unlike sin and cos, these have no branch for huge arguments.
#define sin_pi sinpi
#define cos_pi cospi
#define sum_lanes sumOverLanes
#define await_threads __syncthreads
#define await_inputs awaitEarlierKernels
#define count_up(count) atomicAdd(count, 1)

OMT_INLINE scalar sum_for_lane(const scalar (&values)[LANES], int count, int) {
    return count == 1 ? sumOverLanes(values[0]) : sumEachOverLanes(values);
}

OMT_INLINE void sum_members(vector *sums, int count) {
    __shared__ scalar parts[3][LANES][LANES];
    OMT_UNROLLED(k, count) {
        parts[k][warpIndex()][laneIndex()] = sums[k];
        sums[k] = 0;
    }
    __syncthreads();
#pragma unroll 8
    for (unsigned warp = 0; warp < blockDim.x / LANES; warp++)
        OMT_UNROLLED(k, count) {
            sums[k] += parts[k][warp][laneIndex()];
        }
}

OMT_INLINE const scalar *as_aligned(const scalar *address) {
    return (const scalar *)__builtin_assume_aligned(address, 16);
}

OMT_INLINE vector load_weights(const scalar *address) {
    return loadWeights<1>(address).at[0];
}

OMT_INLINE scalar inverse_root(scalar x) {
#ifdef __CUDA_ARCH__
    return rsqrt(x);
#else
    return 1 / sqrt(x);
#endif
}

// Float32 takes the fast functions, which are right to two units in the last place. An exponential
// loses more only where it is far too small to matter.
OMT_INLINE vector exponential(vector x) {
#if defined(__CUDA_ARCH__) && OMT_SINGLE_PRECISION
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
    return x;
#else
    return exp(x);
#endif
}

OMT_INLINE vector sigmoid(vector x) {
#if defined(__CUDA_ARCH__) && OMT_SINGLE_PRECISION
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + exponential(-x)));
    return x;
#else
    return 1 / (1 + exp(-x));
#endif
}

OMT_INLINE vector sign_of(vector x) {
    return x < 0 ? -1 : 1;
}

OMT_INLINE vector smaller(vector x, scalar bound) {
    return x > bound ? bound : x;
}

OMT_INLINE vector unless_negative(vector x, vector test) {
    return test < 0 ? 0 : x;
}

OMT_INLINE vector square_root(vector x) {
    return sqrt(x);
}

// A base near 1 would be rounded, and the power would magnify that, so the exponent's whole part
// is raised on deficits. The fast function has only the fraction.
OMT_INLINE vector raise_complement(vector deficit, double exponent) {
    const int whole = (int)exponent;
    const scalar fraction = exponent - whole;
#if defined(__CUDA_ARCH__) && OMT_SINGLE_PRECISION
    const scalar part = fraction > 0 ? __powf(fabs(1 - deficit), fraction) : 1;
#else
    const scalar part = fraction > 0 ? pow(fabs(1 - deficit), fraction) : 1;
#endif
    scalar power = 1;
    OMT_UNROLLED(bit, OMT_EXPONENT_BITS) {
        if (whole >> bit & 1)
            power -= power * deficit;
        deficit *= 2 - deficit;
    }
    return part * power;
}

// A knot is laid out as interpolation.cu has it. There are three paths, or one.
OMT_INLINE void read_splines(const scalar *splines, int paths, int width, int channel, int knot,
                             const scalar *weights, vector *values) {
    const scalar *slice = splines + (knot * width + channel / LANES * LANES) * paths;
    const scalar *pairs = asBase(slice + 2 * (channel % LANES));
    const scalar *singles = asBase(slice + (paths - 1) * LANES + channel % LANES);
    OMT_UNROLLED(path, paths) {
        values[path] = 0;
    }
    OMT_UNROLLED(k, OMT_SPLINE_ORDER) {
        if (paths > 1) {
            const Packet<2> pair = loadWeights<2>(pairs + k * paths * width);
            values[0] += weights[k] * pair.at[0];
            values[1] += weights[k] * pair.at[1];
        }
        values[paths - 1] += weights[k] * load_weights(singles + k * paths * width);
    }
}
