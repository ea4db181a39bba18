"""Times kernels for Inductor's autotuner as a simulation runs them: back to back, on warm caches.

Inductor empties the cache before each launch and times it alone, which buries the microseconds
between one configuration of a small kernel and another.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

_LAUNCHES = 16
_TRIALS = 3
_CYCLES_PER_SECOND = 3e9  # above any GPU's clock


def _milliseconds(launch: Callable[[], object], **_: Any) -> float:
    launch()
    before = time.perf_counter()
    launch()
    head_start = _LAUNCHES * (time.perf_counter() - before)
    times = []
    for _trial in range(_TRIALS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(int(head_start * _CYCLES_PER_SECOND))  # while Python queues them all
        start.record()
        for _launch in range(_LAUNCHES):
            launch()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)))
    return min(times) / _LAUNCHES


@contextlib.contextmanager
def warm_timings() -> Iterator[None]:
    from torch._inductor.runtime.benchmarking import benchmarker

    vars(benchmarker)["benchmark_gpu"] = _milliseconds
    try:
        yield
    finally:
        del vars(benchmarker)["benchmark_gpu"]
