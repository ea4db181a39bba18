"""What the models in a Context hold, and how much of that a restart can be given.

Buffers and weights can be read and written. Anything else that a model changes is either scratch,
which its next evaluation makes again, or state that a restart would lose. A spare copy of the
model, in a Context of its own, shows what it held at first and which of the two an attribute is.
State in globals, closures and classes is always lost.
"""

import copy
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import openmm
from numpy.typing import NDArray

from . import _bridge, _values
from . import _openmmtorch as native
from ._fingerprints import ROUNDING, Fingerprint, differing, digest, fingerprint, of_portable
from ._forces import PythonTorchForce, TorchForce
from ._handles import context_address, new_force
from ._process import status

Arrays = dict[str, NDArray[Any]]

_NUDGE = 0.002  # nm


def read_buffers(context: openmm.Context) -> list[Arrays]:
    """Those of each force, in the order of status()."""
    return [_buffers_at(context, index) for index in range(len(status(context)))]


def write_buffers(context: openmm.Context, forces: Sequence[Mapping[str, Any]]) -> None:
    """Takes what read_buffers() gives, or a part. If it fails, earlier forces have been written."""
    for index, buffers in enumerate(forces):
        native.omt_set_buffers_at(context_address(context), index, _values.native_buffers(buffers))


def _buffers_at(context: openmm.Context, index: int) -> Arrays:
    return _values.from_native_buffers(native.omt_get_buffers_at(context_address(context), index))


def _attributes_at(context: openmm.Context, index: int) -> tuple[Arrays, list[str]]:
    """Also gives the names of the state outside the model that has changed since it was loaded."""
    import torch

    def array(value: Any) -> NDArray[Any]:
        if not isinstance(value, torch.Tensor):
            return np.array(value)
        wide = value.double() if value.is_floating_point() else value
        return wide.numpy(force=True)

    _, _, data = native.omt_get_attributes_at(context_address(context), index)
    pairs = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    found = dict(pairs)
    outside = found.pop("__outside__", "").splitlines()
    return {name: array(value) for name, value in found.items()}, outside


class Setting(NamedTuple):
    """Where a spare copy of a model runs, and on what."""

    platform: str
    properties: Mapping[str, str]
    positions: NDArray[Any]  # of the whole System, in nm
    box: Any
    parameters: Mapping[str, float]

    @classmethod
    def of(cls, context: openmm.Context) -> "Setting":
        platform, state = context.getPlatform(), context.getState(positions=True)
        names = platform.getPropertyNames()
        return cls(
            platform.getName(),
            {name: platform.getPropertyValue(context, name) for name in names},
            state.getPositions(asNumpy=True)._value,
            state.getPeriodicBoxVectors(),
            dict(context.getParameters()),
        )


def _spare(force: TorchForce, setting: Setting) -> openmm.Context:
    """A Context with a fresh copy of this force alone, which is neither compiled nor captured."""
    force = copy.copy(force)
    force.setProperty("useCUDAGraphs", "false")
    force.setProperty("compile", "false")
    force.setElectrostaticEmbedding("")
    system = openmm.System()
    for _ in setting.positions:
        system.addParticle(1.0)
    system.setDefaultPeriodicBoxVectors(*setting.box)
    system.addForce(force)
    on_gpu = setting.platform == "CUDA"  # Every other platform runs its models on the host.
    properties = {
        name: value.partition(",")[0]
        for name, value in setting.properties.items()
        if on_gpu and name in ("Precision", "DeviceIndex")
    }
    platform = openmm.Platform.getPlatform("CUDA" if on_gpu else "Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(1e-6), platform, properties)
    for name in set(context.getParameters()) & set(setting.parameters):
        context.setParameter(name, setting.parameters[name])
    if force.getScalingParameter():
        context.setParameter(force.getScalingParameter(), 1)
    return context


class Traces(NamedTuple):
    """The names of the buffers and attributes that evaluating a model changes."""

    scratch: set[str]  # They follow from the latest positions alone.
    state: set[str]  # They depend on what came before.
    buffers: set[str]  # all of the model's, whether or not they change


def traces(force: TorchForce, setting: Setting, buffers: Arrays) -> Traces:
    """Evaluates two spare copies at two configurations, in opposite orders."""

    def held(context: openmm.Context) -> dict[str, Fingerprint]:
        arrays = _buffers_at(context, 0) | _attributes_at(context, 0)[0]
        return {name: fingerprint(values) for name, values in arrays.items()}

    def history(*configurations: NDArray[Any]) -> Iterator[dict[str, Fingerprint]]:
        context = _spare(force, setting)
        write_buffers(context, [buffers])
        buffer_names.update(_buffers_at(context, 0))
        yield held(context)
        for positions in configurations:
            context.setPositions(positions)
            context.getState(energy=True, forces=True)
            yield held(context)

    def changed(first: dict[str, Fingerprint], second: dict[str, Fingerprint]) -> set[str]:
        noise = ROUNDING if setting.platform == "CUDA" else 1e-12
        return set(differing(first, second, noise)) | (first.keys() ^ second.keys())

    buffer_names: set[str] = set()
    here = setting.positions
    there = here + np.random.default_rng(0).uniform(-_NUDGE, _NUDGE, here.shape)
    start, here_first, there_second = history(here, there)
    _, there_first, here_second = history(there, here)
    state = changed(here_first, here_second) | changed(there_first, there_second)
    written = changed(start, here_first) | changed(start, there_first)
    _known_of(force).scratch |= written - state
    return Traces(written - state, state, buffer_names)


def has_own_state(force: openmm.Force) -> bool:
    """False of a portable model, and of a PythonTorchForce, whose function is the user's own."""
    if not isinstance(force, TorchForce):
        return False
    return _bridge.model_parts(native.omt_borrow_model(force._address))[0] != _bridge.PORTABLE


@dataclass
class _AsLoaded:
    """What a model holds before it has run."""

    name: str = ""  # of its class or function, if it has one
    constants: dict[str, Fingerprint] = field(default_factory=dict)  # all but its texts
    digests: dict[str, str] = field(default_factory=dict)
    layouts: dict[str, tuple[tuple[int, ...], Any]] = field(default_factory=dict)  # of buffers


@dataclass
class _Known:
    """Where one model came from, and what spare copies have shown. Loading one can take seconds."""

    as_loaded: dict[str, _AsLoaded] = field(default_factory=dict)  # by platform
    scratch: set[str] = field(default_factory=set)
    is_a_potentials: bool = False  # whether MLPotential made it
    in_pytorch: Callable[[TorchForce], TorchForce | None] = lambda _: None


_known: dict[int, _Known] = {}  # by the model's identifier


def _known_of(force: Any) -> _Known:
    """It is kept for as long as the model lives. Those of dead models go when the table doubles."""
    key = native.omt_model_id(native.omt_borrow_model(force._address))
    if key not in _known and len(_known).bit_count() == 1:
        for other in list(_known):
            if not native.omt_model_lives(other):
                _known.pop(other, None)
    return _known.setdefault(key, _Known())


def note_potential(
    force: TorchForce, in_pytorch: Callable[[TorchForce], TorchForce | None] = lambda _: None
) -> None:
    """For a force that MLPotential made. `in_pytorch` gives its twin on the general route."""
    known = _known_of(force)
    known.is_a_potentials, known.in_pytorch = True, in_pytorch


class Changes(NamedTuple):
    """How a model differs from the one that its force was made with."""

    buffers: Arrays  # those that have other values
    scratch: set[str]  # buffers that have another shape, and that a restart does not need
    lost: dict[str, str]  # by name, why a restart cannot be given something, as a clause


class Model:
    """One entry of a Context's status(), as it is now."""

    def __init__(self, context: openmm.Context, index: int, form: str) -> None:
        self._context, self._index = context, index
        self.is_portable = form == "portable"
        kind, version = (PythonTorchForce, 1) if form == "computation" else (TorchForce, 7)
        address = native.omt_model_at(context_address(context), index)
        #: A force with the settings that the Context runs with, which the System's may have lost.
        self.force: Any = kind.__new__(kind)
        self.force.this = new_force(kind.__name__, version, address)
        native.omt_copy_settings_at(context_address(context), index, self.force._address)
        self.buffers = _buffers_at(context, index)

    @property
    def is_a_potentials(self) -> bool:
        return _known_of(self.force).is_a_potentials

    def former_buffers(self) -> dict[str, Fingerprint]:
        """Those that it was made with in the other form that release 2.0 may have run it in."""
        if not self.is_portable:
            attributes = _attributes_at(self._context, self._index)[0]
            return dict(json.loads(str(attributes.get("former_buffers", "{}"))))
        if (twin := _known_of(self.force).in_pytorch(self.force)) is None:
            return {}
        twin.setParticles(self.force.getParticles())
        spare = _spare(twin, Setting.of(self._context)._replace(platform="Reference"))
        return {name: fingerprint(values) for name, values in _buffers_at(spare, 0).items()}

    def _load(self) -> _AsLoaded:
        if self.is_portable:
            return _AsLoaded(constants=of_portable(self.force.getModule()))
        context, index = self._context, self._index
        if has_own_state(self.force):
            context, index = _spare(self.force, Setting.of(context)), 0
        buffers, attributes = _buffers_at(context, index), _attributes_at(context, index)[0]
        arrays = buffers | attributes
        return _AsLoaded(
            str(attributes.get("__class__", "")),
            {name: fingerprint(v) for name, v in arrays.items() if v.dtype.kind != "U"},
            {name: digest(values) for name, values in arrays.items()},
            {name: (values.shape, values.dtype) for name, values in buffers.items()},
        )

    @property
    def as_loaded(self) -> _AsLoaded:
        loaded, platform = _known_of(self.force).as_loaded, self._context.getPlatform().getName()
        if platform not in loaded:
            loaded[platform] = self._load()
        return loaded[platform]

    def changed_buffers(self) -> Arrays:
        if not self.buffers:
            return {}
        first = self.as_loaded.digests
        return {name: v for name, v in self.buffers.items() if digest(v) != first.get(name)}

    def _misfit(self, name: str) -> str | None:
        """Why a fresh copy of the model could not be given this buffer's values."""
        values, (shape, dtype) = self.buffers[name], self.as_loaded.layouts[name]
        if values.shape != shape:
            return f"its buffer '{name}' has gone from shape {list(shape)} to {list(values.shape)}"
        if dtype.kind != "f" and values.dtype.kind == "f" and (values % 1).any():
            return f"its buffer '{name}' was registered for integers, and now holds fractions"
        return None

    def changes(self, excused: Callable[[str], bool] = lambda _: False) -> Changes:
        """A trial evaluates the model, so none is made for names that are `excused`."""
        if self.is_portable:
            return Changes({}, set(), {})
        attributes, names = _attributes_at(self._context, self._index)
        outside = {
            name: f"it reads '{name}', which is outside it and has changed" for name in names
        }
        if isinstance(self.force, PythonTorchForce):
            return Changes({}, set(), outside)
        first, buffers = self.as_loaded, self.changed_buffers()
        now = {name: digest(values) for name, values in attributes.items()}
        lost = {
            name: f"it has changed its attribute '{name}'"
            for name in first.digests | now
            if name not in self.buffers and now.get(name) != first.digests.get(name)
        }
        misfits = {name: why for name in buffers if (why := self._misfit(name))}
        buffers = {name: values for name, values in buffers.items() if name not in misfits}
        lost |= misfits
        known, doubt = _known_of(self.force), ""
        unclear = [name for name in lost.keys() - known.scratch if not excused(name)]
        if unclear and outside:  # A trial would change it further.
            doubt = ", and its state outside it rules out a trial of whether that matters"
        elif unclear:
            try:
                traces(self.force, Setting.of(self._context), buffers)
            except openmm.OpenMMException as error:
                doubt = f", and a trial of whether that matters failed ({str(error).split('.')[0]})"
        lost = {name: why + doubt for name, why in lost.items() if name not in known.scratch}
        return Changes(buffers, misfits.keys() & known.scratch, outside | lost)


def models_in(context: openmm.Context) -> list[Model]:
    return [Model(context, index, entry["form"]) for index, entry in enumerate(status(context))]
