"""ANI-1x for one small molecule, written so that it captures and fuses.

Every shape is fixed: each atom looks at all the others, and the cutoff functions zero the distant
ones. Each atom has its own copy of its element's network, so a layer is a broadcast product and a
sum, which Inductor fuses with its neighbours, where a matrix product would be a call to cuBLAS.
The cost grows as the cube of the atom count; `ani_periodic` is the form for large systems.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .ani_terms import SymmetryFunctions, activation
from .ani_weights import element_pairs, load_weights


class PerAtomLayer(torch.nn.Module):
    """[members, atoms, in] to [members, atoms, out]."""

    matrix: Tensor
    bias: Tensor

    def __init__(self, matrix: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return (self.matrix * x.unsqueeze(-2)).sum(-1) + self.bias


class ANI1x(torch.nn.Module):
    """Positions [atoms, 3] in nm to the energy in kJ/mol, as a float64.

    `symbols` are the atoms' chemical symbols. The energy is the mean over `members`, which are
    numbered 0 to 7. The networks run in `dtype`, whatever that of the positions.
    """

    far_from_self: Tensor
    is_element: Tensor
    is_element_pair: Tensor

    def __init__(
        self,
        symbols: Sequence[str],
        members: Sequence[int] = (0,),
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        weights = load_weights(symbols, members)
        self.terms = SymmetryFunctions(weights)
        self.first, self.second, self.third, self.last = (
            PerAtomLayer(matrix[:, weights.kinds], bias[:, weights.kinds])
            for matrix, bias in zip(weights.matrices, weights.biases, strict=True)
        )
        self.self_energy = weights.self_energy

        eye = torch.eye(len(symbols))
        is_element = torch.nn.functional.one_hot(weights.kinds).T.float()
        # The potential counts each pair of neighbours twice, so both orders are kept.
        is_pair = [
            torch.maximum(torch.outer(first, second), torch.outer(second, first)) * (1 - eye)
            for first, second in is_element[torch.tensor(element_pairs(len(is_element)))]
        ]
        self.register_buffer("far_from_self", eye * (2 * self.terms.radial_cutoff) ** 2)
        self.register_buffer("is_element", is_element.contiguous())
        self.register_buffer("is_element_pair", torch.stack(is_pair).flatten(1))
        self.to(dtype)

    def describe(self, positions: Tensor) -> Tensor:
        """Each atom's surroundings, [atoms, inputs]. Sums run over the last axis."""
        vectors = (10.0 * (positions[None] - positions[:, None])).to(self.is_element.dtype)
        squares = (vectors * vectors).sum(-1)
        distances = torch.sqrt(squares + self.far_from_self)

        radial = self.terms.radial(distances).transpose(1, 2)
        radial = (self.is_element[:, None] * radial[:, None]).sum(-1)

        # A triangle's three sides are views of one tensor, so their gradients need only one sum.
        sides = squares.unsqueeze(-1).expand(-1, -1, squares.shape[0])
        first = torch.sqrt(sides + self.far_from_self.unsqueeze(-1))
        second = first.transpose(1, 2)
        cosines = (sides + sides.transpose(1, 2) - sides.permute(2, 0, 1)) / (2.0 * first * second)
        by_angle = self.terms.by_angle(cosines)
        by_distance = self.terms.by_distance(first, second)
        angular = by_distance.unsqueeze(-1) * by_angle.unsqueeze(-2)
        angular = angular.flatten(3).flatten(1, 2).transpose(1, 2)
        angular = (self.is_element_pair[:, None] * angular[:, None]).sum(-1)
        return torch.cat([radial.flatten(1), angular.flatten(1)], 1)

    def forward(self, positions: Tensor) -> Tensor:
        x = activation(self.first(self.describe(positions)))
        x = activation(self.second(x))
        x = activation(self.third(x))
        # The self energies are a million kJ/mol, which float32 would round to a tenth.
        energy: Tensor = self.last(x).double().sum() + self.self_energy
        return energy
