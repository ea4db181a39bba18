// The product of a warp's 16 items with a run of STEPS times 16 rows of a matrix.
//
// Lane (g, t) = (lane / 4, lane % 4) has the items g and g + 8, and of each step their inputs 4t to
// 4t + 3. The weights are in shared memory, as [STEPS, GROUPS, 8 columns, 16 inputs]. The lane's
// sums of a group are those of the columns 2t and 2t + 1, first for one item and then for the
// other.
//
// In float32 both factors are in halves, as in half_products.cu, but an item is scaled by the
// inputs of the run alone. A group's step is then four matrices of 8 columns by 4 words: the
// high halves of the inputs 4t and 4t + 1, those of the next two, and the low halves of both.

#if OMT_SINGLE_PRECISION && defined(__CUDA_ARCH_FEAT_SM90_ALL)
// Hopper's tensor cores reach their full rate only when the four warps of a group multiply
// together, and read the weights from shared memory themselves.
#define OMT_WARP_GROUPS

#define OMT_FOUR_SUMS(g) "+f"(sums[g][0]), "+f"(sums[g][1]), "+f"(sums[g][2]), "+f"(sums[g][3])
#define OMT_SUMS_FROM(g)                                                                           \
    OMT_FOUR_SUMS(g), OMT_FOUR_SUMS(g + 1), OMT_FOUR_SUMS(g + 2), OMT_FOUR_SUMS(g + 3)
#define OMT_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OMT_FIRST_32                                                                               \
    OMT_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "   \
                 "%31"
#define OMT_FIRST_48                                                                               \
    OMT_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, "   \
                 "%47"
#define OMT_FIRST_64                                                                               \
    OMT_FIRST_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, "   \
                 "%63"
#define OMT_GROUP_PRODUCT(columns, results, factors, adds, ...)                                    \
    asm volatile(                                                                                  \
        "{.reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #columns    \
        "k16.f32.f16.f16 {" results "}, " factors ", p, 1, 1, 0;}"                                 \
        : __VA_ARGS__                                                                              \
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),      \
          "r"(__float_as_uint(a[3])), "l"(descriptor), "r"((int)adding))

// Begins sums = a b, or sums += a b. `b` is the first group's high or low halves.
template <int GROUPS>
OMT_INLINE void multiplyInWarpGroup(float (&sums)[GROUPS][4], const float *a, const float *b,
                                    bool adding) {
    // The address, and the distances to the next inputs and the next group, in units of 16 bytes.
    const unsigned long long descriptor =
        ((unsigned)__cvta_generic_to_shared(b) / 16 % (1 << 14) + (8U << 16)) | 32ULL << 32;
    static_assert(GROUPS % 4 == 0 && GROUPS <= 16);
    if constexpr (GROUPS == 4)
        OMT_GROUP_PRODUCT(32, OMT_FIRST_16, "{%16, %17, %18, %19}, %20", "%21", OMT_SUMS_FROM(0));
    else if constexpr (GROUPS == 8)
        OMT_GROUP_PRODUCT(64, OMT_FIRST_32, "{%32, %33, %34, %35}, %36", "%37", OMT_SUMS_FROM(0),
                          OMT_SUMS_FROM(4));
    else if constexpr (GROUPS == 12)
        OMT_GROUP_PRODUCT(96, OMT_FIRST_48, "{%48, %49, %50, %51}, %52", "%53", OMT_SUMS_FROM(0),
                          OMT_SUMS_FROM(4), OMT_SUMS_FROM(8));
    else
        OMT_GROUP_PRODUCT(128, OMT_FIRST_64, "{%64, %65, %66, %67}, %68", "%69", OMT_SUMS_FROM(0),
                          OMT_SUMS_FROM(4), OMT_SUMS_FROM(8), OMT_SUMS_FROM(12));
}

// Keeps the compiler from moving the making or a use of these numbers past this place.
template <int COUNT>
OMT_INLINE void pin(float (&numbers)[COUNT][4]) {
    OMT_UNROLLED(i, 4 * COUNT) {
        asm volatile("" : "+f"(numbers[i / 4][i % 4])::"memory");
    }
}

// Waits for the products that `begin` begins.
template <class Sums, class Factors, class Begin>
OMT_INLINE void runWarpGroup(Sums &sums, Factors &factors, Begin begin) {
    pin(factors);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    begin();
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}
#endif

template <int GROUPS, int STEPS>
struct WideRun {
    typedef Packet<4> Inputs[STEPS][2];
    static constexpr int BLOCK = COLUMNS * STRIP; // the numbers of a group's step

#if OMT_SINGLE_PRECISION && defined(OMT_TENSOR_CORES)
    float halves[2 * STEPS][4]; // each step's high ones and low ones, as tensor cores take them
    float restorers[2];

    // The sum of the inputs' sizes bounds the largest closely enough, and costs less.
    __device__ __forceinline__ explicit WideRun(const Inputs &inputs) {
        OMT_UNROLLED(item, 2) {
            float sizes[2] = {};
            OMT_UNROLLED(i, 4 * STEPS) {
                sizes[i % 2] += fabsf(inputs[i / 4][item].at[i % 4]);
            }
            const unsigned largest =
                max(__float_as_uint(sumOverLanes<4>(sizes[0] + sizes[1])), (unsigned)LEAST_LARGEST);
            restorers[item] = restorerFor(largest);
            OMT_UNROLLED(step, STEPS) {
                const Packet<4> both = splitIntoHalves(inputs[step][item], scaleFor(largest));
                OMT_UNROLLED(i, 4) {
                    halves[2 * step + i / 2][i % 2 * 2 + item] = both.at[i];
                }
            }
        }
    }

    // Calls product(inputs, the first group's weights, whether it is not the first). Tensor cores
    // round towards zero, so the small terms come first, and only one run is summed on them.
    template <class Product>
    __device__ __forceinline__ void forEachTerm(const float *weights, Product product) const {
        OMT_UNROLLED(i, 3 * STEPS) {
            const int term = i / STEPS, step = i % STEPS;
            product(halves[2 * step + (term == 0)],
                    weights + step * GROUPS * BLOCK + (term == 1) * BLOCK / 2, i > 0);
        }
    }

    __device__ __forceinline__ void addTo(float (&sums)[GROUPS][4], const float *weights) {
#ifdef OMT_WARP_GROUPS
        float parts[GROUPS][4];
        const auto product = [&](auto... factors) { multiplyInWarpGroup(parts, factors...); };
        runWarpGroup(parts, halves, [&] { forEachTerm(weights, product); });
#endif
        OMT_UNROLLED(group, GROUPS) {
#ifdef OMT_WARP_GROUPS
            const float *part = parts[group];
#else
            float part[4] = {};
            forEachTerm(weights + group * BLOCK + laneIndex(), [&](auto a, auto b, bool) {
                const float words[] = {b[0], b[LANES]};
                multiplyHalvesOnTensorCores(part, a, words);
            });
#endif
            OMT_UNROLLED(i, 4) {
                sums[group][i] += part[i] * restorers[i / 2];
            }
        }
    }
#else
    Inputs kept;

    __device__ __forceinline__ explicit WideRun(const Inputs &inputs) {
        OMT_UNROLLED(i, 2 * STEPS) {
            kept[i / 2][i % 2] = inputs[i / 2][i % 2];
        }
    }

    // Of a group's step: those of one column, for one lane's inputs.
    OMT_INLINE Packet<4> weightsAt(const scalar *block, int column, int quarter) {
#if OMT_SINGLE_PRECISION
        const float *words = block + 4 * column + quarter;
        const Packet<2> first = joinHalves(words[0], words[2 * LANES]);
        const Packet<2> second = joinHalves(words[LANES], words[3 * LANES]);
        return {{first.at[0], first.at[1], second.at[0], second.at[1]}};
#else
        return loadPacket<4>(block + STRIP * column + 4 * quarter);
#endif
    }

#ifdef OMT_TENSOR_CORES
    __device__ __forceinline__ void addTo(scalar (&sums)[GROUPS][4], const scalar *weights) const {
        OMT_UNROLLED(i, STEPS * GROUPS) {
            const Packet<4> w = weightsAt(weights + i * BLOCK, laneIndex() / 4, laneIndex() % 4);
            OMT_UNROLLED(k, 8) {
                multiplyOnTensorCores(sums[i % GROUPS] + k % 2 * 2,
                                      kept[i / GROUPS][k % 2].at[k / 2], w.at[k / 2]);
            }
        }
    }
#else
    // A lane takes its items' other inputs from the three lanes beside it.
    __device__ __forceinline__ void addTo(scalar (&sums)[GROUPS][4], const scalar *weights) const {
#pragma unroll 1
        for (int other = 0; other < 4; other++)
            OMT_UNROLLED(step, STEPS) {
                scalar x[2][4];
                OMT_UNROLLED(k, 8) {
                    x[k / 4][k % 4] = acrossLanes(kept[step][k / 4].at[k % 4], other);
                }
                OMT_UNROLLED(i, 4 * GROUPS) {
                    const Packet<4> w =
                        weightsAt(weights + (step * GROUPS + i / 4) * BLOCK,
                                  2 * (laneIndex() % 4) + i % 2, laneIndex() % 4 ^ other);
                    const scalar *given = x[i % 4 / 2];
                    sums[i / 4][i % 4] += w.at[0] * given[0] + w.at[1] * given[1] +
                                          w.at[2] * given[2] + w.at[3] * given[3];
                }
            }
    }
#endif
#endif
};
