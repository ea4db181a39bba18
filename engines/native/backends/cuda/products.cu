// Products of a matrix with a few vectors, by one warp. The warp computes a strip of 16 outputs.
//
// A strip's weights lie in the order in which tensor cores take them: for each 16 inputs, two
// halves h, each with a packet for every lane (g, t) = (lane / 4, lane % 4). The packet holds
// W[k][2g], W[k][2g + 1], W[k + 1][2g] and W[k + 1][2g + 1], for the input k = 4t + 2h.

constexpr int STRIP = 16;
constexpr int COLUMNS = 8; // vectors in a group

#if __CUDA_ARCH__ >= 800
#define OMT_TENSOR_CORES
// sums += a b, for a 16 by 8 and an 8 by 8 matrix of TF32 numbers spread over the warp.
OMT_INLINE void multiplyOnTensorCores(float (&sums)[4], const float *a, const float *b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// The same for an 8 by 4 and a 4 by 8 matrix of float64 numbers, and two sums.
OMT_INLINE void multiplyOnTensorCores(double *sums, double a, double b) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(a), "d"(b));
}
#endif

#ifdef OMT_TENSOR_CORES
#if OMT_SINGLE_PRECISION
// A float as two TF32 numbers. Rounding the first, rather than cutting it, leaves no bias.
struct Split {
    float high[4], low[4];
};

OMT_INLINE Split split(Packet<4> packet) {
    Split parts;
    OMT_UNROLLED(i, 4) {
        parts.high[i] = __uint_as_float((__float_as_uint(packet.at[i]) + 0x1000U) & 0xffffe000U);
        parts.low[i] = packet.at[i] - parts.high[i];
    }
    return parts;
}

// Adds the part of 16 inputs to STRIPS strips. Tensor cores round towards zero, so the long sum is
// kept off them.
template <int STRIPS>
OMT_INLINE void addSplitProducts(scalar (*sums)[4], const Split (&w)[STRIPS][2], const Split &x) {
    float parts[STRIPS][4] = {};
    OMT_UNROLLED(step, 6) {
        OMT_UNROLLED(strip, STRIPS) {
            const Split &half = w[strip][step % 2];
            multiplyOnTensorCores(parts[strip], step < 2 ? half.low : half.high,
                                  (step / 2 == 1 ? x.low : x.high) + 2 * (step % 2));
        }
    }
    OMT_UNROLLED(i, 4 * STRIPS) {
        sums[i / 4][i % 4] += parts[i / 4][i % 4];
    }
}
#else
// Tensor cores take float64 whole.
typedef Packet<4> Split;

OMT_INLINE Split split(Packet<4> packet) {
    return packet;
}

template <int STRIPS>
OMT_INLINE void addSplitProducts(scalar (*sums)[4], const Split (&w)[STRIPS][2], const Split &x) {
    OMT_UNROLLED(i, 8) {
        OMT_UNROLLED(strip, STRIPS) {
            multiplyOnTensorCores(sums[strip] + i % 2 * 2, w[strip][i / 4].at[i % 4], x.at[i / 2]);
        }
    }
}
#endif

// Adds the part of the 16 inputs from `input` on, whose weights are at `weights`.
template <int GROUPS, class Vector>
OMT_INLINE void addProducts(scalar (&sums)[GROUPS][4], const scalar *weights, Vector vector,
                            int input) {
    const int lane = laneIndex();
    const Split w[1][2] = {{split(loadWeights<4>(weights + 4 * lane)),
                            split(loadWeights<4>(weights + 4 * (LANES + lane)))}};
    OMT_UNROLLED(group, GROUPS) {
        addSplitProducts(sums + group, w,
                         split(loadPacket<4>(vector(group, lane / 4) + input + 4 * (lane % 4))));
    }
}

// The numbers of DEPTH steps of 16 inputs are on their way while those of one are multiplied.
template <int SIZE, int DEPTH, int LENGTH, int GROUPS, int STRIPS, class Vector, class Wait>
OMT_INLINE void addTerms(scalar (&sums)[GROUPS][STRIPS][4], const scalar *strips, int terms,
                         int stride, Vector vector, Wait wait) {
    const scalar *weights = asBase(strips + 4 * laneIndex());
    const scalar *vectors[GROUPS];
    Packet<4> nextW[DEPTH][STRIPS][2], nextX[DEPTH][GROUPS];
    const auto fetchWeights = [&](const scalar *first, int step) {
        OMT_UNROLLED(i, 2 * STRIPS) {
            nextW[step][i / 2][i % 2] = loadWeights<4>(
                first + (i / 2 * STRIP * LENGTH + step * STRIP * STRIP + i % 2 * 4 * LANES));
        }
    };
    OMT_UNROLLED(step, DEPTH) {
        fetchWeights(weights, step);
    }
    OMT_UNROLLED(group, GROUPS) {
        vectors[group] = vector(group, laneIndex() / 4) + 4 * (laneIndex() % 4);
    }
    wait();
    OMT_UNROLLED(i, DEPTH * GROUPS) {
        nextX[i / GROUPS][i % GROUPS] = loadPacket<4>(vectors[i % GROUPS] + i / GROUPS * STRIP);
    }
    const int inputs = terms * SIZE;
#pragma unroll 1
    for (int next = DEPTH * STRIP; next <= inputs; next += DEPTH * STRIP) {
        const bool isLast = next == inputs;
        const int term = next / SIZE;
        const int input = next - term * SIZE;
        const scalar *first = asBase(weights + (term * SIZE * SIZE + input * STRIP));
        OMT_UNROLLED(step, DEPTH) {
            Split w[STRIPS][2];
            OMT_UNROLLED(i, 2 * STRIPS) {
                w[i / 2][i % 2] = split(nextW[step][i / 2][i % 2]);
            }
            if (!isLast)
                fetchWeights(first, step);
            OMT_UNROLLED(group, GROUPS) {
                const Split x = split(nextX[step][group]);
                if (!isLast)
                    nextX[step][group] =
                        loadPacket<4>(vectors[group] + (term * stride + input) + step * STRIP);
                addSplitProducts(sums[group], w, x);
            }
        }
    }
}
#else
template <int GROUPS, class Vector>
OMT_INLINE void addProducts(scalar (&sums)[GROUPS][4], const scalar *weights, Vector vector,
                            int input) {
    const int lane = laneIndex();
#pragma unroll 2
    for (int k = 0; k < STRIP; k += 2) {
        const Packet<4> w =
            loadWeights<4>(weights + 4 * (k / 2 % 2 * LANES + lane / 4 * 4 + k / 4));
        OMT_UNROLLED(group, GROUPS) {
            OMT_UNROLLED(column, 2) {
                const Packet<2> x =
                    loadPacket<2>(vector(group, 2 * (lane % 4) + column) + input + k);
                sums[group][column] += w.at[0] * x.at[0] + w.at[2] * x.at[1];
                sums[group][column + 2] += w.at[1] * x.at[0] + w.at[3] * x.at[1];
            }
        }
    }
}

template <int SIZE, int DEPTH, int LENGTH, int GROUPS, int STRIPS, class Vector, class Wait>
OMT_INLINE void addTerms(scalar (&sums)[GROUPS][STRIPS][4], const scalar *strips, int terms,
                         int stride, Vector vector, Wait wait) {
    wait();
    OMT_UNROLLED(strip, STRIPS) {
        scalar ofStrip[GROUPS][4] = {};
#pragma unroll 1
        for (int next = 0; next < terms * SIZE; next += STRIP) {
            const int term = next / SIZE, input = next % SIZE;
            addProducts(ofStrip,
                        strips + term * SIZE * SIZE + strip * STRIP * LENGTH + input * STRIP,
                        vector, term * stride + input);
        }
        OMT_UNROLLED(i, 4 * GROUPS) {
            sums[i / 4][strip][i % 4] += ofStrip[i / 4][i % 4];
        }
    }
}
#endif

constexpr __device__ int largestDivisor(int number, int most) {
    return most <= 1 ? 1 : number % most == 0 ? most : largestDivisor(number, most - 1);
}

// Sums one or more products, of square matrices of side SIZE that follow each other in `matrices`,
// with vectors that lie `stride` apart, for STRIPS strips from `strip` on. vector(group, column) is
// the first of those vectors. store(group, column, output, packet) is given two outputs at a time.
// Up to AHEAD steps are fetched ahead. With AWAITS, the first weights are on their way before the
// warp waits for the kernel ahead. A single matrix need not be square, and the SIZE inputs may be a
// part of its LENGTH.
template <int SIZE, int GROUPS, int AHEAD, int STRIPS = 1, bool AWAITS = false, int LENGTH = SIZE,
          class Vector, class Store>
OMT_INLINE void multiplyStrips(const scalar *matrices, int strip, int terms, int stride,
                               Vector vector, Store store) {
    scalar sums[GROUPS][STRIPS][4] = {};
    addTerms<SIZE, largestDivisor(SIZE / STRIP, AHEAD * sizeof(float) / sizeof(scalar)), LENGTH>(
        sums, matrices + strip * STRIP * LENGTH, terms, stride, vector, [] {
            if (AWAITS)
                awaitEarlierKernels();
        });
    const int lane = laneIndex();
    OMT_UNROLLED(group, GROUPS) {
        OMT_UNROLLED(i, 2 * STRIPS) {
            const scalar *sum = sums[group][i / 2] + i % 2;
            store(group, 2 * (lane % 4) + i % 2, (strip + i / 2) * STRIP + lane / 4 * 2,
                  Packet<2>{{sum[0], sum[2]}});
        }
    }
}
