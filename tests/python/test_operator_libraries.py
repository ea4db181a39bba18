"""A TorchScript model that calls an operator from a shared library."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

from helpers import run_python

OPERATOR = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(example, library) {
    library.def("cube", [](const at::Tensor &x) { return x.mul(x).mul(x); });
}
"""

WRITE = """
import torch
from helpers import *
torch.ops.load_library("./libcube.so")
script("x", "torch.ops.example.cube(x).sum()").save("cube.pt")
force = make_force("cube.pt")
force.addOperatorLibrary(Path("libcube.so").resolve())
Path("system.xml").write_text(openmm.XmlSerializer.serialize(make_system(force)))
"""

READ = """
import pytest
from helpers import *
with pytest.raises(openmm.OpenMMException, match="(?s)example::cube.*addOperatorLibrary"):
    make_context(make_force("cube.pt"))
got = evaluate(make_context(openmm.XmlSerializer.deserialize(Path("system.xml").read_text())))
np.testing.assert_allclose(got.forces, -3 * got.positions**2)
"""

TESTS = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("operators"), Path(torch.__file__).parent
    (folder / "cube.cpp").write_text(OPERATOR)
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "cube.cpp"]
    command += [f"-isystem{root}/include", f"-L{root}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run([*command, "-o", "libcube.so"], cwd=folder, check=True)
    run_python(WRITE, folder, PYTHONPATH=TESTS)
    return folder


@pytest.mark.parametrize("engine", ["libtorch", "python"])
def test_it_is_named_when_missing_and_loaded_when_named(folder, engine):
    run_python(READ, folder, PYTHONPATH=TESTS, OPENMMTORCH_ENGINE=engine)
