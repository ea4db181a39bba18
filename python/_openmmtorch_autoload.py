"""Makes `import openmm` load openmmtorch, so that any script can open a System that uses it.

openmmtorch-autoload.pth imports this at every start of Python, so it imports nothing itself until
openmm is asked for. OPENMMTORCH_AUTOLOAD=0 turns it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _load() -> None:
    try:
        from importlib.util import find_spec

        spec = find_spec("openmmtorch")
        if spec and spec.submodule_search_locations:  # openmm-torch's is a plain module
            __import__("openmmtorch")
    except Exception:  # OpenMM works without it, and importing it by name shows the error
        pass


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _load()


class _Finder:
    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name != "openmm":
            return None
        if os.environ.get("OPENMMTORCH_AUTOLOAD", "").lower() in ("0", "false", "no", "off"):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


sys.meta_path.insert(0, _Finder())
