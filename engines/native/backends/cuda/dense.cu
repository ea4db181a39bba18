// Three schedules of a dense layer; half_products.cu and wide_products.cu have two more. Each
// of these begins with a barrier of its own. integers[0] of the step is 1, or the number of a
// tensor's parts, which then each have a matrix for their 1, 3 and 5 rows.

// A tile's products are called from many places, and a step would wait for each copy's
// instructions.
#define OMT_CALLED static __device__ __attribute__((noinline))

// ---- A tile in shared memory, on tensor cores. Its columns are the items' rows.

template <int TILE, int ROWS, int INPUTS, int AHEAD>
OMT_CALLED void multiplyRows(const scalar *matrix, int strip, int slotStep, int from, int to,
                             int outputs) {
    constexpr int GROUPS = (TILE * ROWS - 1) / COLUMNS + 1;
    multiplyStrips<INPUTS, GROUPS, (AHEAD - 1) / GROUPS + 1>(
        matrix, strip, 1, 0,
        [=](int group, int column) {
            const int index = group * COLUMNS + column;
            return sharedMemory() + index % TILE * slotStep + from +
                   min(index / TILE, ROWS - 1) * INPUTS;
        },
        [=](int group, int column, int output, Packet<2> packet) {
            const int index = group * COLUMNS + column;
            if (index / TILE < ROWS)
                storePacket(sharedMemory() + index % TILE * slotStep + to + index / TILE * outputs +
                                output,
                            packet);
        });
}

// The parts go in the order 1, 2, 0, which gives two warps for each strip about the same work.
template <int TILE, int WARPS, int AHEAD, int PARTS, int INPUTS, int OUTPUTS>
OMT_INLINE void multiplyTile(const tile &t, const omt_step &s) {
    constexpr int TASKS = OUTPUTS / STRIP;
    __syncthreads();
    for (int task = warpIndex(); task < PARTS * TASKS; task += WARPS)
        forEachIndex<PARTS>([&](auto turn) {
            constexpr int PART = (turn.value + 1) % PARTS;
            if (task / TASKS == turn.value)
                multiplyRows<TILE, 2 * PART + 1, INPUTS, AHEAD>(
                    weights_of(t.job, &s, 0) + PART * INPUTS * OUTPUTS, task % TASKS, t.slot_step,
                    s.in[0].scratch + PART * PART * INPUTS,
                    s.out[0].scratch + PART * PART * OUTPUTS, OUTPUTS);
        });
}

// ---- A lone atom, which would leave most of a tensor core's columns empty. Its time goes in
// fetching weights, so a warp keeps DEPTH steps of a strip on their way, in the layout of
// products.cu.

template <int DEPTH>
struct WeightStream {
    const scalar *strip;
    Packet<4> ahead[DEPTH][2];

    __device__ __forceinline__ void fetch(const scalar *first, int step) {
        OMT_UNROLLED(half, 2) {
            ahead[step][half] = loadWeights<4>(first + (step * STRIP * STRIP + half * 4 * LANES));
        }
    }

    __device__ __forceinline__ void open(const scalar *weights) {
        strip = asBase(weights + 4 * laneIndex());
        OMT_UNROLLED(step, DEPTH) {
            fetch(strip, step);
        }
    }

    // Several rows are of a square matrix, of side SIDE.
    template <int ROWS, int SIDE>
    __device__ __forceinline__ void multiply(int inputs, const scalar *in, scalar *out) {
        scalar sums[ROWS][2] = {};
        in += 4 * (laneIndex() % 4);
#pragma unroll 1
        for (int next = DEPTH * STRIP; next <= inputs; next += DEPTH * STRIP) {
            const scalar *first = asBase(strip + next * STRIP);
            OMT_UNROLLED(step, DEPTH) {
                OMT_UNROLLED(row, ROWS) {
                    const Packet<4> x =
                        loadPacket<4>(in + next + (row * SIDE + (step - DEPTH) * STRIP));
                    OMT_UNROLLED(i, 8) {
                        sums[row][i % 2] += ahead[step][i / 4].at[i % 4] * x.at[i / 2];
                    }
                }
                if (next < inputs)
                    fetch(first, step);
            }
        }
        OMT_UNROLLED(row, ROWS) {
            const bool odd = laneIndex() % 2;
            scalar sum = (odd ? sums[row][1] : sums[row][0]) +
                         acrossLanes(odd ? sums[row][0] : sums[row][1], 1);
            sum += acrossLanes(sum, 2);
            if (laneIndex() % 4 < 2)
                out[row * SIDE + laneIndex() / 4 * 2 + odd] = sum;
        }
    }
};

// The first warps have the channels. The last are idle meanwhile, and fetch their weights. `strips`
// counts through all the parts, which there are if SIDE is not 0. As a function of its own it would
// save registers to memory, and wait for them to come back.
template <int WARPS, int DEPTH, int SIDE>
OMT_INLINE void multiplyAlone(const scalar *matrices, int inputs, int strips, int from, int to) {
    WeightStream<DEPTH> stream;
    int strip = WARPS - 1 - warpIndex();
    if (strip < strips)
        stream.open(matrices + strip * STRIP * inputs);
    __syncthreads();
    while (strip < strips) {
        const int part = SIDE ? strip * STRIP / max(SIDE, 1) : 0;
        const scalar *in = sharedMemory() + from + part * part * SIDE;
        scalar *out = sharedMemory() + to + (part * part - part) * SIDE + strip * STRIP;
        forEachIndex<SIDE ? OMT_PARTS : 1>([&](auto index) {
            if (part == index.value)
                stream.template multiply<2 * index.value + 1, SIDE>(inputs, in, out);
        });
        strip += WARPS;
        if (strip < strips)
            stream.open(matrices + strip * STRIP * inputs);
    }
}

template <int WARPS, int AHEAD, int PARTS, int INPUTS, int OUTPUTS>
OMT_INLINE void multiplyAtom(const tile &t, const omt_step &s) {
    multiplyAlone<WARPS, largestDivisor(INPUTS / STRIP, AHEAD), (PARTS > 1 ? INPUTS : 0)>(
        weights_of(t.job, &s, 0), INPUTS, PARTS * OUTPUTS / STRIP, s.in[0].scratch,
        s.out[0].scratch);
}

// ---- A wide layer, as a kernel of its own. A block has a tile of atoms and a chunk of the
// outputs, and reads stored inputs. SPLITS warps share the inputs of each strip, and leave their
// parts of the sums in shared memory.

template <int TILE, int CHUNK, int SPLITS>
struct Spread {
    static constexpr int STEP = CHUNK + 4; // from one atom's sums to the next

    template <int STRIPS, int AHEAD, int INPUTS, int OUTPUTS>
    OMT_INLINE void multiply(const tile &t, const omt_step &s) {
        constexpr int SHARE = INPUTS / SPLITS;
        const int split = warpIndex() % SPLITS;
        const int within = warpIndex() / SPLITS * STRIPS * STRIP;
        const int first = blockIdx.y * CHUNK + within;
        scalar *sums = sharedMemory() + split * TILE * STEP + within;
        if (first < OUTPUTS)
            multiplyStrips<SHARE, TILE / COLUMNS, AHEAD, STRIPS, true, INPUTS>(
                weights_of(t.job, &s, 0) + (first * INPUTS + split * SHARE * STRIP), 0, 1, 0,
                [&](int group, int column) {
                    const int slot = min(group * COLUMNS + column, t.count - 1);
                    return stored_at(t.job, &s.in[0], t.first + slot) + split * SHARE;
                },
                [&](int group, int column, int output, Packet<2> packet) {
                    storePacket(sums + (group * COLUMNS + column) * STEP + output, packet);
                });
        else
            awaitEarlierKernels();
        __syncthreads();
    }

    OMT_INLINE scalar sumOf(int slot, int within) {
        scalar sum = 0;
        OMT_UNROLLED(split, SPLITS) {
            sum += sharedMemory()[(split * TILE + slot) * STEP + within];
        }
        return sum;
    }
};
