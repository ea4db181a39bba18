// A dense layer on a large tile, in float32's accuracy at the speed of float16's tensor cores. Each
// factor is the sum of a high and a low float16, and three of their four products are summed.
//
// The weights were split when the model was loaded. They lie as in products.cu, but that a lane's
// first packet has the high halves of its eight weights, and its second the low ones. Word 2h + i
// of a packet has the inputs 4t + 2h and 4t + 2h + 1 of output 2g + i.
//
// The inputs are split here, into output 1 of the step: each packet becomes its four high halves
// and its four low ones. float16 has a short range, so each item is first scaled by a power of two.

OMT_INLINE const omt_matrix_table *matrixOf(const omt_job &job, const omt_step &s) {
    return OMT_PARTICULARS(omt_matrix_table, &job, s.weights[0]);
}

#if OMT_SINGLE_PRECISION
#ifdef __CUDA_ARCH__
OMT_INLINE float packHalves(float first, float second) {
    float pair;
#if __CUDA_ARCH__ >= 800
    asm("{.reg .b32 p; cvt.rn.f16x2.f32 p, %2, %1; mov.b32 %0, p;}"
        : "=f"(pair)
        : "f"(first), "f"(second));
#else
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=f"(pair)
        : "f"(first), "f"(second));
#endif
    return pair;
}

OMT_INLINE Packet<2> unpackHalves(float pair) {
    Packet<2> both;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(both.at[0]), "=f"(both.at[1])
        : "f"(pair));
    return both;
}
#else
OMT_INLINE Packet<2> unpackHalves(float pair) {
    return {{halfAt(pair, 0), halfAt(pair, 1)}};
}
#endif

#if __CUDA_ARCH__ >= 800
// sums += a b, for a 16 by 16 and a 16 by 8 matrix of float16 numbers spread over the warp.
OMT_INLINE void multiplyHalvesOnTensorCores(float (&sums)[4], const float *a, const float *b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#endif

// The factor that restores a slot's results lies in its padding.
OMT_INLINE scalar &restorerOf(const tile &t, int slot) {
    return t.scratch[(slot + 1) * t.slot_step - 1];
}

// The bits of the largest size among numbers. It begins above 0, so that their scale stays finite.
enum : unsigned { LEAST_LARGEST = 20U << 23 };

OMT_INLINE unsigned largestOf(unsigned largest, Packet<4> x) {
    OMT_UNROLLED(k, 4) {
        largest = max(largest, __float_as_uint(x.at[k]) & 0x7fffffffU);
    }
    return largest;
}

// The power of two that brings the largest just below 2^15, and its inverse.
OMT_INLINE float scaleFor(unsigned largest) {
    return __uint_as_float((268 - (largest >> 23)) << 23);
}

OMT_INLINE float restorerFor(unsigned largest) {
    return __uint_as_float(((largest >> 23) - 14) << 23);
}

OMT_INLINE Packet<4> splitIntoHalves(Packet<4> x, float scale) {
    Packet<4> halves;
    OMT_UNROLLED(k, 2) {
        const float first = x.at[2 * k] * scale, second = x.at[2 * k + 1] * scale;
        halves.at[k] = packHalves(first, second);
        const Packet<2> high = unpackHalves(halves.at[k]);
        halves.at[2 + k] = packHalves(first - high.at[0], second - high.at[1]);
    }
    return halves;
}

// A warp reads a whole item before it writes any of it, so the halves may take the input's place.
template <int INPUTS>
OMT_INLINE void splitItem(const tile &t, const omt_step &s, int slot) {
    constexpr int PACKETS = (INPUTS / 4 - 1) / LANES + 1;
    Packet<4> x[PACKETS] = {};
    unsigned largest = LEAST_LARGEST;
    OMT_UNROLLED(i, PACKETS) {
        if (4 * (i * LANES + laneIndex()) < INPUTS)
            x[i] = loadPacket<4>(home_of(&t, &s.in[0], slot) + 4 * (i * LANES + laneIndex()));
        largest = largestOf(largest, x[i]);
    }
    largest = largestOverLanes(largest);
    const float scale = scaleFor(largest);
    __syncwarp();
    if (laneIndex() == 0)
        restorerOf(t, slot) = restorerFor(largest) * matrixOf(*t.job, s)->unit;
    OMT_UNROLLED(i, PACKETS) {
        const Packet<4> halves = splitIntoHalves(x[i], scale);
        if (4 * (i * LANES + laneIndex()) < INPUTS)
            storePacket(home_of(&t, &s.out[1], slot) + 4 * (i * LANES + laneIndex()), halves);
    }
}

// Multiplies STEPS steps of 16 inputs, for STRIPS strips and GROUPS groups of columns.
// inputsOf(step, group, column) is where a column's halves are. add(group, strip, i, part) is given
// parts of the lane's four results, as products.cu orders them.
#ifdef OMT_TENSOR_CORES
// Tensor cores round towards zero, so a long sum is kept off them.
template <int GROUPS, int STEPS, int STRIPS, class Inputs, class Add>
OMT_INLINE void multiplyHalfSteps(const Packet<4> (*weights)[STRIPS][2], Inputs inputsOf, Add add) {
    OMT_UNROLLED(group, GROUPS) {
        float parts[STRIPS][4] = {};
        OMT_UNROLLED(step, STEPS) {
            const Packet<4> x =
                loadPacket<4>(inputsOf(step, group, laneIndex() / 4) + 4 * (laneIndex() % 4));
            OMT_UNROLLED(i, 3 * STRIPS) {
                const int term = i / STRIPS;
                multiplyHalvesOnTensorCores(parts[i % STRIPS],
                                            weights[step][i % STRIPS][term == 0].at,
                                            x.at + 2 * (term == 1));
            }
        }
        OMT_UNROLLED(i, 4 * STRIPS) {
            add(group, i / 4, i % 4, parts[i / 4][i % 4]);
        }
    }
}
#else
OMT_INLINE Packet<2> joinHalves(float high, float low) {
    const Packet<2> highs = unpackHalves(high), lows = unpackHalves(low);
    return {{highs.at[0] + lows.at[0], highs.at[1] + lows.at[1]}};
}

// A lane takes its outputs' other weights from the three lanes beside it.
template <int GROUPS, int STEPS, int STRIPS, class Inputs, class Add>
OMT_INLINE void multiplyHalfSteps(const Packet<4> (*weights)[STRIPS][2], Inputs inputsOf, Add add) {
    OMT_UNROLLED(step, STEPS) {
#pragma unroll 1
        for (int other = 0; other < 4; other++) {
            Packet<2> w[STRIPS][4];
            OMT_UNROLLED(i, 4 * STRIPS) {
                const Packet<4> *parts = weights[step][i / 4];
                w[i / 4][i % 4] = joinHalves(acrossLanes(parts[0].at[i % 4], other),
                                             acrossLanes(parts[1].at[i % 4], other));
            }
            OMT_UNROLLED(i, 2 * GROUPS) {
                const Packet<4> halves =
                    loadPacket<4>(inputsOf(step, i / 2, 2 * (laneIndex() % 4) + i % 2) +
                                  4 * (laneIndex() % 4 ^ other));
                const Packet<2> x[] = {joinHalves(halves.at[0], halves.at[2]),
                                       joinHalves(halves.at[1], halves.at[3])};
                OMT_UNROLLED(k, 4 * STRIPS) {
                    const Packet<2> pair = w[k / 4][k % 4], given = x[k % 4 / 2];
                    add(i / 2, k / 4, k % 2 * 2 + i % 2,
                        pair.at[0] * given.at[0] + pair.at[1] * given.at[1]);
                }
            }
        }
    }
}
#endif

// A warp's part of a layer: STRIPS strips of the outputs for the whole tile, with the weights of
// DEPTH steps on their way.
template <int TILE, int STRIPS, int DEPTH, int INPUTS>
struct HalfProduct {
    static constexpr int GROUPS = (TILE - 1) / COLUMNS + 1;

    const tile &t;
    const omt_step &s;
    const scalar *weights;
    Packet<4> ahead[DEPTH][STRIPS][2];

    // In this order of columns, fewer of a warp's stores meet in one bank.
    __device__ __forceinline__ int slotOf(int group, int column) const {
        return group * COLUMNS + (column ^ (column >> 1 & 1));
    }

    __device__ __forceinline__ const scalar *inputsOf(int group, int column) const {
        const int slot = slotOf(group, column);
        return home_of(&t, &s.out[1], TILE % COLUMNS == 0 ? slot : min(slot, TILE - 1));
    }

    __device__ __forceinline__ void fetch(const scalar *first, int step) {
        OMT_UNROLLED(i, 2 * STRIPS) {
            ahead[step][i / 2][i % 2] = loadWeights<4>(
                first + (i / 2 * STRIP * INPUTS + step * STRIP * STRIP + i % 2 * 4 * LANES));
        }
    }

    __device__ __forceinline__ void open(int strip) {
        weights = asBase(matrixOf(*t.job, s)->values + strip * STRIP * INPUTS + 4 * laneIndex());
        OMT_UNROLLED(step, DEPTH) {
            fetch(weights, step);
        }
    }

    __device__ __forceinline__ void addStep(scalar (&sums)[GROUPS][STRIPS][4], int step,
                                            int input) const {
        multiplyHalfSteps<GROUPS, 1>(
            ahead + step,
            [&](int, int group, int column) { return inputsOf(group, column) + input; },
            [&](int group, int strip, int i, scalar part) { sums[group][strip][i] += part; });
    }

    __device__ __forceinline__ void multiply(int strip) {
        scalar sums[GROUPS][STRIPS][4] = {};
#pragma unroll 1
        for (int next = DEPTH * STRIP; next <= INPUTS; next += DEPTH * STRIP) {
            const scalar *first = asBase(weights + next * STRIP);
            OMT_UNROLLED(step, DEPTH) {
                addStep(sums, step, next + (step - DEPTH) * STRIP);
                if (next < INPUTS)
                    fetch(first, step);
            }
        }
        OMT_UNROLLED(i, 2 * GROUPS) {
            const int slot = slotOf(i / 2, 2 * (laneIndex() % 4) + i % 2);
            if (TILE % COLUMNS != 0 && slot >= TILE)
                continue;
            const scalar restorer = restorerOf(t, slot);
            OMT_UNROLLED(k, STRIPS) {
                const scalar *sum = sums[i / 2][k] + i % 2;
                storePacket(home_of(&t, &s.out[0], slot) + (strip + k) * STRIP +
                                laneIndex() / 4 * 2,
                            Packet<2>{{sum[0] * restorer, sum[2] * restorer}});
            }
        }
    }
};

// A warp takes at most MOST_STRIPS strips at once, and has the weights of AHEAD steps of a strip on
// their way.
template <int TILE, int WARPS, int MOST_STRIPS, int AHEAD, int INPUTS, int OUTPUTS>
OMT_INLINE void multiplyHalves(const tile &t, const omt_step &s) {
    constexpr int EACH = (OUTPUTS / STRIP - 1) / WARPS + 1;
    constexpr int STRIPS = largestDivisor(OUTPUTS / STRIP, EACH < MOST_STRIPS ? EACH : MOST_STRIPS);
    constexpr int DEPTH = largestDivisor(INPUTS / STRIP, AHEAD / STRIPS);
    HalfProduct<TILE, STRIPS, DEPTH, INPUTS> product = {t, s};
    int strip = warpIndex() * STRIPS;
    if (strip < OUTPUTS / STRIP)
        product.open(strip);
    __syncthreads();
    OMT_EACH_SLOT(t, WARPS * LANES) {
        splitItem<INPUTS>(t, s, slot);
    }
    __syncthreads();
#pragma unroll 1
    while (strip < OUTPUTS / STRIP) {
        product.multiply(strip);
        strip += WARPS * STRIPS;
        if (strip < OUTPUTS / STRIP)
            product.open(strip);
    }
}
#endif
