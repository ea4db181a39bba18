"""Runs the native engine's CUDA kernels on the host, behind the table of core/gpu.h."""

import contextlib
import ctypes as C
import itertools
import re
import subprocess
from pathlib import Path

import numpy as np

import openmmtorch
from helpers import ROOT

LIBRARY = C.CDLL(str(Path(openmmtorch.__file__).parent / "lib/libOpenMMTorch.so"))
POINTER, OUT = C.c_void_p, C.POINTER(C.c_void_p)
GUARD = 256  # bytes after each allocation, which nothing may write to


def structure(**fields):
    return type("Structure", (C.Structure,), {"_fields_": list(fields.items())})


Launch = structure(
    kernel=POINTER,
    blocks=C.c_uint * 2,
    threads=C.c_uint,
    shared_bytes=C.c_size_t,
    argument=POINTER,
    early=C.c_bool,
)
CALLS = {
    "compile": C.CFUNCTYPE(C.c_int, POINTER, C.c_char_p, OUT, POINTER),
    "find": C.CFUNCTYPE(C.c_int, POINTER, C.c_char_p, C.c_size_t, OUT, POINTER),
    "unload": C.CFUNCTYPE(None, POINTER),
    "allocate": C.CFUNCTYPE(C.c_int, C.c_size_t, OUT, POINTER),
    "release": C.CFUNCTYPE(None, POINTER),
    "upload": C.CFUNCTYPE(C.c_int, POINTER, POINTER, C.c_size_t, POINTER, POINTER),
    "launch": C.CFUNCTYPE(C.c_int, C.POINTER(Launch), POINTER, POINTER),
    "order": C.CFUNCTYPE(C.c_int, POINTER, POINTER, POINTER, POINTER),
}
BUSY_FOR_LONG = 2  # of omt_gpu_load
Table = structure(
    processors=C.c_int,
    shared_bytes=C.c_size_t,
    starts_early=C.c_bool,
    load=C.c_int,
    **CALLS,
    branch=POINTER,
)
Spec = structure(
    portable=POINTER,
    dtype=C.c_int,
    atoms=C.c_int,
    numbers=POINTER,
    gpu=POINTER,
    stream=POINTER,
    threads=C.c_int,
    periodic=C.c_bool,
    structures=C.c_int,
    structure_of=POINTER,
    charges=POINTER,
    multiplicities=POINTER,
    has_structure_boxes=C.c_bool,
    has_external_potential=C.c_bool,
    build=POINTER,
)
Rows = structure(atoms=C.c_int, capacity=C.c_int, starts=POINTER, partners=POINTER, vectors=POINTER)
Geometry = structure(
    rows=Rows, positions=POINTER, box=POINTER, external_potential=POINTER, awaits_branch=C.c_bool
)
Results = structure(
    rows=Rows,
    shares=C.c_int,
    energy=POINTER,
    atom_energies=POINTER,
    gradients=POINTER,
    forces=POINTER,
    virial=POINTER,
)
LIBRARY.omt_potential_results.restype = C.POINTER(Results)


class HostGpu:
    """Memory starts as NaN. With `reversed`, blocks and warps run in the opposite order.

    To a kernel that starts early, all that kernels write is NaN until it waits for those ahead.
    """

    def __init__(self, folder, processors=132, shared_bytes=232448, tensor_cores=True, load=0):
        self.folder, self.tensor_cores, self.reversed = Path(folder), tensor_cores, False
        self.memory, self.faults, self.source = {}, [], None
        self.written = {}  # the arrays that were not uploaded
        calls = [kind(getattr(self, name)) for name, kind in CALLS.items()]
        self.table = Table(processors, shared_bytes, True, load, *calls)

    def compile(self, _gpu, source, module, _error):
        self.source = source.decode()
        names = re.findall(r"^OMT_KERNEL\(.*\)\s+(\w+)\(", self.source, re.MULTILINE)
        entries = [f'extern "C" void run_{name}() {{ callKernel({name}); }}' for name in names]
        (self.folder / "kernels.cpp").write_text("\n".join([self.source, *entries]))
        command = ["g++", "-std=c++17", "-Og", "-w", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"]
        command += ["-fno-gnu-unique"]  # or two models would share their templates' static arrays
        command += ["-fno-strict-aliasing", "-include", ROOT / "tests/native/cuda_on_host.h"]
        command += ["-DOMT_TENSOR_CORES"] * self.tensor_cores
        # Those of Hopper, which alone has so much shared memory.
        command += ["-DOMT_WARP_GROUPS"] * (self.tensor_cores and self.table.shared_bytes > 200e3)
        done = subprocess.run([*command, "kernels.cpp", "-o", "kernels.so"], cwd=self.folder)
        if done.returncode == 0:
            self.kernels = C.CDLL(str(self.folder / "kernels.so"))
            self.kernels.runGrid.restype = C.c_bool
            module[0] = 1
        return done.returncode

    def find(self, _module, name, shared_bytes, kernel, _error):
        kernel[0] = C.cast(self.kernels[f"run_{name.decode()}"], POINTER).value
        return shared_bytes > self.table.shared_bytes

    def unload(self, _module):
        del self.kernels

    def allocate(self, size, memory, _error):
        block = np.full(size + 2 * GUARD, 0xFF, np.uint8)
        start = -block.ctypes.data % GUARD
        memory[0] = block.ctypes.data + start
        self.memory[memory[0]] = block[start + size :]
        self.written[memory[0]] = block[start : start + size]
        return 0

    def release(self, memory):
        self.written.pop(memory, None)
        if (self.memory.pop(memory) != 0xFF).any():
            self.faults.append("a kernel wrote past an array")

    def upload(self, memory, data, size, _stream, _error):
        self.written.pop(memory, None)
        C.memmove(memory, data, size)
        return 0

    def launch(self, launch, _stream, _error):
        it = launch.contents
        POINTER.in_dll(self.kernels, "kernelArgument").value = it.argument
        size = C.c_size_t(it.shared_bytes)
        hidden = [(array, array.copy()) for array in self.written.values() if it.early]
        for array, _ in hidden:
            array.fill(0xFF)

        @C.CFUNCTYPE(None)
        def end_earlier_kernels():
            while hidden:
                array, contents = hidden.pop()
                if array.min() != 0xFF:
                    self.faults.append("a kernel wrote before those ahead of it had ended")
                array[:] = contents

        grid = it.blocks, it.threads, size, self.reversed, end_earlier_kernels if it.early else None
        if not self.kernels.runGrid(POINTER(it.kernel), *grid):
            self.faults.append("a block never ended, or wrote past its shared memory")
        if hidden:
            self.faults.append("a kernel ended without waiting for those ahead of it")
        return len(self.faults)

    def put_on_branch(self, array):
        """The array is NaN until the model's stream waits for the branch."""
        self.on_branch = array, array.copy()
        array.fill(np.nan)

    def order(self, _gpu, _earlier, _later, _error):
        np.copyto(*self.on_branch)
        return 0


def find_rows(positions, box, cutoff):
    """By trying every pair in the nearest images."""
    reach = [0] if box is None else range(-2, 3)
    shifts = np.array(list(itertools.product(reach, repeat=3))) @ (
        np.eye(3) if box is None else box
    )
    vectors = positions[None, :, None] - positions[:, None, None] + shifts
    lengths = np.linalg.norm(vectors, axis=-1)
    atoms, partners, images = np.nonzero((lengths < cutoff) & (lengths > 0))
    starts = np.searchsorted(atoms, range(len(positions) + 1))
    return starts, partners, vectors[atoms, partners, images]


def address_of(array):
    return None if array is None else array.ctypes.data


class Potential:
    """engines/native/potential.h, on a HostGpu or with none."""

    def __init__(
        self,
        data,
        numbers,
        dtype,
        gpu=None,
        threads=1,
        *,
        periodic=False,
        charges=(),
        multiplicities=None,
        structures=None,
        **settings,
    ):
        """`settings` are further fields of omt_potential_spec."""
        self.data, self.dtype, self.gpu, self.atoms = data, np.dtype(dtype), gpu, len(numbers)
        self.portable, self.handle = POINTER(), POINTER()
        self.call("omt_portable_read", data, C.c_size_t(len(data)), b"It", C.byref(self.portable))
        numbers = np.array(numbers, np.intc)
        table = gpu and C.addressof(gpu.table)
        is_double = self.dtype == np.float64
        states = [
            None if structures is None else np.array(structures, np.intc),
            np.array(charges, float),
            np.array(multiplicities or [1] * len(charges), float),
        ]
        spec = Spec(self.portable, is_double, self.atoms, numbers.ctypes.data, table, None, threads)
        spec.periodic, spec.structures = periodic, len(charges)
        spec.structure_of, spec.charges, spec.multiplicities = map(address_of, states)
        for name, value in settings.items():
            setattr(spec, name, value)
        self.call("omt_potential_create", C.byref(spec), C.byref(self.handle))

    def call(self, name, *arguments):
        error = C.create_string_buffer(4096)
        assert LIBRARY[name](*arguments, error) == 0, (error.value, self.gpu and self.gpu.faults)

    def evaluate(self, starts, partners, vectors, positions=None, box=None, potential=None):
        arrays = [starts.astype(np.intc), partners.astype(np.intc), vectors.astype(self.dtype)]
        rows = Rows(self.atoms, len(partners), *[array.ctypes.data for array in arrays])
        places = [x if x is None else np.array(x, self.dtype) for x in (positions, box, potential)]
        geometry = Geometry(rows, *map(address_of, places))
        if self.gpu and potential is not None:
            geometry.awaits_branch = True
            self.gpu.put_on_branch(places[2])
        self.call("omt_potential_energy", self.handle, C.byref(geometry))
        self.call("omt_potential_virial", self.handle)
        results = LIBRARY.omt_potential_results(self.handle).contents

        def read(name, shape, dtype=np.float64):
            size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
            return np.frombuffer(C.string_at(getattr(results, name), size), dtype).reshape(shape)

        return {
            "energy": read("energy", ()),
            "forces": read("forces", (self.atoms, 3), self.dtype),
            "atom_energies": read("atom_energies", (self.atoms,)),
            "virial": read("virial", (3, 3)),
        }

    def close(self):
        LIBRARY.omt_potential_free(self.handle)
        LIBRARY.omt_portable_free(self.portable)
        assert not self.gpu or (self.gpu.faults, self.gpu.memory) == ([], {})


def kernel_source(data, numbers, dtype, periodic=False, **card):
    """What the engine would compile for these atoms on this GPU."""

    class Recorder(HostGpu):
        def compile(self, _gpu, source, _module, _error):
            self.source = source.decode()
            return 1

    gpu = Recorder(".", **card)
    with contextlib.suppress(AssertionError):
        Potential(data, numbers, dtype, gpu, periodic=periodic)
    return gpu.source


def compile_with_nvrtc(source, architecture):
    """The PTX, as OpenMM would make it."""
    from cuda.bindings import nvrtc

    def text(get_size, get_text):
        buffer = bytearray(get_size(program)[1])
        get_text(program, buffer)
        return buffer.decode().rstrip("\0")

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"native", 0, [], [])
    try:
        options = [f"--gpu-architecture={architecture}".encode(), b"-default-device"]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        assert result == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
        return text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
