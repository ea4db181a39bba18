"""ANI-1x with its own neighbour search: what a periodic model looks like with no list supplied.

The search measures all pairs by the minimum image and keeps the near ones, as most published
models do. Its shapes depend on the positions, so it cannot be captured.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from openmmtorch.demo.ani_periodic import ElementNetworks
from openmmtorch.demo.ani_terms import SymmetryFunctions
from openmmtorch.demo.ani_weights import element_pairs, load_weights


class SearchingANI1x(torch.nn.Module):
    """For a rectangular box of at least twice the cutoff."""

    kinds: Tensor
    pair_kinds: Tensor

    def __init__(self, symbols: Sequence[str]) -> None:
        super().__init__()
        weights = load_weights(symbols, (0,))
        self.terms = SymmetryFunctions(weights)
        self.networks = ElementNetworks(weights)
        self.elements = len(weights.elements)
        pair_kinds = torch.zeros(self.elements, self.elements, dtype=torch.int64)
        for index, (a, b) in enumerate(element_pairs(self.elements)):
            pair_kinds[a, b] = pair_kinds[b, a] = index
        self.register_buffer("kinds", weights.kinds)
        self.register_buffer("pair_kinds", pair_kinds)
        self.float()

    def forward(self, positions: Tensor, box: Tensor) -> Tensor:
        count = positions.shape[0]
        x, edges = 10.0 * positions.float(), 10.0 * box.diagonal().float()
        centres, others = self.search(x.detach(), edges)
        vectors = x.index_select(0, others) - x.index_select(0, centres)
        vectors = vectors - edges * torch.round(vectors / edges)
        distances = vectors.norm(2, -1)
        kinds = self.kinds[others]
        radial = self.terms.radial(distances)
        radial = radial.new_zeros(count * self.elements, radial.shape[1]).index_add(
            0, centres * self.elements + kinds, radial
        )

        near = (distances < self.terms.angular_cutoff).nonzero().flatten()
        first, second = self.triples(centres[near], count)
        first, second = near[first], near[second]
        r1, r2 = distances.index_select(0, first), distances.index_select(0, second)
        cosines = (vectors.index_select(0, first) * vectors.index_select(0, second)).sum(-1)
        by_angle = 2.0 * self.terms.by_angle(cosines / (r1 * r2))
        angular = (self.terms.by_distance(r1, r2).unsqueeze(-1) * by_angle.unsqueeze(-2)).flatten(1)
        classes = self.elements * (self.elements + 1) // 2
        angular = angular.new_zeros(count * classes, angular.shape[1]).index_add(
            0, centres[first] * classes + self.pair_kinds[kinds[first], kinds[second]], angular
        )
        energy: Tensor = self.networks(
            torch.cat([radial.view(count, -1), angular.view(count, -1)], 1)
        )
        return energy

    def search(self, x: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Pairs within the cutoff, in both directions, sorted by the first atom."""
        vectors = x[None] - x[:, None]
        distances = (vectors - edges * torch.round(vectors / edges)).norm(2, -1)
        pairs = ((distances < self.terms.radial_cutoff) & (distances > 0)).nonzero()
        return pairs[:, 0], pairs[:, 1]

    def triples(self, centres: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each two entries of a sorted list that share a centre, once."""
        entries = torch.arange(centres.shape[0], device=centres.device)
        later = torch.bincount(centres, minlength=count).cumsum(0)[centres] - entries - 1
        first = torch.repeat_interleave(later)
        rank = torch.arange(first.shape[0], device=first.device) - (later.cumsum(0) - later)[first]
        return first, first + 1 + rank
