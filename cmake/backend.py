"""scikit-build-core, building against the OpenMM and PyTorch that are already installed.

A plugin must be built against the libraries it will run with. An isolated build would get the
newest of each, so they are build requirements only where the target environment lacks them.
"""

import subprocess
import sys
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]] | None


def _missing() -> list[str]:
    locate = [sys.executable, "-E", str(Path(__file__).with_name("locate.py"))]
    return [
        name
        for name in ("openmm", "torch")
        if not subprocess.check_output([*locate, name], text=True).strip()
    ]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _missing()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _missing()
