"""The pieces of ANI-1x that do not depend on how neighbours are found."""

import math

import torch
from torch import Tensor

from .ani_weights import Weights


def activation(x: Tensor) -> Tensor:
    return torch.celu(x, 0.1)


def fade(distance: Tensor, cutoff: float) -> Tensor:
    """Falls smoothly from one to zero at the cutoff, and stays there."""
    return 0.5 * torch.cos(distance.clamp(max=cutoff) * (math.pi / cutoff)) + 0.5


class SymmetryFunctions(torch.nn.Module):
    """What one neighbour, or two, add to an atom's description. Distances are in angstroms."""

    radial_centres: Tensor
    angular_centres: Tensor
    half_cosines: Tensor
    half_sines: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        constants = weights.constants
        self.radial_cutoff = constants["Rcr"][0]
        self.angular_cutoff = constants["Rca"][0]
        self.radial_sharpness = constants["EtaR"][0]
        self.angular_sharpness = constants["EtaA"][0]
        self.half_power = int(constants["Zeta"][0]) // 2
        angles = torch.tensor(constants["ShfZ"], dtype=torch.float32).double()
        self.register_buffer("radial_centres", torch.tensor(constants["ShfR"], dtype=torch.float32))
        self.register_buffer(
            "angular_centres", torch.tensor(constants["ShfA"], dtype=torch.float32)
        )
        self.register_buffer("half_cosines", 0.5 * angles.cos())
        self.register_buffer("half_sines", 0.5 * angles.sin())

    def radial(self, distance: Tensor) -> Tensor:
        """[...] to [..., 16]."""
        offset = distance.unsqueeze(-1) - self.radial_centres
        height = 0.25 * fade(distance, self.radial_cutoff)
        return torch.exp(-self.radial_sharpness * offset * offset) * height.unsqueeze(-1)

    def by_angle(self, cosine: Tensor) -> Tensor:
        """The factor that depends on the angle between two neighbours: [...] to [..., 8]."""
        # ((1 + cos(angle - centre)) / 2)^32, with the difference expanded so that no arccosine is
        # needed. Inductor turns powers below 32 into products, hence the two steps.
        cosine = 0.95 * cosine.unsqueeze(-1)
        sine = torch.sqrt(1.0 - cosine * cosine)
        base = 0.5 + cosine * self.half_cosines + sine * self.half_sines
        return (base * base) ** self.half_power

    def by_distance(self, first: Tensor, second: Tensor) -> Tensor:
        """The factor that depends on the two neighbours' distances: [...] to [..., 4]."""
        offset = (0.5 * (first + second)).unsqueeze(-1) - self.angular_centres
        height = fade(first, self.angular_cutoff) * fade(second, self.angular_cutoff)
        return self.bell(offset) * height.unsqueeze(-1)

    def bell(self, offset: Tensor) -> Tensor:
        """Of how far two neighbours' mean distance is from one of the `angular_centres`."""
        return torch.exp(-self.angular_sharpness * offset * offset)
