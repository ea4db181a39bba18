// How a block works through a tile of atoms or edges. Its scratch is shared memory.

template <int TILE>
OMT_INLINE tile tileOfAtoms(const omt_job &job, int slotStep) {
    const int first = blockIdx.x * TILE;
    return {&job,           first,    min(TILE, job.evaluation.rows.atoms - first),
            sharedMemory(), slotStep, TILE};
}

template <int TILE>
OMT_INLINE tile tileOfElement(const omt_job &job, int slotStep) {
    tile t = {&job, 0, 0, sharedMemory(), slotStep, TILE};
    choose_atoms(&t, job.element_tiles, blockIdx.x);
    return t;
}

// There are blocks for all the list's capacity, so a tile may have a count of 0 or less.
template <int TILE>
OMT_INLINE tile tileOfEdges(const omt_job &job, int slotStep) {
    __shared__ edge_ends ends[TILE];
    const omt_rows &rows = job.evaluation.rows;
    const int first = blockIdx.x * TILE;
    const int count = min(TILE, rows.atoms + rows.starts[rows.atoms] - first);
    if ((int)threadIdx.x < count)
        ends[threadIdx.x] = find_ends(&job, first + threadIdx.x);
    __syncthreads();
    return {&job, first, count, sharedMemory(), slotStep, TILE, ends};
}

#define OMT_EACH_CHANNEL(t, width, threads)                                                        \
    for (int item = threadIdx.x, slot, channel;                                                    \
         slot = item / (width), channel = item % (width), slot < (t).count; item += (threads))
#define OMT_EACH_SLOT(t, threads)                                                                  \
    for (int slot = warpIndex(); slot < (t).count; slot += (threads) / LANES)

// How far a thread's channel `i` lies from its first. It takes up to a packet of consecutive
// channels, and after a wide product a packet of each strip.
OMT_INLINE int channelOffset(int i) {
    return i / 4 * STRIP + i % 4;
}

// N channels of a value.
template <int N, int ROWS>
OMT_INLINE void loadColumns(const tile &t, const omt_operand &x, int slot, int channel,
                            scalar (&values)[N][ROWS]) {
    constexpr int SIZE = N < 4 ? N : 4;
    const scalar *first = home_of(&t, &x, slot) + channel;
    OMT_UNROLLED(k, N / SIZE * ROWS) {
        const int row = k % ROWS, begin = k / ROWS * SIZE;
        const Packet<SIZE> packet = loadPacket<SIZE>(first + row * x.width + channelOffset(begin));
        OMT_UNROLLED(i, SIZE) {
            values[begin + i][row] = packet.at[i];
        }
    }
}

template <int N, int ROWS>
OMT_INLINE void storeColumns(const tile &t, const omt_operand &x, int slot, int channel,
                             const scalar (&values)[N][ROWS]) {
    constexpr int SIZE = N < 4 ? N : 4;
    OMT_UNROLLED(k, N / SIZE * ROWS) {
        const int row = k % ROWS, begin = k / ROWS * SIZE;
        const int offset = row * x.width + channelOffset(begin);
        Packet<SIZE> packet;
        OMT_UNROLLED(i, SIZE) {
            packet.at[i] = values[begin + i][row];
        }
        if (x.scratch != OMT_NOWHERE)
            storePacket(home_of(&t, &x, slot) + offset + channel, packet);
        if (x.stored != OMT_NOWHERE)
            storePacket(stored_at(t.job, &x, item_of(&t, slot)) + offset + channel, packet);
    }
}

// Stores a value that an operator has left in shared memory.
OMT_INLINE void storeTile(const tile &t, const omt_operand &x, int threads) {
    OMT_EACH_CHANNEL(t, x.rows * x.width / 4, threads) {
        storePacket(stored_at(t.job, &x, item_of(&t, slot)) + 4 * channel,
                    loadPacket<4>(home_of(&t, &x, slot) + 4 * channel));
    }
}

OMT_INLINE void prefetchTile(const tile &t, const omt_operand &x, int threads) {
    constexpr int LINE = 128 / sizeof(scalar);
    OMT_EACH_CHANNEL(t, x.rows * x.width / LINE, threads) {
        prefetch(stored_at(t.job, &x, item_of(&t, slot)) + channel * LINE);
    }
}

// Follows a barrier after the last step that adds to the atoms' energies. The last warp does it,
// and a tile has at most a warp's worth.
OMT_INLINE void sumTileEnergies(const tile &t) {
    const double *energies = t.job->evaluation.atom_energies;
    if (threadIdx.x >= blockDim.x - LANES)
        sumOverBlocks(sumOverLanes(laneIndex() < t.count ? energies[item_of(&t, laneIndex())] : 0),
                      t.job->block_energies, t.job->finished_blocks, t.job->evaluation.energy);
}
