"""OpenMM and PyTorch in one CUDA context, and in two."""

import textwrap
from pathlib import Path

import pytest

from helpers import run_python

PRELUDE = """
import ctypes, gc, os, numpy as np, openmm, torch, openmmtorch
from helpers import *
cuda = Platform("CUDA", "mixed")
def well(**properties):
    return make_force(script("x", "(x @ self.w * x).sum()", w=torch.eye(3)), properties=properties)
def check(context):
    context.getIntegrator().step(10)
    got = evaluate(context)
    cuda.assert_close(got.forces, -2 * got.positions)
    return openmmtorch.status(context)[0]
"""


def run(source, **environment):
    run_python(PRELUDE + textwrap.dedent(source), cwd=Path(__file__).parents[1], **environment)


def test_it_can_be_turned_off(cuda):
    source = """
        status = check(make_context(well(), cuda))
        assert status["cudaGraph"] and not status["sharedCudaContext"]
        assert not check(make_context(well(useCUDAGraphs="false"), cuda))["cudaGraph"]
        outer = openmm.CustomCVForce("e")
        outer.addCollectiveVariable("e", well())
        assert check(make_context(outer, cuda))["cudaGraph"]
        listed = make_force(script("x, p, s, m", "(x * x).sum() * (m.sum() == 20)"))
        listed.setNeighborCutoff(10.0)
        assert check(make_context(listed, cuda))["cudaGraph"]
    """
    run(source, OPENMMTORCH_SHARE_CUDA_CONTEXT="0")


def test_a_process_with_no_torch_force_is_left_alone(cuda):
    run("""
        def primary_context_is_active():
            flags, active = ctypes.c_uint(), ctypes.c_int()
            driver = ctypes.CDLL("libcuda.so.1")
            result = driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
            assert result == 0
            return bool(active.value)
        early = make_context(make_system(), cuda)
        early.getIntegrator().step(1)
        assert not primary_context_is_active()
        assert check(make_context(well(), cuda))["sharedCudaContext"]
        assert primary_context_is_active()
        early.getIntegrator().step(1)
        del early
        assert check(make_context(well(), cuda))["sharedCudaContext"]
    """)


@pytest.mark.parametrize("nested", [False, True])
def test_destroyed_contexts_leave_nothing_allocated(cuda, nested):
    # The device's free memory depends on other processes, so `./dev bench contexts` measures that.
    run(f"""
        def force():
            if not {nested}:
                return well()
            outer = openmm.CustomCVForce("e")
            outer.addCollectiveVariable("e", well())
            return outer
        alive = make_context(force(), cuda)
        check(alive)
        torch.cuda.init()
        held = []
        for _ in range(6):
            assert check(make_context(force(), cuda))["cudaGraph"]
            gc.collect()
            held.append(torch.cuda.memory_reserved())
        assert len(set(held)) == 1, held
        check(alive)
    """)


def test_one_thread_captures_while_others_step_and_come_and_go(cuda):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        def work(force):
            system = make_system(force)
            for _ in range(3):
                context = make_context(system, cuda)
                for _ in range(30):
                    status = check(context)
                assert status["cudaGraph"], status["reason"]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [well() for _ in range(4)]))
    """)


def test_contexts_with_an_atm_force_step_side_by_side_as_they_do_alone(cuda):
    """In threads, each Context takes its inner Contexts and its copies to a stream of its own."""
    run("""
        from concurrent.futures import ThreadPoolExecutor
        x = 0.3 * np.indices((10, 10, 10)).reshape(3, -1).T
        pairs, transfer = openmm.NonbondedForce(), openmm.ATMForce("(u0 + u1) / 2")
        pairs.setNonbondedMethod(pairs.PME)
        for atom in range(len(x)):
            pairs.addParticle(0.1 * (-1) ** atom, 0.2, 0.1)
            transfer.addParticle(openmm.Vec3(0.05 * (atom < 5), 0, 0))
        transfer.addForce(pairs)
        system = make_system(transfer, well(), atoms=len(x), box=3 * np.eye(3))
        starts = x + np.random.default_rng(0).normal(0, 0.01, (4, *x.shape))
        contexts = [make_context(system, cuda, start) for start in starts]
        def work(context, start):
            for _ in range(3):
                context.setPositions(start)
                context.setVelocities(0 * start)
                context.getIntegrator().step(100)
            return evaluate(context).positions
        alone = list(map(work, contexts, starts))
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(work, contexts, starts))
        assert abs(alone - starts).max() > 1e-3 and abs(np.subtract(alone, together)).max() < 1e-5
    """)


@pytest.mark.parametrize("shared", ["0", "1"])
def test_a_step_waits_for_what_pytorch_has_queued(cuda, shared):
    source = """
        k, big = torch.ones((), device="cuda"), torch.eye(4096, device="cuda")
        function = lambda state, x: (k * (x * x).sum(), -2 * k * x)
        context = make_context(openmmtorch.PythonTorchForce(function), cuda)
        for value in (2.0, 3.0, 4.0):
            evaluate(context)
            k.copy_((big @ big @ big @ big @ big)[0, 0] * value)
            cuda.assert_close(evaluate(context).forces, -2 * value * make_positions())
    """
    run(source, OPENMMTORCH_SHARE_CUDA_CONTEXT=shared)
