"""A GPU's wide products, and kernels that share their code."""

import re

import numpy as np
import pytest

from native_graphs import Planner, compile_graphs
from native_on_host import HostGpu
from operator_cases import CHANNELS, Graph, layer, normal

CARDS = {
    "Hopper": {},
    "Ampere": {"shared_bytes": 99 << 10},
    "Turing": {"shared_bytes": 64 << 10, "tensor_cores": False},
}


def open_graph(code, arrays, folder):
    source = f'#include "tests/native/small_graphs.h"\nvoid build(omt_graph *g) {{ {code} }}'
    build, graph = compile_graphs(source, folder)("build"), Graph("", code, arrays)
    return graph.scene, lambda dtype, gpu: graph.scene.open(graph.data, dtype, gpu, build=build)


@pytest.mark.parametrize("card", CARDS)
def test_a_sum_in_pieces_keeps_each_atoms_digits_in_any_order(card, tmp_path):
    """The atoms of one tile differ by forty powers of ten, and some have nothing but zeros."""
    code = """omt_value y = omt_map_irreps(g, omt_embedding(g, "table", 1024), "map", 1, 1);
        omt_add_charges(g, y, (double[]){1});
        omt_add_energy(g, y, "unit");"""
    table, matrix = normal(3, 1024) * [[1e-20], [1e20], [0]], normal(1024, 1)
    scene, open_on = open_graph(code, {"table": table, "map.0": matrix, "unit": [1]}, tmp_path)
    gpu = HostGpu(tmp_path, **CARDS[card])
    potential, found = open_on("float32", gpu), []
    for gpu.reversed in (False, True):
        found.append(scene.evaluate(potential, None)["charges"])
    potential.close()
    assert "HAS_PIECES = 1" in gpu.source
    rows = table[np.arange(len(found[0])) % 3]
    assert (abs(found[0] - rows @ matrix[:, 0]) <= 5e-8 * abs(rows) @ abs(matrix[:, 0])).all()
    assert (found[0] == found[1]).all()


def deep_network(depth, folder):
    code = f"""omt_value y = omt_embedding(g, "table", {CHANNELS});
        y = omt_dense(g, y, "in", 1, 330, OMT_SILU);
        omt_add_energy(g, omt_dense_layers(g, y, 0, 330, OMT_SILU, OMT_SILU), "unit");"""
    arrays = {"table": normal(3, CHANNELS), "unit": normal(330), **layer("in", CHANNELS, 330)}
    for index in range(depth):
        arrays |= layer(str(index), 330, 330)
    folder.mkdir()
    return open_graph(code, arrays, folder)


def test_more_layers_of_one_shape_need_no_more_code(tmp_path):
    counts = []
    for depth in (3, 7):
        gpu = Planner()
        deep_network(depth, tmp_path / str(depth))[1]("float32", gpu).close()
        counts.append(len(re.findall(r" kernel\d+_\w+\(", gpu.sources[0])))
    assert counts[0] == counts[1]


def test_layers_that_share_their_code_have_their_own_weights(tmp_path):
    (scene, open_on), gpu = deep_network(4, tmp_path / "graph"), HostGpu(tmp_path)
    energies = []
    for dtype, place in (("float64", None), ("float32", gpu)):
        potential = open_on(dtype, place)
        energies.append(scene.evaluate(potential, None)["atom_energies"])
        potential.close()
    assert "job.offsets[" in gpu.source
    assert np.linalg.norm(energies[1] - energies[0]) < 1e-5 * np.linalg.norm(energies[0])
