"""One model that uses every kind of input, output and state, so that one build tests them all."""

import itertools

import numpy as np
import torch

from helpers import BOX, make_force

CUTOFF = 1.2


class Rich(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("charges", torch.ones(5))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("species", torch.tensor([0, 1, 1, 0, 1]))

    def forward(self, x, box, pairs, shifts, mask, k):
        self.calls.add_(1)
        distances = (x[pairs[1]] - x[pairs[0]] + shifts).norm(2, dim=1)
        coulomb = (mask * self.charges[pairs[0]] * self.charges[pairs[1]] / distances).sum()
        fractions = (x @ torch.inverse(box))[self.species == 1]
        return {
            "dipole": (self.charges[:, None] * x).sum(0),
            "energy": k * k * coulomb + (self.bias + 1) * fractions.square().sum(),
        }


def rich_force(source, properties=None):
    force = make_force(source, periodic=True, derivatives=["k"], properties=properties, k=2.0)
    force.setNeighborCutoff(CUTOFF)
    return force


def expected(model, positions, k):
    """From the model run directly, on pairs found by brute force."""
    images = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ BOX
    vectors = positions[None, :, None] - positions[:, None, None] + images
    distances = np.linalg.norm(vectors, axis=3)
    first, second, image = np.nonzero((distances > 0) & (distances < CUTOFF))
    x = torch.tensor(positions, requires_grad=True)
    k = torch.tensor(k, dtype=torch.float64, requires_grad=True)
    pairs, shifts = torch.tensor(np.stack([first, second])), torch.tensor(images[image])
    outputs = model(x, torch.tensor(BOX), pairs, shifts, torch.ones(len(first), dtype=bool), k)
    gradient, derivative = torch.autograd.grad(outputs["energy"], [x, k])
    outputs |= {"forces": -gradient, "derivative": derivative}
    return {name: value.detach().numpy() for name, value in outputs.items()}
