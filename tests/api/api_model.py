"""Writes the model that the tests of the C and C++ APIs load."""

import sys

import torch
from torch.jit._script import script  # PyTorch 2.16 has it only here


class Wells(torch.nn.Module):
    """A harmonic well about the origin for each of two atoms."""

    def __init__(self):
        super().__init__()
        self.register_buffer("stiffness", torch.tensor([1.0, 2.0], dtype=torch.float64))

    def forward(self, positions, k):
        squares = (positions * positions).sum(1)
        return {"energy": k * (self.stiffness * squares).sum(), "squares": squares}


script(Wells()).save(sys.argv[1])
