"""The GPU memory behind captured graphs."""

from __future__ import annotations

import gc
import threading

import torch

_lock = threading.RLock()
_captures = 0  # under way, in all threads
_collector_was_on = False


def _clear_blas_workspaces() -> None:
    """cuBLAS keeps a workspace for each stream, which anyone may free. Dropping it before and after
    a capture puts the one that the graph uses in the graph's own pool."""
    torch._C._cuda_clearCublasWorkspaces()


def _count_capture(change: int) -> None:
    """A collection during a capture could run a destructor that makes a forbidden CUDA call."""
    global _captures, _collector_was_on
    with _lock:
        if _captures == 0:
            _collector_was_on = gc.isenabled()
            gc.disable()
        _captures += change
        if _captures == 0 and _collector_was_on:
            gc.enable()


def free_cached_memory() -> None:
    """Return to the driver what PyTorch keeps for streams that may never be used again."""
    _clear_blas_workspaces()
    with _lock:
        if _captures == 0:
            torch.cuda.empty_cache()


class Pools:
    """The private pools of one model's captures. Call it with the model's stream current."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._pools: list[tuple[int, int]] = []
        self.capturing = False

    def begin(self) -> None:
        _clear_blas_workspaces()
        pool = torch.cuda.graph_pool_handle()
        torch._C._cuda_beginAllocateCurrentStreamToPool(self._device, pool)
        self._pools.append(pool)
        self.capturing = True
        _count_capture(+1)

    def end(self) -> None:
        if not self.capturing:
            return
        self.capturing = False
        try:
            _clear_blas_workspaces()
            torch._C._cuda_endAllocateToPool(self._device, self._pools[-1])
        finally:
            _count_capture(-1)

    def release(self) -> None:
        self.end()
        while self._pools:
            torch._C._cuda_releasePool(self._device, self._pools.pop())
