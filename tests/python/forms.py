"""One Python module turned into each form that the Python engine evaluates."""

import numpy as np
import torch

from helpers import ATOMS, BOX, make_positions
from openmmtorch import _torchscript as jit


class Wells(torch.nn.Module):
    """k * sum(q * (x @ inverse(box))^2), in training mode as users often leave it."""

    def __init__(self, atoms=ATOMS):
        super().__init__()
        self.register_buffer("q", torch.arange(1.0, atoms + 1).reshape(atoms, 1))
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, x, box, k):
        fractional = x @ torch.inverse(box)
        energies = self.dropout(k * self.q * fractional * fractional).sum(1)
        return {"energy": energies.sum(), "perAtom": energies}


def wells(x, k, box=BOX, q=None):
    """The energies per atom and the forces of Wells."""
    q = np.arange(1.0, len(x) + 1)[:, None] if q is None else q
    inverse = np.linalg.inv(box)
    fractional = x @ inverse
    return k * (q * fractional**2).sum(1), -2 * k * (q * fractional) @ inverse.T


class Counter(torch.nn.Module):
    """The n-th evaluation gives n * sum(x^2)."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        return self.calls.clone() * (x * x).sum()


def example(atoms=ATOMS, *, box=False, parameters=0):
    values = [make_positions(atoms), *[BOX] * box, *[1.0] * parameters]
    return tuple(torch.tensor(value, dtype=torch.float64) for value in values)


FORMS = {
    "module": lambda module, inputs: module,
    "method": lambda module, inputs: module.forward,
    "torch.compile": lambda module, inputs: torch.compile(module, backend="aot_eager"),
    "exported": torch.export.export,
    "script": lambda module, inputs: jit.script(module),
}
