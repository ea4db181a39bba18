"""Large products of a compiled model, as three float16 products."""

import types

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from helpers import evaluate, make_context, make_force, make_positions
from openmmtorch._compile import split_products


def factors():
    """Rows and columns that differ by many powers of ten, and one of each that is zero."""
    torch.manual_seed(0)
    left = torch.randn(9, 64) * torch.logspace(-25, 25, 9)[:, None]
    right = torch.randn(64, 5) * torch.logspace(-9, 9, 5)
    left[3], right[:, 2] = 0, 0
    return left, right


@pytest.fixture
def on_the_cpu(monkeypatch):
    """Which has no product of float16 numbers that sums in float32."""
    monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))


@pytest.mark.usefixtures("on_the_cpu")
def test_each_result_keeps_its_digits_whatever_its_size():
    left, right = factors()
    miss = split_products.multiply(left, right) - left.double() @ right.double()
    assert (miss.abs() <= 2e-7 * (left.double().abs() @ right.double().abs())).all()


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_spoils_its_own_row_alone(bad):
    left, right = factors()
    clean = split_products.multiply(left, right)
    left[4, 7] = bad
    spoiled, others = split_products.multiply(left, right), torch.arange(9) != 4
    assert not spoiled[4].isfinite().any()
    assert torch.equal(spoiled[others], clean[others])


@pytest.mark.parametrize(
    ("shape", "dtype", "card", "precision", "is_split"),
    [
        ((1400, 256, 1024), torch.float32, (9, 0), "ieee", True),
        ((1400, 256, 384), torch.float32, (9, 0), "ieee", False),
        ((52, 2048, 4096), torch.float32, (9, 0), "ieee", False),
        ((1400, 4096, 1024), torch.float32, (9, 0), "ieee", False),
        ((1400, 1023, 1024), torch.float32, (9, 0), "ieee", False),
        ((1400, 256, 1024), torch.float64, (9, 0), "ieee", False),
        ((1400, 256, 1024), torch.float32, (8, 9), "ieee", False),
        ((1400, 256, 1024), torch.float32, (9, 0), "tf32", False),
    ],
    ids=str,
)
def test_only_a_product_that_gains_is_split(shape, dtype, card, precision, is_split, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    settings = types.SimpleNamespace(fp32_precision=precision, allow_fp16_accumulation=False)
    monkeypatch.setattr(torch.backends.cuda, "matmul", settings)
    with FakeTensorMode():
        left, right = (torch.empty(s, dtype=dtype, device="cuda") for s in (shape[:2], shape[1:]))
        assert split_products.gains(left, right, np.prod(shape)) == is_split


class WideNetwork(torch.nn.Module):
    """On the pairs of a neighbour list."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(n, 1024) for n in (3, 1024, 1024))

    def forward(self, x, pairs, shifts, mask):
        x = (x[pairs[1]] - x[pairs[0]] + shifts).to(self.layers[0].bias.dtype)
        for layer in self.layers:
            x = torch.tanh(layer(x))
        return (mask * x.square().sum(1)).sum()


@pytest.mark.slow
def test_a_compiled_model_keeps_float32s_accuracy(cuda, monkeypatch):
    if torch.cuda.get_device_capability() not in split_products.CARDS:
        pytest.skip("this card does not gain by split products")
    calls, multiply, positions = [], split_products.multiply, make_positions(30) / 4
    monkeypatch.setattr(
        split_products, "multiply", lambda *both: calls.append(1) or multiply(*both)
    )
    force = make_force(WideNetwork(), properties={"compile": "true"})
    force.setNeighborCutoff(2.0)
    context = make_context(force, cuda, positions)
    evaluate(context)
    found = evaluate(context)

    x = torch.tensor(found.positions, requires_grad=True)
    pairs = (1 - torch.eye(30)).nonzero().T
    energy = WideNetwork().double()(x, pairs, 0, 1)
    forces = -torch.autograd.grad(energy, x)[0].numpy()
    assert len(calls) >= 4  # two layers, forward and back
    assert np.linalg.norm(found.forces - forces) < 1e-5 * np.linalg.norm(forces)
    assert found.energy == pytest.approx(energy.item(), rel=1e-5)
