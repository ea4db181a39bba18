"""Importing in any order, importing OpenMM alone, and a package that cannot load."""

import re
import shutil
import subprocess
from pathlib import Path

import openmm
import pytest

import openmmtorch
from helpers import make_system, run_python, script

RUN = """
system = openmm.XmlSerializer.deserialize(open("system.xml").read())
platform = openmm.Platform.getPlatformByName("Reference")
context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
context.setPositions([[1, 1, 1]] * 5)
energy = context.getState(energy=True).getPotentialEnergy()._value
print(type(system.getForce(0)).__name__, energy)
"""


@pytest.mark.parametrize("modules", ["openmm", "openmmtorch, openmm", "torch, openmm, openmmtorch"])
def test_a_stored_system_runs_after_any_import(modules, tmp_path):
    system = make_system(openmmtorch.TorchForce(script("x", "(x * x).sum()")))
    (tmp_path / "system.xml").write_text(openmm.XmlSerializer.serialize(system))
    assert run_python(f"import {modules}\n{RUN}", tmp_path).stdout == "TorchForce 15.0\n"


def loaded_after(statement, cwd=None, **environment):
    report = "print(*(name for name in ('openmm', 'openmmtorch', 'torch') if name in sys.modules))"
    done = run_python(f"import sys\n{statement}\n{report}", cwd, **environment)
    assert done.stderr == ""
    return done.stdout.split()


def test_nothing_is_loaded_before_it_is_needed():
    assert loaded_after("import importlib.util; importlib.util.find_spec('openmm')") == []
    assert loaded_after("from openmm import app") == ["openmm", "openmmtorch"]


def test_autoloading_is_turned_off():
    assert loaded_after("import openmm", OPENMMTORCH_AUTOLOAD="0") == ["openmm"]


def test_openmms_own_record_of_plugin_failures_is_kept():
    source = "import openmm; print(openmm.Platform.getPluginLoadFailures())"
    assert run_python(source).stdout == run_python(source, OPENMMTORCH_AUTOLOAD="0").stdout


def test_another_module_of_the_same_name_is_not_loaded(tmp_path):
    (tmp_path / "openmmtorch.py").touch()
    assert loaded_after("import openmm", tmp_path) == ["openmm"]


@pytest.fixture
def package(tmp_path):
    """A copy to damage, which Python finds first when it runs in the copy's parent."""
    source = Path(openmmtorch.__file__).parent
    return shutil.copytree(source, tmp_path / "openmmtorch")


def why_it_is_unusable(package):
    source = """
import openmm, openmmtorch
openmm.System().addParticle(1)
try:
    openmmtorch.TorchForce
except ImportError as error:
    print(error)
"""
    return run_python(source, package.parent).stdout


def test_another_openmm_gets_a_message(package):
    with open(package / "_build.py", "a") as file:
        file.write("OPENMM_VERSION = '8.0'\n")
    assert "built for OpenMM 8.0" in why_it_is_unusable(package)


def test_a_damaged_library_gets_a_message(package):
    (package / "lib/libOpenMMTorch.so").write_bytes(b"")
    assert "Rebuild it" in why_it_is_unusable(package)


def test_a_damaged_package_does_not_break_openmm(package):
    (package / "_build.py").unlink()
    assert loaded_after("import openmm", package.parent) == ["openmm"]


def test_a_damaged_plugin_is_recorded(package):
    (package / "lib/plugins/libOpenMMTorchReference.so").write_bytes(b"")
    source = "import openmmtorch; print(openmmtorch._plugins.failures['Reference'])"
    assert "libOpenMMTorchReference.so" in run_python(source, package.parent).stdout


def test_no_other_library_defines_a_name_of_the_main_one():
    """In a C program the main library's would take its place, though not under Python."""

    def names(library):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        return set(re.findall(r" [BDRT] (\w+)", listing))

    package = Path(openmmtorch.__file__).parent
    main = package / "lib/libOpenMMTorch.so"
    others = set(package.rglob("*.so")) - {main}
    assert len(others) >= 4
    assert not names(main) & set().union(*map(names, others))
