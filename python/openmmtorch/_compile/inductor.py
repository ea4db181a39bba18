"""Builds a trace into an AOTInductor package, and loads one."""

import contextlib
import logging
import os
import platform
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from openmmtorch._models import fx_tracing, packages
from openmmtorch._models.errors import summary
from openmmtorch._models.process_wide import ignoring_warnings

from . import limits, progress, toolkit
from .errors import CompileError
from .replay import Replay, capacity_arguments, room_for
from .tape import Trace
from .timing import warm_timings

OPTIONS: dict[str, Any] = {
    # The wrapper only launches kernels, and optimizing it takes longer than all the rest.
    "aot_inductor.compile_wrapper_opt_level": "O0",
    # Otherwise each instruction set is probed by a build and a fresh `import torch`.
    "cpp.vec_isa_ok": True,
    # With padded strides, PyTorch 2.11 can write a tensor in one layout and read it in another.
    "comprehensive_padding": False,
}
CUDA_OPTIONS: dict[str, Any] = {
    # A sum over a short axis becomes additions, which fuse, in place of a reduction.
    "unroll_reductions_threshold": 12,
}
# Small or uniform buffers would be written into the kernels, where nothing can set them.
_KEEP_BUFFERS = {"always_keep_tensor_constants": True, "joint_graph_constant_folding": False}
# The environment's settings for the compiler, and those among them that leave the code as it is.
_SETTINGS = re.compile("TORCHINDUCTOR_|AOT_INDUCTOR_|TRITON_|ATEN_CPU_CAPABILITY$")
_IDLE = re.compile("CACHE|_DIR$|_PATH$|_HOME$|COMPILE_THREADS|WORKER")

_one_build_at_a_time = threading.Lock()  # PyTorch's compiler keeps global state.


class FixedLengthError(CompileError):
    """The trace compiles only for the neighbour list's present length."""


def target(device: torch.device) -> str:
    """All that a package depends on, other than its trace."""
    processor = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    features = [line for line in processor if line.startswith(("flags", "Features"))]
    # Loops for a CPU are written for a number of threads.
    cuda = device.type == "cuda"
    card = torch.cuda.get_device_name(device) if cuda else torch.get_num_threads()
    versions = (torch.__version__, torch.version.git_version, platform.libc_ver())
    machine = (packages.architecture(device), card, features)
    return repr((versions, machine, _options(device, owns=False), _globals()))


def _globals() -> tuple[Any, ...]:
    """The process's settings that are built into code."""
    matmul, cudnn, mkldnn = torch.backends.cuda.matmul, torch.backends.cudnn, torch.backends.mkldnn
    libraries: list[Any] = [torch.backends, matmul, cudnn, mkldnn]
    libraries += [getattr(cudnn, "conv", None), getattr(mkldnn, "matmul", None)]
    return (
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        [getattr(library, "fp32_precision", None) for library in libraries],
        matmul.allow_fp16_reduced_precision_reduction,
        matmul.allow_bf16_reduced_precision_reduction,
        matmul.allow_fp16_accumulation,
        mkldnn.enabled,
        sorted((k, v) for k, v in os.environ.items() if _SETTINGS.match(k) and not _IDLE.search(k)),
        _changed_options(),
    )


def _changed_options() -> list[tuple[str, Any]]:
    """Those of Inductor's that the user has set. Nobody has, if its module is not imported."""
    config = sys.modules.get("torch._inductor.config")
    entries = getattr(config, "_config", {}).items()
    values = [(name, getattr(config, name), e.default) for name, e in entries if not e.alias]
    return [
        (name, value)
        for name, value, default in values
        if isinstance(value, bool | int | float | str) and value != default
        if not _IDLE.search(name.upper())
    ]


def build(trace: Trace, path: Path, *, owns: bool) -> limits.Limits:
    """`owns` puts the live tensors in the package. Otherwise they are its last arguments."""
    arguments = [tensor.clone() for tensor in trace.samples[0].inputs]
    if not owns:
        arguments += trace.tape.live().values()
    device = arguments[0].device
    length = torch.export.Dim("pairs", min=2)
    axes = trace.free_axes()
    shapes = tuple({axes[i]: length} if i in axes else None for i in range(len(arguments)))
    rooms = capacity_arguments(list(map(room_for, trace.tape.counts)), device)
    shapes += tuple({0: torch.export.Dim(f"room{i}", min=room_for(0))} for i in range(len(rooms)))
    arguments += rooms
    tools = toolkit.for_cuda() if device.type == "cuda" else toolkit.for_cpu()
    with (
        _one_build_at_a_time,
        fx_tracing.confined(),
        _quiet(),
        tools,
        toolkit.cats_copied(),
        warm_timings(),
        _progress(trace),
    ):
        from torch._inductor import aot_compile
        from torch.export.pt2_archive._package import package_pt2

        try:
            replay = Replay(trace, owns=owns)
            program = torch.export.export(
                replay,
                tuple(arguments),
                dynamic_shapes=(shapes,) if any(shapes) else None,
                strict=False,
            )
        except Exception as error:
            raise (FixedLengthError if axes else CompileError)(_explain(error, trace)) from error
        try:
            options = _options(device, owns=owns) | {"aot_inductor.package": True}
            module = program.module()
            assumptions = limits.Assumptions(module)
            files: Any = aot_compile(module, tuple(arguments), options=options)
            with path.open("wb") as file:
                package_pt2(file, aoti_files=files)
        except Exception as error:
            raise CompileError(_explain(error, trace)) from error
    return assumptions.limits()


def _progress(trace: Trace) -> contextlib.AbstractContextManager[None]:
    from torch._inductor import metrics

    before, steps = metrics.generated_kernel_count, len(trace.tape.steps)
    return progress.shown(
        lambda: f"{steps} operations, {metrics.generated_kernel_count - before} kernels written"
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The compiler warns of code that the user did not write, and of a GPU that is not needed."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with ignoring_warnings():
            yield
    finally:
        logger.disabled = was_disabled


def _options(device: torch.device, *, owns: bool) -> dict[str, Any]:
    kept = _KEEP_BUFFERS if owns else {}
    return OPTIONS | kept | (CUDA_OPTIONS if device.type == "cuda" else {})


def _explain(error: Exception, trace: Trace) -> str:
    text = str(error)
    remedy = "Run it without compiling."
    for name in trace.tape.custom_operators():
        if name in text or name.replace("::", ".") in text:
            remedy = f"Give '{name}' a fake implementation (torch.library.register_fake)."
    if "InvalidCxxCompiler" in text or "C++ compil" in text:
        remedy = "Compiling needs g++, or the compiler that CXX names."
    if "CUDA_HOME" in text or "cuda.h" in text or "cuda_runtime" in text:
        remedy = (
            "Compiling for a GPU needs CUDA's headers: install openmmtorch[cuda13] or [cuda12], "
            "or set CUDA_HOME."
        )
    return f"PyTorch could not compile the model.\n  {summary(error)[:400]}\n{remedy}"
