"""Checkpoints that hold the models' buffers too. docs/storing.md gives the format."""

import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import openmm
from numpy.typing import NDArray

from . import _files, _values
from ._fingerprints import ROUNDING, differing, digest
from ._forces import TorchForce
from ._handles import context_address
from ._model_state import Arrays, Model, models_in, write_buffers
from ._old_checkpoints import migrated

FORMAT = 2

_REMEDY = "Load it into a Context of the System that it was saved from."


def _context_of(subject: Any) -> openmm.Context:
    context = getattr(subject, "context", subject)
    context_address(context)
    return context


def _as_array(data: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def _state_text(context: openmm.Context) -> bytes:
    state = context.getState(
        positions=True, velocities=True, parameters=True, integratorParameters=True
    )
    return str(openmm.XmlSerializer.serialize(state)).encode()


def _atoms(model: Model, particles: int) -> dict[str, Any]:
    """What the force tells its model about the atoms, under the words that an error uses."""
    force = model.force
    atoms: dict[str, Any] = {
        "particles": digest(np.array(force.getParticles() or range(particles), np.int64))
    }
    if isinstance(force, TorchForce) and force.getAtomicNumbers():
        atoms["atomic numbers"] = digest(np.array(force.getAtomicNumbers(), np.int64))
    if isinstance(force, TorchForce):
        embedding = force.getElectrostaticEmbedding() or {"polarizabilities": []}
        volumes = np.array(embedding["polarizabilities"], np.float32)
        atoms["embeddings"] = embedding | {"polarizabilities": digest(volumes)}
    if model.is_portable:
        structures = range(max(1, force.getNumStructures()))
        atoms["structures"] = digest(np.array(force.getStructures(), np.int64))
        atoms["total charges"] = [force.getTotalCharge(i) or 0 for i in structures]
        atoms["multiplicities"] = [force.getMultiplicity(i) or 1 for i in structures]
        atoms["boxes"] = digest(force.getStructureBoxes())
    return atoms


def _describe(model: Model, particles: int, unsaved: Sequence[str]) -> dict[str, Any]:
    """A model's entry in the record. It fails if the model has state that cannot be restored."""

    def is_excused(name: str) -> bool:
        return any(name == each or name.startswith(f"{each}.") for each in unsaved)

    changes = model.changes(is_excused)
    for name, why in changes.lost.items():
        if not is_excused(name):
            raise openmm.OpenMMException(
                f"A checkpoint cannot restore the state of the model, since {why}. Keep state in "
                "buffers from register_buffer(), each at its largest shape. If a restart may lose "
                f"it, pass unsaved=['{name}']."
            )
    constants = model.as_loaded.constants
    return {
        "name": model.as_loaded.name,
        "portable": model.is_portable,
        "atoms": _atoms(model, particles),
        "constants": {name: constants[name] for name in constants if name not in changes.buffers},
        "unsaved": sorted(changes.scratch | (changes.lost.keys() & model.buffers.keys())),
    }


def _names(unsaved: str | Iterable[str]) -> list[str]:
    return [unsaved] if isinstance(unsaved, str) else list(map(_values.name, unsaved))


def saveCheckpoint(
    context: Any,
    file: _values.Path,
    writeState: bool = False,
    *,
    unsaved: str | Iterable[str] = (),
) -> None:
    """Save a Context or a Simulation, with the buffers and weights of every model in it.

    With `writeState` it holds a State, which any platform can load, in place of OpenMM's
    checkpoint, which also keeps the random numbers. State that cannot be restored, such as a
    counter in a plain attribute or a global, is an error unless `unsaved` names it.
    """
    context, path, unsaved = _context_of(context), _values.path(file), _names(unsaved)
    models, particles = models_in(context), context.getSystem().getNumParticles()
    entries = [_describe(model, particles, unsaved) for model in models]
    forces = [
        {name: values for name, values in model.buffers.items() if name not in entry["unsaved"]}
        for model, entry in zip(models, entries, strict=True)
    ]
    record = {
        "format": FORMAT,
        "state": bool(writeState),
        "buffers": [list(buffers) for buffers in forces],
        "models": entries,
    }
    arrays: dict[str, Any] = {
        "record": _as_array(json.dumps(record).encode()),
        "context": _as_array(_state_text(context) if writeState else context.createCheckpoint()),
    }
    for index, buffers in enumerate(forces):
        arrays |= {f"{index}.{i}": values for i, values in enumerate(buffers.values())}
    with _files.replacing(path) as stream:
        np.savez(stream, **arrays)


class _Checkpoint(NamedTuple):
    format: int
    is_state: bool
    context: bytes
    buffers: list[Arrays]
    models: list[dict[str, Any]]  # as _describe() gives them, or empty ones in format 1


def _read(file: BinaryIO) -> _Checkpoint:
    if not file.read(1):
        raise ValueError("it is empty")
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut off, or is one of OpenMM's own, which hold no buffers")
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        record = json.loads(arrays["record"].tobytes())
        if record["format"] not in range(1, FORMAT + 1):
            raise ValueError(
                f"it has format {record['format']}, which a newer openmmtorch may read"
            )
        forces = [
            {name: arrays[f"{index}.{i}"] for i, name in enumerate(names)}
            for index, names in enumerate(record["buffers"])
        ]
        models = record.get("models", [{}] * len(forces))
        context = arrays["context"].tobytes()
        return _Checkpoint(record["format"], record["state"], context, forces, models)


def _difference(saved: dict[str, Any], model: Model, particles: int) -> str | None:
    """How the saved model is not this one, as a clause."""
    if saved["portable"] != model.is_portable:
        return "only one of them runs on the native engine"
    first, atoms = model.as_loaded, _atoms(model, particles)
    if saved["name"] and first.name and saved["name"] != first.name:
        return f"it was {saved['name']}, and is now {first.name}"
    for what, value in saved["atoms"].items():
        if atoms.get(what, value) != value:
            return f"their {what} differ"
    names = differing(saved["constants"], first.constants, ROUNDING)
    if model.is_portable:
        names += sorted(saved["constants"].keys() ^ first.constants.keys())
    return f"they were made with different values of '{names[0]}'" if names else None


def _check_identities(saved: _Checkpoint, models: Sequence[Model], particles: int) -> None:
    for index, (entry, model) in enumerate(zip(saved.models, models, strict=True)):
        if entry and (difference := _difference(entry, model, particles)):
            raise openmm.OpenMMException(
                f"The checkpoint's model {index} is not the Context's: {difference}. {_REMEDY} To "
                "load it all the same, with its buffers and weights, pass checkModels=False."
            )


def _check_buffers(saved: _Checkpoint, models: Sequence[Model]) -> None:
    for index, (old, entry, model) in enumerate(
        zip(saved.buffers, saved.models, models, strict=True)
    ):
        if odd := sorted((old.keys() ^ model.buffers.keys()) - set(entry.get("unsaved", ()))):
            owner = "checkpoint" if odd[0] in old else "Context"
            raise openmm.OpenMMException(
                f"Only the {owner} has the buffer '{odd[0]}' in model {index}. {_REMEDY}"
            )


def loadCheckpoint(context: Any, file: _values.Path, *, checkModels: bool = True) -> None:
    """Load what saveCheckpoint() or CheckpointReporter wrote. A failure changes nothing.

    A checkpoint of other models or atoms is an error, unless `checkModels` is False.
    """
    context = _context_of(context)
    with open(_values.path(file), "rb") as stream:
        try:
            saved = _read(stream)
        except Exception as error:  # damage can make zipfile and NumPy raise almost anything
            raise openmm.OpenMMException(
                f"'{os.fsdecode(file)}' is not a checkpoint that can be loaded: {error}."
            ) from error
    models = models_in(context)
    if saved.format == 1:
        buffers = migrated(saved.buffers, models, checkModels)
        saved = saved._replace(buffers=buffers, models=[{}] * len(buffers))
    if len(saved.buffers) != len(models):
        raise openmm.OpenMMException(
            f"The checkpoint has {len(saved.buffers)} models, but the Context has {len(models)}. "
            f"{_REMEDY}"
        )
    _check_buffers(saved, models)
    if checkModels:
        _check_identities(saved, models, context.getSystem().getNumParticles())
    before = context.createCheckpoint()
    try:
        write_buffers(context, saved.buffers)
        if saved.is_state:
            context.setState(openmm.XmlSerializer.deserialize(saved.context.decode()))
        else:
            context.loadCheckpoint(saved.context)
    except BaseException:
        write_buffers(context, [model.buffers for model in models])
        with suppress(openmm.OpenMMException):
            context.loadCheckpoint(before)
        raise


class CheckpointReporter:
    """Calls saveCheckpoint() every `reportInterval` steps, each time replacing the file."""

    def __init__(
        self,
        file: _values.Path,
        reportInterval: int,
        writeState: bool = False,
        *,
        unsaved: str | Iterable[str] = (),
    ) -> None:
        self._file = _values.path(file)
        self._interval = _values.interval(reportInterval)
        self._writeState = writeState
        self._unsaved = _names(unsaved)

    def describeNextReport(self, simulation: Any) -> dict[str, Any]:
        return _values.next_report(simulation, self._interval)

    def report(self, simulation: Any, state: openmm.State) -> None:
        saveCheckpoint(simulation, self._file, self._writeState, unsaved=self._unsaved)
