/* One update of the neighbour list, in one launch: count the partners within the cutoff, build the
 * rows anew if an atom has strayed, tell the host, and write the list. */

enum { BATCH = 2 }; /* entries that a lane loads before it uses any */

OMT_SHARED bool anyHasStrayed(const omt_neighbor_job &job) {
    const omt_range atoms = atomsOfWarp(job);
    bool strayed = false;
    for (int atom = atoms.start + laneIndex(); atom < atoms.start + atoms.length; atom += OMT_WARP)
        strayed |= omt_has_strayed(&job.grid, job.built_at + 3 * atom, job.positions + 3 * atom);
    return strayed;
}

/* Marks the partners within the cutoff. Returns how many this thread marked. */
OMT_SHARED unsigned markPairs(const omt_neighbor_job &job) {
    const omt_range atoms = atomsOfWarp(job);
    unsigned count = 0;
    for (int atom = atoms.start; atom < atoms.start + atoms.length; atom++) {
        const omt_range row = job.rows[atom];
        const int end = row.start + row.length;
        for (int first = row.start + laneIndex(); first < end; first += BATCH * OMT_WARP) {
            bool within[BATCH];
            for (int k = 0; k < BATCH; k++) {
                const omt_partner partner = job.partners[min(first + k * OMT_WARP, end - 1)];
                double shift[3];
                omt_shift_of(&job.grid, &partner, shift);
                within[k] = omt_within_cutoff(&job.grid, job.positions + 3 * atom,
                                              job.positions + 3 * partner.atom, shift);
            }
            for (int k = 0; k < BATCH; k++)
                if (first + k * OMT_WARP < end) {
                    job.within[first + k * OMT_WARP] = within[k];
                    count += within[k];
                }
        }
    }
    return count;
}

OMT_SHARED void writeSlot(const omt_neighbor_job &job, int slot, int first, int second,
                          const double shift[3], bool used) {
    job.pairs[slot] = first;
    job.pairs[(long long)job.list_capacity + slot] = second;
    for (int k = 0; k < 3; k++)
        if (job.double_shifts)
            ((double *)job.shifts)[3LL * slot + k] = shift[k];
        else
            ((float *)job.shifts)[3LL * slot + k] = (float)shift[k];
    job.mask[slot] = used;
}

/* Writes this warp's marked pairs from slot `next`. Each thread reads only its own marks. */
OMT_SHARED void writePairs(const omt_neighbor_job &job, int next) {
    const omt_range atoms = atomsOfWarp(job);
    for (int atom = atoms.start; atom < atoms.start + atoms.length; atom++) {
        const omt_range row = job.rows[atom];
        const int end = row.start + row.length;
        for (int first = row.start; first < end; first += BATCH * OMT_WARP) {
            omt_partner partners[BATCH];
            bool within[BATCH];
            for (int k = 0; k < BATCH; k++) {
                const int index = first + k * OMT_WARP + laneIndex();
                partners[k] = job.partners[min(index, end - 1)];
                within[k] = index < end && job.within[index];
            }
            for (int k = 0; k < BATCH; k++) {
                const int slot = takeSlot(within[k], next);
                double shift[3];
                omt_shift_of(&job.grid, &partners[k], shift);
                if (within[k])
                    writeSlot(job, slot, atom, partners[k].atom, shift, true);
            }
        }
    }
}

OMT_SHARED void writePadding(const omt_neighbor_job &job, int start) {
    const double shift[3] = {omt_padding_shift(&job.grid), 0, 0};
    for (int slot = start + threadInGrid(); slot < job.list_capacity; slot += threadsInGrid())
        writeSlot(job, slot, slot % job.atoms, slot % job.atoms, shift, false);
}

OMT_SHARED Minutes buildAndRecount(const omt_neighbor_job &job) {
    Minutes minutes = meet(job, OMT_BINNED, 0, binAtoms(job));
    if (!minutes.raised) {
        placeBuckets(job);
        meet(job, OMT_BUCKETS_PLACED, 0, false);
        fillBuckets(job);
        meet(job, OMT_BUCKETS_FILLED, 0, false);
        const bool complete = buildRows(job);
        minutes = meet(job, OMT_RECOUNTED, complete ? markPairs(job) : 0, !complete);
    }
    emptyBuckets(job);
    return minutes;
}

/* The host clears the tally after a failure; after a success, the kernel does. */
OMT_SHARED void report(const omt_neighbor_job &job, const Minutes &minutes, bool built) {
    const unsigned flags =
        (built ? OMT_MESSAGE_BUILT : 0) | (minutes.raised ? OMT_MESSAGE_RAISED : 0);
    *(volatile unsigned long long *)job.report = message(job, minutes.total, flags);
    if (built && !minutes.raised)
        *job.tally = {0, 0, 0, 0};
}

extern "C" __global__ void __launch_bounds__(OMT_BLOCK, 1024 / OMT_BLOCK)
    updateNeighbors(const omt_neighbor_job job) {
    clearNextSums(job);
    Minutes minutes = {0, 0, true};
    if (!job.stale) {
        const bool strayed = anyHasStrayed(job);
        minutes = meet(job, OMT_COUNTED, markPairs(job), strayed);
    }
    const bool built = minutes.raised;
    if (built)
        minutes = buildAndRecount(job);
    if (threadInGrid() == 0)
        report(job, minutes, built);
    /* A list that cannot be whole is left empty, so whatever reads it meanwhile is safe. */
    const bool whole = !minutes.raised && minutes.total <= job.list_capacity;
    if (whole)
        writePairs(job, minutes.before);
    writePadding(job, whole ? minutes.total : 0);
}
