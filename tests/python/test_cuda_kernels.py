"""The CUDA kernels are text until a GPU is present. NVRTC compiles them without one."""

import pytest

from helpers import ROOT

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="this PyTorch is not built for CUDA")

KERNELS = ROOT / "platforms/cuda/kernels"
MODULES = {
    "exchange": ([KERNELS / "arguments.h", KERNELS / "exchange.cu"], ["gather", "scatter"]),
    "neighbors": (
        [
            ROOT / "core/neighbors_geometry.h",
            KERNELS / "neighbors_job.h",
            KERNELS / "neighbors_team.cu",
            KERNELS / "neighbors_build.cu",
            KERNELS / "neighbors.cu",
        ],
        ["updateNeighbors"],
    ),
}
# What OpenMM puts before each module.
PRECISIONS = {
    "single": "typedef float real; typedef float mixed;\n",
    "mixed": "typedef float real; typedef double mixed;\n",
    "double": "typedef double real; typedef double mixed;\n",
}


def text_of(program, get_size, get_text):
    text = bytearray(get_size(program)[1])
    get_text(program, text)
    return text.decode().rstrip("\0")


def test_every_kernel_file_is_in_a_module():
    assert set(KERNELS.iterdir()) <= {path for paths, _ in MODULES.values() for path in paths}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("module", MODULES)
def test_a_module_compiles(module, precision, architecture):
    paths, kernels = MODULES[module]
    source = PRECISIONS[precision] + "".join(path.read_text() for path in paths)
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), module.encode(), 0, [], [])
    try:
        options = [f"--gpu-architecture={architecture}".encode(), b"--use_fast_math"]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = text_of(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        assert result == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
        ptx = text_of(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    for kernel in kernels:
        assert f".entry {kernel}(" in ptx
