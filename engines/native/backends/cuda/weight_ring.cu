// Brings a stream of weights into shared memory ahead of their use, through a ring of STAGES
// buffers. A batch of them is PARTS runs of SIZE numbers. All of a block's threads make each call.
//
// Hopper has an engine for such copies, and its warps wait only for the batch that they need.
// Elsewhere every thread copies a share, and a barrier comes before each batch.

template <int WARPS, int STAGES, int PARTS, int SIZE>
struct WeightRing {
    // So many batches are on their way. A spare buffer lets some warps fall a batch behind.
    static constexpr int AHEAD = STAGES > 3 ? STAGES - 2 : STAGES - 1;

    OMT_INLINE scalar *bufferOf(unsigned batch) {
        return sharedMemory() + batch % STAGES * (PARTS * SIZE);
    }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // A buffer has one barrier that says that it is full, and one that says that all have used it.
    OMT_INLINE unsigned barrierOf(unsigned batch, bool isUsed) {
        __shared__ unsigned long long barriers[2][STAGES];
        return __cvta_generic_to_shared(&barriers[isUsed][batch % STAGES]);
    }

    OMT_INLINE void awaitBarrier(unsigned batch, bool isUsed) {
        const unsigned barrier = barrierOf(batch, isUsed), round = batch / STAGES % 2;
        asm volatile("{.reg .pred done; again:"
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
                     :
                     : "r"(barrier), "r"(round)
                     : "memory");
    }

    OMT_INLINE void open() {
        const bool isUsed = threadIdx.x >= STAGES;
        if (threadIdx.x < 2 * STAGES)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;"
                         :
                         : "r"(barrierOf(threadIdx.x, isUsed)), "r"(isUsed ? WARPS : PARTS)
                         : "memory");
        __syncthreads();
    }

    // The parts lie `stride` apart. The calls go on past the last batch that `exists`.
    OMT_INLINE void fetch(unsigned batch, bool exists, const scalar *source, int stride) {
        constexpr int BYTES = SIZE * sizeof(scalar);
        for (int part = warpIndex(); exists && laneIndex() == 0 && part < PARTS; part += WARPS) {
            const unsigned target = __cvta_generic_to_shared(bufferOf(batch) + part * SIZE);
            if (batch >= STAGES)
                awaitBarrier(batch - STAGES, true);
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                         "[%0], [%1], %2, [%3];"
                         :
                         : "r"(target), "l"(source + part * stride), "n"(BYTES),
                           "r"(barrierOf(batch, false))
                         : "memory");
        }
        __syncwarp();
    }

    OMT_INLINE void await(unsigned batch) {
        awaitBarrier(batch, false);
    }

    OMT_INLINE void release(unsigned batch) {
        __syncwarp();
        if (laneIndex() == 0)
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                         :
                         : "r"(barrierOf(batch, true))
                         : "memory");
    }
#else
    OMT_INLINE void open() {}

    // Before Ampere a thread waits for its copies at once.
    OMT_INLINE void fetch(unsigned batch, bool exists, const scalar *source, int stride) {
        constexpr int EACH = 16 / sizeof(scalar);
#pragma unroll 4
        for (int i = EACH * threadIdx.x; exists && i < PARTS * SIZE; i += EACH * WARPS * LANES) {
            const scalar *from = source + i / SIZE * stride + i % SIZE;
#if __CUDA_ARCH__ >= 800
            const unsigned target = __cvta_generic_to_shared(bufferOf(batch) + i);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :
                         : "r"(target), "l"(from)
                         : "memory");
#else
            storePacket(bufferOf(batch) + i, loadWeights<EACH>(from));
#endif
        }
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    }

    OMT_INLINE void await(unsigned) {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#endif
        __syncthreads();
    }

    OMT_INLINE void release(unsigned) {}
#endif
};
