"""The kernels that are generated for a MACE, run on the host and compiled by NVRTC."""

import numpy as np
import pytest

import mace_models
from mace_models import error, scattered, upstream
from native_engine.test_native_mace import TOLERANCES, converted, converted_for_alloys
from native_on_host import HostGpu, Potential, compile_with_nvrtc, find_rows, kernel_source
from openmmtorch.potentials import native

BOX = 0.55 * np.eye(3)


# The fewer the processors, the more atoms share a block, and the fewer warps an atom.
@pytest.mark.parametrize(
    ("shape", "dtype", "card"),
    [
        ("off-small", "float32", {}),
        ("off-small", "float64", {"processors": 2}),
        ("off-large", "float32", {"processors": 1, "tensor_cores": False}),
        ("mp-0", "float64", {"processors": 8, "shared_bytes": 48 << 10}),
        ("mpa-0", "float32", {"processors": 1}),
        ("mpa-0", "float32", {"processors": 132}),
        ("unusual", "float32", {"processors": 4}),
        ("wide", "float32", {"processors": 1}),
        ("one-layer", "float32", {"processors": 4, "tensor_cores": False}),
        ("three-layer", "float32", {"processors": 1}),
        ("four-layer", "float64", {}),
    ],
)
def test_the_kernels_match_upstream(shape, dtype, card, tmp_path):
    numbers, positions = scattered(15, BOX[0, 0])
    positions[1] = positions[0] + [0.03, 0, 0.02]
    model = mace_models.model(shape)
    wanted = upstream(model, numbers, positions, BOX)
    rows = find_rows(positions, BOX, float(model.r_max) / 10)
    assert np.diff(rows[0]).max() > 32  # more than a warp describes at once

    gpu = HostGpu(tmp_path, **card)
    potential = Potential(converted(shape), numbers, dtype, gpu)
    first = potential.evaluate(*rows)
    for name, value in first.items():
        assert error(value, wanted[name]) < TOLERANCES[dtype], name

    alone = potential.evaluate(np.zeros(len(numbers) + 1), np.zeros(0), np.zeros((0, 3)))
    assert not alone["forces"].any()
    gpu.reversed = True
    again = potential.evaluate(*rows)
    assert all((again[name] == first[name]).all() for name in first)
    potential.close()


@pytest.mark.parametrize("processors", [1, 8, 132])
def test_a_clash_in_one_structure_changes_no_bit_of_another(processors, tmp_path):
    """A GPU's sums in fixed point take their scale from the largest gradient."""
    numbers, positions = scattered(7, 0.4)
    gpu = HostGpu(tmp_path, processors=processors, tensor_cores=False)
    structures = {"structures": np.repeat([0, 1], 7), "charges": [0, 0]}
    potential = Potential(converted("off-small"), np.tile(numbers, 2), "float32", gpu, **structures)
    starts, partners, vectors = find_rows(np.concatenate([positions, positions + 2]), None, 0.45)
    calm = potential.evaluate(starts, partners, vectors)["forces"]
    assert calm[7:].any()
    vectors[: starts[7]] = np.nan
    forces = potential.evaluate(starts, partners, vectors)["forces"]
    assert np.isnan(forces[:7]).all()
    assert (forces[7:] == calm[7:]).all()
    potential.close()


def with_contact(gap, seed):
    _, positions = scattered(8, 0.4, seed=seed)
    positions[1] = positions[0] + gap * np.array([0.6, 0, 0.8])
    return positions


# Atoms, the positions for a seed, and the error that float32 leaves in any force: that of atoms'
# energies of 100 kJ/mol, over the gap.
HARD_CASES = {
    "close": (8, lambda seed: with_contact([0.02, 0.05][seed % 2], seed), 0),
    "all but coincident": (8, lambda seed: with_contact(0.002, seed), 8 * 2**-23 * 100 / 0.002),
    "crowded": (12, lambda seed: scattered(12, 0.45, 0.06, seed)[1], 0),
    "dilute": (20, lambda seed: scattered(20, 1.5, 0.3, seed)[1], 0),
}


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("shape", ["mp-0", "mpa-0", "sharp"])
def test_float32_holds_on_many_hard_geometries(shape, on_gpu, tmp_path):
    """Against the engine's float64, which test_native_mace.py holds to mace-torch on such cases."""
    data = native.to_bytes(mace_models.sharp(5.0)) if shape == "sharp" else converted(shape)
    numbers = np.resize([1, 6, 1, 8, 1, 17], 20)
    gpu = HostGpu(tmp_path, processors=1, tensor_cores=False) if on_gpu else None
    single, double = Potential(data, numbers, "float32", gpu), Potential(data, numbers, "float64")
    for name, (atoms, place, floor) in HARD_CASES.items():
        for seed in range(20 if shape == "sharp" else 6):
            starts, *edges = find_rows(place(seed), None, 0.45)
            rows = np.pad(starts, (0, len(numbers) - atoms), "edge"), *edges
            forces, wanted = (each.evaluate(*rows)["forces"] for each in (single, double))
            bound = max(1e-5 * np.linalg.norm(wanted), floor)
            assert np.linalg.norm(forces - wanted) < bound, (name, seed)
    single.close()
    double.close()


@pytest.mark.parametrize(
    ("transform", "dtype", "card"),
    [("Agnesi", "float32", {"processors": 1}), ("Soft", "float64", {"processors": 8})],
)
def test_many_elements_run_the_radial_networks_on_each_edge(transform, dtype, card, tmp_path):
    numbers = mace_models.ALLOY
    _, positions = scattered(len(numbers), 1.4, closest=0.15)
    wanted = upstream(mace_models.for_alloys(transform), numbers, positions)
    rows = find_rows(positions, None, 0.45)

    class Counter(HostGpu):
        total = 0

        def allocate(self, size, *rest):
            self.total += size
            return super().allocate(size, *rest)

    gpu = Counter(tmp_path, tensor_cores=False, **card)
    for where in (None, gpu):
        potential = Potential(converted_for_alloys(transform), numbers, dtype, where)
        for name, value in potential.evaluate(*rows).items():
            assert error(value, wanted[name]) < TOLERANCES[dtype], name
        potential.close()
    assert gpu.total < 30e6  # tables would take gigabytes


def test_a_model_too_wide_for_the_gpu_is_refused(tmp_path):
    with pytest.raises(AssertionError, match="does not fit this GPU's shared memory"):
        Potential(converted("wide"), [1], "float64", HostGpu(tmp_path, shared_bytes=4096))


@pytest.mark.parametrize(
    ("shape", "dtype", "atoms", "architecture"),
    [
        ("unusual", "float32", 20, "compute_75"),
        ("three-layer", "float64", 3000, "compute_120"),
        ("off-small", "float32", 3000, "compute_86"),
        ("mpa-0", "float32", 3000, "compute_90a"),
    ],
)
def test_nvrtc_compiles_them(shape, dtype, atoms, architecture):
    pytest.importorskip("cuda.bindings.nvrtc", reason="this PyTorch is not built for CUDA")
    source = kernel_source(converted(shape), np.resize(mace_models.ELEMENTS, atoms), dtype)
    ptx = compile_with_nvrtc(source, architecture)
    assert "_convolve_irreps_gradient(" in ptx
    assert ("mma.sync" in ptx) == (architecture != "compute_75")
    assert ("wgmma.mma_async" in ptx) == (architecture == "compute_90a")


def test_nvrtc_compiles_the_radial_networks():
    pytest.importorskip("cuda.bindings.nvrtc", reason="this PyTorch is not built for CUDA")
    source = kernel_source(converted_for_alloys("Agnesi"), mace_models.ALLOY, "float32")
    assert "_radial_features(" in compile_with_nvrtc(source, "compute_90")
