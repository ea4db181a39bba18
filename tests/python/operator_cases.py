"""A small graph for each of the native engine's operators. tests/native/small_graphs.h has the C
functions that give the operator an input, and make an energy of its result."""

import re
from typing import NamedTuple

import numpy as np

from native_graphs import Scene
from openmmtorch.potentials.families.portable import Portable, polynomial

ELEMENTS, CHANNELS, CUTOFF = [1, 6, 8], 48, 0.4
Z, C = len(ELEMENTS), CHANNELS
RANDOM = np.random.default_rng(0)


def normal(*shape, size=1.0):
    return RANDOM.normal(0, size, shape)


def symmetric(*shape):
    """Positive, and the same for a pair of elements in either order."""
    table = RANDOM.uniform(0.25, 0.5, (Z, Z, *shape))
    return table + table.transpose(1, 0, *range(table.ndim - 1, 1, -1))


def layer(name, inputs, outputs):
    return {name: normal(inputs, outputs, size=inputs**-0.5), f"{name}.bias": normal(outputs)}


def lattice(counts, box):
    """A point near each site, so that no two atoms are close."""
    sites = np.indices(counts).reshape(3, -1).T
    return (sites + RANDOM.uniform(0.2, 0.8, sites.shape)) / counts @ box


def two_crystals():
    """Their atoms are shuffled together. In the first an atom meets its own images, and has more
    edges than a warp has lanes."""
    boxes = np.array([[[0.35, 0, 0], [0.1, 0.45, 0], [-0.08, 0.12, 0.5]], np.diag([0.9, 0.5, 0.6])])
    positions = np.vstack([lattice((2, 2, 3), boxes[0]), lattice((5, 1, 1), boxes[1])])
    order = RANDOM.permutation(17)
    structures = np.repeat([0, 1], [12, 5])[order]
    return Scene(np.resize(ELEMENTS, 17), positions[order], structures, boxes, (0, 0))


def large_box():
    box = np.array([[6, 0, 0], [0.5, 6.2, 0], [-1, 0.7, 6.4]])
    return Scene(np.resize(ELEMENTS, 4096), lattice((16,) * 3, box), np.zeros(4096), box[None])


def long_molecule():
    """A GPU sums over so many atoms in chunks."""
    positions = lattice((270, 1, 1), np.diag([54, 0.2, 0.2]))
    return Scene(np.resize(ELEMENTS, 270), positions, np.zeros(270), None, (3,), (2,))


CRYSTALS = two_crystals()
MOLECULES = CRYSTALS._replace(boxes=None)
IONS = CRYSTALS._replace(charges=(-1, 2))
RADICALS = IONS._replace(multiplicities=(2, 3))


class Graph(NamedTuple):
    operators: str  # those that it is for
    code: str  # the body of a C function of `g`, in which x is tensors(g)
    arrays: dict
    scene: Scene = CRYSTALS
    cutoff: float | None = CUTOFF  # of the list

    @property
    def body(self):
        return ("omt_value x = tensors(g);" if self.has_input else "") + self.code

    @property
    def has_input(self):
        return bool(re.search(r"\bx\b", self.code))

    @property
    def data(self):
        arrays = {"atomic_numbers": ELEMENTS} | self.arrays | (INPUT if self.has_input else {})
        arrays |= {"unit": [1.0]} if "weigh(" in self.code else {}
        arrays = {name: np.array(x, float) for name, x in arrays.items()}
        return Portable("test", CUTOFF, arrays | {"atomic_numbers": np.array(ELEMENTS)}).to_bytes()


INPUT = {name: normal(Z, C, size=0.2) for name in ("receiver", "sender", "own")}
D3 = {
    "d3.radii": [0.05, 0.08, 0.07],
    "d3.ratios": [0.1, 0.16, 0.14],
    "d3.coordinations": [[0.9, 0, -1], [0, 1, 2], [0, 0.6, 1.2]],
    "d3.c6": 1e-3 * symmetric(3, 3),
    "d3.damping": [1, 0.8, 0.4, 0.2],
}
ZBL = np.concatenate(
    [0.4 * symmetric(1), np.full((Z, Z, 1), 5), symmetric(1) * [1, 2, 3, 4, 9, 7, 5, 3]], -1
)


def result(operators, expression, arrays=(), scene=CRYSTALS, before=""):
    return Graph(operators, f"{before}weigh(g, {expression});", dict(arrays), scene)


def activation(name, operators):
    expression = f'omt_dense(g, norms(g, x), "layer", 2, 19, {name})'
    return result(operators, expression, layer("layer", C, 38))


def scaled_layers(size):
    """Between them the values, and the gradients, are outside the range of float16."""
    first, second = layer("first", C, 40), layer("second", 40, 40)
    arrays = {name: size * x for name, x in first.items()} | second
    return result(
        "dense",
        'omt_dense(g, x, "second", 1, 40, OMT_LINEAR)',
        arrays | {"second": second["second"] / size},
        before='x = omt_dense(g, norms(g, x), "first", 1, 40, OMT_LINEAR);',
    )


def invariants(which):
    operators = "tensor_invariants tensor_invariants_gradient"
    return result(operators, f"omt_tensor_invariants(g, x, {which})")


def coulomb(law, fade, scene=CRYSTALS):
    code = 'x = omt_dense(g, x, "layer", 1, 3, OMT_LINEAR); omt_add_coulomb(g, &x, 1);'
    arrays = layer("layer", 9 * C, 3) | {"coulomb.weights": [[1, 2, 0.5]], "coulomb.vacuum": law}
    arrays |= {} if scene.boxes is None else {"coulomb.periodic": law}
    return Graph("coulomb", code, arrays | ({"coulomb.fade": fade} if fade else {}), scene)


def pair_term(arrays):
    return Graph("pair_energy pair_gradient", "omt_add_pair_terms(g);", arrays)


def interaction(paths, density=False):
    """The arrays of convolve_and_mix(). Variables 0 to 3 are the harmonics, the rest a feature."""
    axes = range(3)
    couplings = [
        [(0, [4, 0], 1)],
        [(0, [4 + k, 1 + k], 0.6) for k in axes],
        [(k, [4, 1 + k], 1) for k in axes],
        [(k, [4 + k, 0], 1) for k in axes],
    ][:: 4 // paths]
    arrays = dict(zip("abcd", map(polynomial, couplings), strict=False)) | {
        "harmonics": polynomial([(0, [], 1), *[(1 + k, [k], 1.7) for k in axes]]),
        "frequencies": np.pi / CUTOFF * np.arange(1, 4),
        "hidden": normal(3, 5),
        "radial": normal(5, paths * C),
        "mix": normal(Z if paths == 2 else 1, paths, C, C, size=0.05),
    }
    arrays |= {"density": normal(3)} if density else {}
    return {f"{paths}.{name}": x for name, x in arrays.items()}


def irreps(density=False):
    return interaction(2, density) | {"table": normal(Z, C)}


def contraction(has_density):
    """Variables 0 to 3 are the input, and 4 and 5 the weights."""
    terms = [(0, [4, 0, 0], 1), *[(0, [5, k, k, 0], 0.5) for k in (1, 2, 3)]]
    terms += [(k, [5, k, 0], 0.8) for k in (1, 2, 3)]
    code = f"""omt_value density = 0, features, y = irreps(g, {"&density" if has_density else "0"});
        omt_within(g, "%s", "");
        omt_polynomial terms = omt_polynomial_read(omt_graph_reader(g), "terms", 4, 6, 0);
        y = omt_contract(g, y, density, terms, array(g, "weights"), &features);
        omt_add_energy(g, y, "scalars");
        weigh(g, features);"""
    arrays = {"terms": polynomial(terms), "weights": normal(Z, 2, C), "scalars": normal(C)}
    return Graph("contract contract_gradient", code, irreps(has_density) | arrays)


def irreps_map(name, scalars, channels, features=(1, 1)):
    shapes = (features[0] * C, scalars * channels), (features[1] * C, channels)
    return {f"{name}.{degree}": normal(*shape, size=0.2) for degree, shape in enumerate(shapes)}


def gate(residual, arrays):
    before = """omt_value density, y = irreps(g, &density); omt_within(g, "%s", "");
        omt_value mapped = omt_map_irreps(g, y, "map", 2, 70);"""
    expression = f"omt_gate_irreps(g, mapped, {residual}, density, 0.3)"
    arrays = irreps(density=True) | irreps_map("map", 2, 70) | arrays
    operators = "gate_irreps gate_irreps_gradient sum_channels"
    return result(operators, expression, arrays, RADICALS, before + "omt_states s = states(g);")


def edges(channels):
    """The arrays of edge_features() and attend()."""
    angular = [(0, [], 1), (1, [0], 1), (1, [1, 2], 2), (2, [0, 1, 2], 3), (2, [2, 2, 2], -1)]
    arrays = {"frequencies": np.pi / CUTOFF * np.array([1, 2.3]), "angular": polynomial(angular)}
    return arrays | layer("logits", channels, 2)


def wide_edges():
    """Its second product is wide, and has pointwise steps after it in both directions."""
    before = """omt_value ends = omt_multiply(g, x, array(g, "ends"), 2);
        omt_value y = omt_dense(g, edge_features(g), "first", 1, 330, OMT_SILU);
        y = omt_multiply(g, y, array(g, "second"), 1);
        y = omt_activate(g, omt_add(g, y, omt_gather_ends(g, ends)), NULL, OMT_SILU);"""
    arrays = {"ends": normal(9 * C, 2 * 270, size=0.05), "second": normal(330, 270, size=0.05)}
    arrays |= edges(270) | layer("first", 6, 330)
    return result("wide_product gather_ends sum_edges", "attend(g, y)", arrays, MOLECULES, before)


def ensemble():
    """Nothing can stand between an environment vector and its networks, so this is an ANI."""
    arrays = {"energies": normal(Z), "alpha": [0.1], "unit": [2], "sizes": [3, 1]}
    arrays |= {"radial.shifts": [0.1, 0.2, 0.3], "radial.eta": [200], "angular.cutoff": [0.3]}
    arrays |= {"angular.shifts": [0.1, 0.2], "angular.eta": [100], "angular.zeta": [4.5]}
    arrays |= {"angular.sections": [0.5, 1.5, 2.5]}
    for element in range(Z):
        for index, shape in enumerate([(3, 19 - element, 3 * Z + 36), (3, 1, 19 - element)]):
            arrays[f"network.{element}.{index}.weights"] = normal(*shape, size=0.2)
            arrays[f"network.{element}.{index}.biases"] = normal(*shape[:2], size=0.2)
    operators = "describe_environment environment_gradient apply_ensemble add_ensemble_energy"
    return Graph(f"{operators} report_spread", "omt_build_ani(g);", arrays)


GRAPHS = {
    "embedding of tensors": result("embed_tensors add_energy", "x"),
    "linear layer": activation("OMT_LINEAR", "dense activate"),
    "SiLU": activation("OMT_SILU", "activate multiply_channels"),
    "GELU": activation("OMT_GELU", "activate multiply_channels"),
    "wide layer": result(
        "dense", 'omt_dense(g, x, "layer", 1, 200, OMT_GELU)', layer("layer", 9 * C, 200)
    ),
    "mixing": result("dense copy", 'omt_mix(g, x, "mix")', {"mix": normal(C, 3 * C)}),
    "sum": result("add", "omt_add(g, x, omt_normalize_tensor(g, x))"),
    "embedding of elements": result(
        "look_up",
        'omt_add(g, norms(g, x), omt_embedding(g, "table", CHANNELS))',
        {"table": normal(Z, C)},
    ),
    "layer norm": result("layer_norm layer_norm_gradient", "omt_layer_norm(g, x, 0.01)"),
    "whole norm": invariants("OMT_WHOLE_NORM"),
    "norms of the parts": invariants("OMT_PART_NORMS"),
    "trace and norms": invariants("OMT_TRACE_AND_NORMS"),
    "scaled parts": result(
        "scale_parts scale_parts_gradient",
        "omt_scale_parts(g, x, omt_tensor_invariants(g, x, OMT_PART_NORMS))",
    ),
    "normalized tensor": result(
        "normalize_tensor normalize_tensor_gradient", "omt_normalize_tensor(g, x)"
    ),
    "matrix product": result(
        "matrix_product matrix_product_gradient",
        'omt_matrix_product(g, x, omt_mix(g, x, "mix"), 0.7, -0.4, 0.1)',
        {"mix": normal(C, 3 * C)},
        IONS,
        before="omt_set_default_charge(g, 0);",
    ),
    "convolution": result(
        "convolve_tensors",
        'omt_convolve(g, x, radial(g, OMT_PARTS, CHANNELS), array(g, "itself"))',
        {"itself": normal(3 * C)},
    ),
    "network on the edges": result(
        "edge_inputs edge_inputs_gradient convolve_tensors edge_weights_gradient",
        'omt_convolve_weighted(g, x, omt_dense(g, y, "layer", 3, CHANNELS, OMT_SILU), CUTOFF)',
        layer("layer", 7 + 2, 3 * C),
        before="omt_value y = omt_edge_inputs(g, radial(g, 1, 7), omt_project(g, x, uneven()));",
    ),
    "shells": result(
        "convolve_shells convolve_shells_gradient shell_invariants shell_invariants_gradient",
        "omt_describe_shells(g, norms(g, x), shells)",
        {"centers": np.linspace(0.1, 0.35, 16), "widths": np.linspace(100, 300, 16)}
        | {"mix": normal(3, 16, 16)},
        before="omt_shells shells = omt_make_shells("
        'g, CUTOFF, array(g, "centers"), array(g, "widths"), array(g, "mix"));',
    ),
    "tensor product of the elements": result(
        "convolve_irreps convolve_irreps_gradient wide_product", "irreps(g, NULL)", irreps()
    ),
    "tensor product of features": result(
        "convolve_irreps convolve_irreps_gradient from_fixed_point",
        "convolve_and_mix(g, irreps(g, NULL), 4, false, NULL)",
        irreps() | interaction(4),
    ),
    "radial network on the edges": result(
        "radial_features",
        "convolve_and_mix(g, irreps(g, NULL), 4, true, NULL)",
        irreps() | interaction(4) | {"4.soft": [2], "4.radii": [0.031, 0.076, 0.066]},
    ),
    "mixing with a bias": result(
        "mix_irreps",
        'omt_mix_irreps(g, irreps(g, NULL), (omt_matrices){array(g, "up"), 2, 0, 1}, bias)',
        irreps() | {"up": normal(2, C, C), "bias": normal(Z, C)},
        before='const omt_tensor *bias = array(g, "bias");',
    ),
    "symmetric contraction": contraction(has_density=False),
    "contraction over a density": contraction(has_density=True),
    "readout": Graph(
        "project_scalars project_scalars_gradient add_unit_energies",
        """omt_value y = norms(g, x), scalars[] = {y, omt_layer_norm(g, y, 1), y, y};
        omt_add_readout(g, scalars, 4, array(g, "matrix"), array(g, "bias"), array(g, "last"));""",
        {"matrix": normal(Z, 6, 4, C, size=0.1), "bias": normal(Z, 5), "last": normal(5)},
    ),
    "map of spherical tensors": result(
        "wide_product",
        'omt_map_irreps(g, y, "map", 3, 150)',
        irreps() | irreps_map("map", 3, 150),
        before='omt_value y = irreps(g, NULL); omt_within(g, "%s", "");',
    ),
    "gate": gate('omt_map_irreps(g, y, "residual", 2, 70)', irreps_map("residual", 2, 70)),
    "gate with a residual of scalars": gate(
        'omt_state_embedding(g, s, "residual", 2, 70)',
        {"residual": normal(Z, 140), "residual.state": normal(2, 140)},
    ),
    "embedding of states": result(
        "look_up_state",
        'omt_add_state_embedding(g, x, states(g), "table")',
        {"table": normal(Z, C), "table.state": normal(2, C)},
        RADICALS,
    ),
    "root mean square norm": result(
        "layer_norm layer_norm_gradient scale_channels",
        'omt_rms_norm(g, x, 0.01, "scale")',
        {"scale": normal(C)},
    ),
    "mean over a structure": result("average", "omt_average(g, norms(g, x))"),
    "attention": result(
        "expand_edges expand_edges_gradient attend attend_gradient sum_edges gather_ends",
        "attend(g, edge_features(g))",
        edges(6),
    ),
    "wide network on the edges": wide_edges(),
    "ensemble": ensemble(),
    "equilibration within a row": result(
        "equilibrate equilibrate_gradient",
        "omt_equilibrate(g, norms(g, x), 16, 16, uneven(), uneven() + 16)",
        scene=RADICALS,
    ),
    "equilibration of two rows": result(
        "equilibrate equilibrate_gradient",
        "omt_equilibrate(g, x, 0, 5, uneven(), uneven() + 5)",
        layer("layer", 9 * C, 10),
        RADICALS,
        before='x = omt_dense(g, x, "layer", 2, 5, OMT_LINEAR);',
    ),
    "equilibration of many atoms": result(
        "sum_chunks equilibrate equilibrate_gradient",
        "omt_equilibrate(g, norms(g, x), 16, 16, uneven(), uneven() + 16)",
        scene=long_molecule(),
    ),
    "layer of huge inputs": scaled_layers(1e8),
    "layer of tiny inputs": scaled_layers(1e-8),
    "external potential": Graph(
        "external_energy report",
        "omt_add_charges(g, norms(g, x), uneven()); "
        "omt_add_charges(g, omt_project(g, x, uneven()), uneven());",
        {},
        CRYSTALS._replace(potential=normal(17)),
    ),
    "Coulomb of all pairs": coulomb([1, 0, 0], None, MOLECULES),
    "reaction field": coulomb([2, 0.73, 78], [0, 0.3, 0]),
    "damped shifted force": coulomb([3, 0.73, 2], [1, 0.3, 1]),
    "short range of Coulomb alone": coulomb([0, 0, 0], [0, 0.3, 1]),
    "Coulomb of four sets of charges": Graph(
        "coulomb",
        """omt_value q[4];
        for (int i = 0; i < 4; i++) q[i] = omt_project(g, x, uneven() + i);
        omt_add_coulomb(g, q, 4);""",
        {"coulomb.weights": normal(4, 1)}
        | dict.fromkeys(["coulomb.vacuum", "coulomb.periodic"], (3, 0.73, 2)),
    ),
    "ZBL": pair_term({"zbl": ZBL}),
    "ZBL under a cosine": pair_term(
        {"repulsion.pairs": symmetric(1) * [1, 20], "repulsion.cutoff": [0.3]}
    ),
    "D2": pair_term({"dispersion.pairs": symmetric(1) * [-1e-3, 0.3], "dispersion.cutoff": [0.39]}),
    "D3": Graph(
        "d3_coordination d3_energy d3_coordination_gradient",
        "",
        D3 | {"d3.cutoffs": [0.52, 0.83, 0.61]},
        cutoff=None,
    ),
    "cells": Graph(
        "sort_into_cells",
        'omt_value q = omt_embedding(g, "table", 1); omt_add_coulomb(g, &q, 1);',
        {"table": normal(Z, 1), "coulomb.weights": [[1]]}
        | dict.fromkeys(["coulomb.vacuum", "coulomb.periodic"], (3, 0.6, 2)),
        large_box(),
        None,
    ),
}
