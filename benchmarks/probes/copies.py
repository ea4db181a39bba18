"""Copying and serializing a System that holds a large model."""

import copy

import numpy as np
import openmm
import torch
from openmm import XmlSerializer
from torch import Tensor

import openmmtorch
from openmmtorch import _torchscript as jit

from ..plan import Measurement, Result
from .meters import MB, peak_extra, resident, scratch_folder, seconds_per_call
from .systems import start

CONTEXTS = 4


class Heavy(torch.nn.Module):
    def __init__(self, megabytes: int) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.rand(int(megabytes * MB) // 4))

    def forward(self, positions: Tensor) -> Tensor:
        return self.weights[0] * (positions * positions).sum()


def system(megabytes: int, built_in: bool) -> Measurement:
    """The built-in force carries a string as long as the model's hexadecimal form."""
    path = scratch_folder() / "model.pt"
    jit.script(Heavy(megabytes)).save(str(path))
    if built_in:
        force = openmm.CustomBondForce("0")
        force.setName(path.read_bytes().hex())
    else:
        force = openmmtorch.TorchForce(str(path))
    original = openmm.System()
    original.addParticle(1.0)
    original.addForce(force)
    text = XmlSerializer.serialize(original)

    def use_contexts(count: int) -> float:
        for _ in range(count):
            start(original, np.ones((1, 3)), "Reference").getState(forces=True)
        return resident()

    def measure() -> Result:
        result = {"deepcopy": 1e3 * seconds_per_call(lambda: copy.deepcopy(original))}
        result["serialize"] = 1e3 * seconds_per_call(lambda: XmlSerializer.serialize(original))
        result["peak to serialize"] = peak_extra(lambda: XmlSerializer.serialize(original))
        before = use_contexts(2)
        result["kept per Context"] = (use_contexts(CONTEXTS) - before) / CONTEXTS
        # With the original gone, loading cannot share its bytes, as in a new process.
        original.removeForce(0)
        result["deserialize"] = 1e3 * seconds_per_call(lambda: XmlSerializer.deserialize(text))
        result["peak to deserialize"] = peak_extra(lambda: XmlSerializer.deserialize(text))
        return result

    return measure
