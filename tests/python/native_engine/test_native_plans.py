"""For every architecture at its published width: how few versions of its kernels there are, and
that their blocks fit each card."""

import functools
import re

import numpy as np
import openmm
import pytest

import aimnet_models
import ani_models
import mace_models
import tensornet2_models
import tensornet_models
from helpers import evaluate, make_context, make_system
from native_cases import STORED, Case, native_force, run
from native_graphs import Planner
from native_on_host import BUSY_FOR_LONG, Potential
from openmmtorch.potentials import native
from openmmtorch.potentials.families import registry
from openmmtorch.potentials.families.portable import Portable

pytestmark = pytest.mark.filterwarnings("ignore")

# From CUDA's table of compute capabilities: a multiprocessor's shared memory, the part of it that
# is reserved for each block, and its most blocks and threads.
CARDS = {
    "sm_75": (64 << 10, 0, 16, 1024),
    "sm_86": (100 << 10, 1024, 16, 1536),
    "sm_90": (228 << 10, 1024, 32, 2048),
}


def mace():
    blocks = mace_models.PLAIN, mace_models.RESIDUAL
    options = {"correlation": 1, "radial_MLP": [2], "atomic_numbers": mace_models.ELEMENTS}
    return native.to_bytes(mace_models.build("128x0e+128x1o", *blocks, **options))


def gated_mace():
    options = {"edge_irreps": "128x0e+128x1o", "use_edge_irreps_first": True, "correlation": 1}
    blocks = mace_models.GATED, mace_models.GATED
    options |= {"radial_MLP": [4], "embedding_specs": mace_models.STATES}
    return native.to_bytes(mace_models.build("512x0e+512x1o", *blocks, **options))


def orb():
    """The stored one's first layer, with random weights. A size tells which axis it is."""
    small, random = (
        Portable.from_bytes((STORED / "orb-1.safetensors").read_bytes()),
        np.random.default_rng(0),
    )
    arrays = {name: x for name, x in small.arrays.items() if not name.startswith("1.")}
    widths = {8: 1024, 16: 2048, 12: 256, 24: 512}
    for name, x in arrays.items():
        if name.startswith(("0.", "encoder.", "embedding", "energy.")):
            shape = [widths.get(size, size) for size in x.shape]
            arrays[name] = random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
    arrays |= {"sizes": np.array([1, 256, 1024, 16, 4, 120]), "state_frequencies": np.ones((2, 64))}
    return Portable("orb", small.cutoff, arrays).to_bytes()


MODELS = {
    "gated_mace": gated_mace,
    "orb": orb,
    "mace": mace,
    "ani": lambda: native.to_bytes(ani_models.untrained(2, hidden=(256, 192, 160))),
    "tensornet": lambda: tensornet_models.portable("aceff"),
    "tensornet2": lambda: tensornet2_models.portable("aceff"),
    "aimnet2": lambda: aimnet_models.widened((STORED / "aimnet2-1.safetensors").read_bytes()),
}
each_model = pytest.mark.parametrize("name", MODELS)


@functools.cache
def converted(name):
    return MODELS[name]()


def plan(data, numbers, dtype="float32", card="sm_90", processors=16, load=0, **state):
    shared, reserved, *_ = CARDS[card]
    gpu = Planner(processors=processors, shared_bytes=shared - reserved, load=load)
    potential = Potential(data, numbers, dtype, gpu, **state)
    potential.evaluate(np.zeros(len(numbers) + 1), np.zeros(0), np.zeros((0, 3)))
    potential.close()
    return gpu


@each_model
def test_molecules_of_one_class_of_size_share_their_kernels(name):
    """MLPotential cuts a file down to each molecule's elements, so that is done here too."""
    whole = Portable.from_bytes(converted(name))
    family = next(each for each in registry.FAMILIES if each.architecture and each.reads(name))
    sources = set()
    for elements, atoms, charge in (([1, 6], 24, 0), ([8, 1, 17, 6], 31, -1), ([17, 1], 27, 2)):
        data = family.select(whole, whole.places_of(elements)).to_bytes()
        charges = [charge] if "charge" in family.portable_inputs(whole) else []
        gpu = plan(data, np.resize(elements, atoms), processors=132, charges=charges)
        sources.add("".join(gpu.sources))
    assert len(sources) == 1


@each_model
def test_there_are_few_classes_of_size(name):
    sizes = np.geomspace(2, 5000, 14).astype(int)
    plans = [plan(converted(name), np.resize([1, 8], atoms), processors=132) for atoms in sizes]
    most = 7 if name == "tensornet2" else 6  # its edges' tiles have a class for two ligands
    assert len({"".join(gpu.sources) for gpu in plans}) <= most


def assert_resident(gpu, card, static_bytes):
    """As many blocks as each kernel's launch bounds promise. Returns the warps that those have."""
    shared, reserved, most_blocks, most_threads = CARDS[card]
    warps = {}
    for index, source in enumerate(gpu.sources):
        for blocks, kernel in re.findall(r"^OMT_KERNEL\(\d+, (\d+)\)\s+(\w+)\(", source, re.M):
            if (index, kernel) in gpu.launches:
                threads, dynamic = gpu.launches[index, kernel]
                each = dynamic + static_bytes(index, kernel) + reserved
                assert int(blocks) * each <= shared, kernel
                assert 1 <= int(blocks) <= min(most_blocks, most_threads // threads), kernel
                warps[kernel] = int(blocks) * threads // 32
    assert warps
    return warps


@each_model
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_planned_blocks_fit_a_multiprocessor(name, card, dtype):
    for atoms, load in ((6, 0), (6, BUSY_FOR_LONG), (10, 0), (30, 0), (60, 0), (600, 0)):
        gpu = plan(converted(name), np.resize([1, 8], atoms), dtype, card, load=load)
        assert_resident(gpu, card, lambda *_: 0)


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(
    ("name", "kernels", "fewest"), [("mace", "irreps|copy|fixed", 8), ("ani", "apply_ensemble", 16)]
)
def test_a_small_card_keeps_enough_warps_at_work_in_a_box(name, kernels, fewest, card):
    gpu = plan(converted(name), np.resize([1, 8], 600), "float32", card)
    warps = assert_resident(gpu, card, lambda *_: 0)
    assert min(count for kernel, count in warps.items() if re.search(kernels, kernel)) >= fewest


@each_model
def test_a_gpu_runs_the_plans_of_a_smaller_card(cuda, name, monkeypatch):
    """Both limits share one reference, which takes the host over a minute for Orb."""
    case = Case(*mace_models.scattered(700, 2.0), 2.0 * np.eye(3))
    wanted = run(converted(name), case, outputs=["virial"])
    for limit in (64 << 10, 99 << 10):
        monkeypatch.setenv("OPENMMTORCH_SHARED_MEMORY", str(limit))
        found = run(converted(name), case, "float32", cuda, outputs=["virial"])
        assert mace_models.error(found["forces"], wanted["forces"]) < 1e-5, limit
    monkeypatch.setenv("OPENMMTORCH_SHARED_MEMORY", "1024")
    with pytest.raises(openmm.OpenMMException, match="shared memory"):
        run(converted(name), case, "float32", cuda)


@pytest.mark.parametrize("name", ["tensornet", "tensornet2", "aimnet2"])
@pytest.mark.parametrize(("atoms", "transfers"), [(100, False), (50, True), (100, True)])
def test_a_gpu_runs_the_plans_that_share_its_multiprocessors(cuda, name, atoms, transfers):
    """Those of two ligands, and those beside an ATMForce on many particles."""
    numbers, positions = mace_models.scattered(atoms, 1.1)
    case, particles = Case(numbers, positions), 10000
    force = native_force(converted(name), case, "float32")
    force.setParticles(list(range(atoms)))
    system = make_system(force, atoms=particles)
    if transfers:
        transfer = openmm.ATMForce("u0")
        transfer.addForce(openmm.CustomExternalForce("0"))
        for _ in range(particles):
            transfer.addParticle(openmm.Vec3(0, 0, 0))
        system.addForce(transfer)
    context = make_context(system, cuda, np.resize(positions, (particles, 3)))
    wanted = run(converted(name), case, outputs=[])["forces"]
    for _ in range(2):  # the second is a graph
        assert mace_models.error(evaluate(context).forces[:atoms], wanted) < 1e-5


def static_shared_memory(source, card):
    """Each kernel's bytes, as NVIDIA's assembler reports them."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="this PyTorch is not built for CUDA")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"native", 0, [], [])
    options = [f"--gpu-architecture={card}".encode(), b"-default-device", b"--ptxas-options=-v"]
    (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert result == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    reports = re.findall(r"entry function '(\w+)'.*?Used ([^\n]*)", log.decode(), re.DOTALL)
    return {
        kernel: int(re.search(r"(\d+) bytes smem", used + " 0 bytes smem")[1])
        for kernel, used in reports
    }


@pytest.mark.slow
@each_model
def test_they_fit_the_smallest_card_with_their_static_shared_memory(name):
    gpu = plan(converted(name), np.resize([1, 8], 600), "float32", "sm_75")
    static = [static_shared_memory(source, "sm_75") for source in gpu.sources]
    assert_resident(gpu, "sm_75", lambda index, kernel: static[index][kernel])
