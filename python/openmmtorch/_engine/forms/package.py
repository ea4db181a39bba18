"""AOTInductor packages."""

from __future__ import annotations

import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from openmmtorch._engine.errors import EngineError, Status
from openmmtorch._engine.forms.loaded import Loaded, opaque_operator
from openmmtorch._engine.protocol import Package, Settings, Signature


def _check(record: Package, device: torch.device) -> None:
    version, cuda, _, _ = record
    if version != torch.__version__:
        problem = f"with PyTorch {version}, but this is PyTorch {torch.__version__}"
    elif cuda != (device.type == "cuda"):
        problem = f"for {'a CUDA GPU' if cuda else 'the CPU'}, and cannot run on {device}"
    else:
        return
    raise EngineError(
        f"This package was built {problem}. Build it again with openmmtorch.export().",
        Status.UNAVAILABLE,
    )


def _constants(path: Path, device: torch.device) -> dict[str, torch.Tensor]:
    """Copies of the weights and buffers. From Python only a runner shows them, not a loader."""
    folder = path.with_suffix("")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    library = next(folder.rglob("*.so"))
    runners: Any = torch._C._aoti
    if device.type == "cuda":
        runner = runners.AOTIModelContainerRunnerCuda(
            str(library), 1, str(device), str(library.parent)
        )
    else:
        runner = runners.AOTIModelContainerRunnerCpu(str(library), 1)
    constants = {name: value.clone() for name, value in runner.extract_constants_map(False).items()}
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()  # before the runner frees the originals
    return constants


def _operators(path: Path) -> Iterator[str]:
    """The operators that the package calls through PyTorch's dispatcher."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".wrapper.json"):
                for node in json.loads(archive.read(name)).get("nodes", ()):
                    yield node["node"]["target"].partition(".")[0]


class _Package(Loaded):
    """A package that runs on constants of ours, so that they can be saved, read and written."""

    def __init__(self, path: Path, record: Package | None, device: torch.device) -> None:
        constants = _constants(path, device)
        index = -1 if device.index is None else device.index
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index)
        loader.load_constants(constants, False, False, True)
        names = zip(record[2], record[3], strict=True) if record else ()
        self._buffers = {name: constants[key] for name, key in names if key in constants}
        super().__init__(
            lambda *values: loader.run([value.detach() for value in values]),
            constants,
            Signature([], open=True),
            opaque_operator(_operators(path)),
        )

    def buffers(self) -> dict[str, torch.Tensor]:
        return self._buffers


def load(settings: Settings, device: torch.device) -> Loaded:
    assert settings.data is not None
    if settings.package:
        _check(settings.package, device)
    with tempfile.TemporaryDirectory(prefix="openmmtorch-") as folder:
        path = Path(folder, "model.pt2")
        path.write_bytes(settings.data)
        return _Package(path, settings.package, device)
