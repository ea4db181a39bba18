// A wide product as a kernel of its own: see operators/irreps.h. `Op` is what emit_operators.c
// wrote.
//
// A task is a tile of atoms or edges, and a chunk of one row of their results. A block takes task
// after task, and each run by run, as wide_runs.cu multiplies them. What the next runs need is on
// its way meanwhile, even if they are another task's. Each warp has 16 items, and applies the
// pointwise steps that follow to its sums in registers.
//
// Where there are too few such tasks to fill the GPU, each is cut into pieces of its runs. The warp
// that is last to finish adds all the pieces, in their order.

// A place in a block's work.
template <class Op>
struct WideCursor {
    static constexpr int RUN = Op::STEPS * STRIP, RUNS = Op::INPUTS / RUN; // of one feature
    static constexpr int CHUNKS = (Op::OUTPUTS - 1) / Op::CHUNK + 1;       // of a row

    const omt_job &job;
    const omt_step &s;
    const int items;
    unsigned task = blockIdx.x, run, end; // the runs are counted through all the row's terms
    int row, channel, piece, pieces;      // the last chunk may overlap the one before it
    mixing m;
    // A null pointer cannot stand for this: CUDA 13.0's assembler then tests a register too early.
    bool hasWork;
    const scalar *matrices = nullptr; // from the chunk on
    const scalar *inputs[2] = {};     // of the lane's two items, from its first packet on

    __device__ __forceinline__ WideCursor(const omt_job &job, const omt_step &s, int items)
        : job(job), s(s), items(items) {
        open();
    }

    // Tasks that follow each other have the same items, so that those are read from the cache.
    __device__ __forceinline__ int tileIndex() const { return task / Op::SLICES; }

    __device__ __forceinline__ void open() {
        int index = task % Op::SLICES, firstRow = 0;
        OMT_UNROLLED(degree, OMT_MOST_DEGREES) {
            const int rows = s.integers[OMT_MOST_DEGREES + degree] * (2 * degree + 1);
            const int count = (s.integers[degree] * RUNS - 1) / Op::PIECE + 1;
            if (degree == 0 || (rows > 0 && index >= 0)) {
                row = firstRow + index / count / CHUNKS;
                channel = min(index / count % CHUNKS * Op::CHUNK, Op::OUTPUTS - Op::CHUNK);
                piece = index % count;
                pieces = count;
            }
            index -= rows * CHUNKS * count;
            firstRow += rows;
        }
        m = wide_mixing_of(&s, row);
        run = piece * Op::PIECE;
        end = min((int)run + Op::PIECE, m.terms * RUNS);
        hasWork = tileIndex() * Op::TILE < items;
        if (hasWork)
            findOperands(itemsOf());
    }

    __device__ __forceinline__ void findOperands(const tile &t) {
        int matrix = m.matrix;
        OMT_UNROLLED(degree, Op::BY_ELEMENT * OMT_MOST_DEGREES) {
            matrix += t.species * s.integers[degree] * s.integers[OMT_MOST_DEGREES + degree];
        }
        matrices =
            matrixOf(job, s)->values + (size_t)matrix * Op::INPUTS * Op::OUTPUTS + channel * STRIP;
        OMT_UNROLLED(which, 2) {
            inputs[which] = stored_at(&job, &s.in[0], itemOf(t, which)) +
                            ((m.from + row - m.to) * Op::INPUTS + laneIndex() % 4 * 4);
        }
    }

    __device__ __forceinline__ void advance() {
        if (++run < end)
            return;
        task += gridDim.x;
        open();
    }

    // Of the lane's two items. One past the tile's end takes the last again.
    OMT_INLINE int slotOf(int which) {
        return warpIndex() * STRIP + which * COLUMNS + laneIndex() / 4;
    }

    OMT_INLINE int itemOf(const tile &t, int which) {
        return item_of(&t, min(slotOf(which), t.count - 1));
    }

    __device__ __forceinline__ tile itemsOf() const {
        const int first = tileIndex() * Op::TILE;
        tile t = {&job, first, min(Op::TILE, items - first), nullptr, 0, Op::TILE};
        if (Op::BY_ELEMENT)
            choose_atoms(&t, job.wide_tiles, tileIndex());
        return t;
    }

    __device__ __forceinline__ const scalar *weightsOfRun() const {
        return matrices + (size_t)run * (RUN * Op::OUTPUTS);
    }

    __device__ __forceinline__ const scalar *inputsOfRun(int which) const {
        return inputs[which] + (run * RUN + run / RUNS * 2 * m.degree * Op::INPUTS);
    }
};

template <class Op>
struct WideProduct {
    static constexpr int GROUPS = Op::CHUNK / COLUMNS, CHANNELS = 2 * GROUPS; // of a lane's item
    typedef WideCursor<Op> Cursor;
    typedef WideRun<GROUPS, Op::STEPS> Run;
    typedef WeightRing<Op::WARPS, Op::STAGES, Op::STEPS, Op::CHUNK * STRIP> Ring;
    typedef scalar Sums[GROUPS][4];

    OMT_INLINE void fetchInputs(const Cursor &at, typename Run::Inputs &inputs) {
        OMT_UNROLLED(i, 2 * Op::STEPS) {
            if (at.hasWork)
                inputs[i / 2][i % 2] = loadPacket<4>(at.inputsOfRun(i % 2) + i / 2 * STRIP);
        }
    }

    // Returns false unless the warp is the last of its pieces, and then it has all their sums.
    OMT_INLINE bool joinPieces(const Cursor &at, Sums &sums) {
        const unsigned first = (at.task - at.piece) * Op::WARPS + warpIndex();
        const auto placeOf = [&](int piece, int group) {
            return at.job.piece_sums +
                   (((size_t)(first + piece * Op::WARPS) * GROUPS + group) * LANES + laneIndex()) *
                       4;
        };
        OMT_UNROLLED(group, GROUPS) {
            const scalar *sum = sums[group];
            storePacket(placeOf(at.piece, group), Packet<4>{{sum[0], sum[1], sum[2], sum[3]}});
        }
        __syncwarp();
        if (!isLastToFinish(at.job.finished_pieces + first, at.pieces))
            return false;
        OMT_UNROLLED(i, 4 * GROUPS) {
            sums[i / 4][i % 4] = 0;
        }
#pragma unroll 2
        for (int piece = 0; piece < at.pieces; piece++)
            OMT_UNROLLED(group, GROUPS) {
                const Packet<4> part = loadPacket<4>(placeOf(piece, group));
                OMT_UNROLLED(i, 4) {
                    sums[group][i] += part.at[i];
                }
            }
        return true;
    }

    // For a convolution's fixed point. Every lane takes part, and a warp's atoms of one structure
    // share an atomic operation.
    OMT_INLINE void reportLargest(const Cursor &at, int atom, const scalar (&values)[CHANNELS][1]) {
        unsigned largest = 0;
        OMT_UNROLLED(i, CHANNELS) {
            largest = max(largest, __float_as_uint(fabsf((float)values[i][0])));
        }
        const unsigned structure = omt_atom_structure(&at.job.evaluation, atom);
        const bool isMixed = __any_sync(0xffffffffU, structure != largestOverLanes(structure));
        largest = max(largest, acrossLanes(largest, 1));
        largest = isMixed ? max(largest, acrossLanes(largest, 2)) : largestOverLanes(largest);
        if (laneIndex() % (isMixed ? 4 : LANES) == 0)
            atomicMax(largest_of(&at.job, at.s.weights[2], atom), largest);
    }

    // The columns 2t and 2t + 1 of two groups are four consecutive outputs.
    template <class Finish>
    OMT_INLINE void finishTask(const Cursor &at, const Sums &sums, Finish finish) {
        const tile t = at.itemsOf();
        const scalar unit = matrixOf(at.job, at.s)->unit;
#pragma unroll 1
        for (int which = 0; which < 2; which++) {
            const int item = at.itemOf(t, which);
            scalar values[CHANNELS][1];
            OMT_UNROLLED(i, CHANNELS) {
                values[i][0] = (which ? sums[i / 2][2 + i % 2] : sums[i / 2][i % 2]) * unit;
            }
            if (at.s.weights[2] != OMT_NOWHERE)
                reportLargest(at, item, values);
            const edge_ends ends = at.s.out[0].on_edges ? find_ends(t.job, item) : edge_ends{};
            if (at.slotOf(which) < t.count)
                finish(tile{t.job, item, 1, nullptr, 0, 1, &ends},
                       at.row * Op::OUTPUTS + at.channel + laneIndex() % 4 * 4, values);
        }
    }

    // Calls finish(a tile of one item, its first channel, the results) for a lane's part of a task.
    template <class Finish>
    OMT_INLINE void multiply(const omt_job &job, const omt_step &s, Finish finish) {
        const omt_rows &rows = job.evaluation.rows;
        const int items = Op::BY_ELEMENT
                              ? job.wide_tile_count * Op::TILE
                              : rows.atoms + (s.out[0].on_edges ? rows.starts[rows.atoms] : 0);
        Cursor forWeights(job, s, items), forInputs = forWeights;
        const auto fetchWeights = [&](unsigned batch) {
            Ring::fetch(batch, forWeights.hasWork, forWeights.weightsOfRun(), Op::OUTPUTS * STRIP);
            forWeights.advance();
        };
        Ring::open();
#pragma unroll 1
        for (int batch = 0; batch < Ring::AHEAD; batch++)
            fetchWeights(batch);
        awaitEarlierKernels();
        typename Run::Inputs inputs;
        fetchInputs(forInputs, inputs);
        for (unsigned batch = 0; forInputs.hasWork;) {
            const Cursor at = forInputs;
            Sums sums = {};
#pragma unroll 1
            for (const unsigned end = batch + at.end - at.run; batch < end; batch++) {
                Run run(inputs);
                forInputs.advance();
                fetchInputs(forInputs, inputs);
                Ring::await(batch);
                fetchWeights(batch + Ring::AHEAD);
                run.addTo(sums, Ring::bufferOf(batch));
                Ring::release(batch);
            }
            if (!Op::HAS_PIECES || at.pieces == 1 || joinPieces(at, sums))
                finishTask(at, sums, finish);
        }
    }
};
