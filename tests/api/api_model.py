"""Writes the model that the tests of the C and C++ APIs load."""

import sys

import torch


class Wells(torch.nn.Module):
    """A harmonic well about the origin for each of two atoms."""

    def __init__(self):
        super().__init__()
        self.register_buffer("stiffness", torch.tensor([1.0, 2.0], dtype=torch.float64))

    def forward(self, positions, k):
        squares = (positions * positions).sum(1)
        return {"energy": k * (self.stiffness * squares).sum(), "squares": squares}


torch.jit.script(Wells()).save(sys.argv[1])
