"""A potential of one of our families, on the fastest route that is right."""

import copy
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openmmtorch import TorchForce
from openmmtorch._model_state import note_potential

from . import checking, dispersion, files, isolation
from .family import Family, Settings, Unsupported, require_elements
from .potential import (
    GENERAL,
    NATIVE,
    OWN_FORCE,
    Built,
    Potential,
    Route,
    dtype_of,
    native_force,
    taken,
    without_none,
)
from .weights import Weights

_MEANINGS = {
    NATIVE: "The model is converted for the native engine.",
    GENERAL: "The model runs in PyTorch on the built-in neighbour list, compiled on a GPU.",
}


class Published(Potential):
    def __init__(self, name: str, factory: Any, given: Settings, family: Family) -> None:
        self._family = family
        self._weights: Weights | None = None  # the last that were used
        self.arguments = family.arguments | ({"modelPath"} if name == family.local_name else set())
        self.options = family.options | {"device"}
        if family.architecture:
            self.options |= dispersion.OPTIONS
        known = {key: given[key] for key in given.keys() & (self.arguments | self.options)}
        super().__init__(name, factory, without_none(known))
        required = family.required | ({"modelPath"} & self.arguments)
        if missing := sorted(required - self._given.keys()):
            raise ValueError(f"MLPotential({name!r}) needs {' and '.join(missing)}.")
        if "modelPath" in required:
            self._given["modelPath"] = files.resolved(self._given["modelPath"])
        if licence := family.licence(name):
            text = "The licence of %s, %s, does not permit commercial use."
            logging.getLogger("openmmtorch").warning(text, name, licence)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_weights": None}

    @functools.cached_property
    def implementation(self) -> Any:
        return self._implementation(self._given)

    @property
    def long_range(self) -> bool | None:
        return False if self.name in self._family.own_names else super().long_range

    def inputs(self, **options: Any) -> frozenset[str]:
        return isolation.run(lambda: self._open(without_none(options)).facts.inputs)

    def module(self) -> Any:
        """The model, as its own package holds it."""
        return isolation.run(lambda: self._open({}).module)

    def _implementation(self, settings: Settings) -> Any:
        names = {*self._family.arguments, "modelPath"} - {"head"}
        arguments = {name: settings[name] for name in names & settings.keys()}
        if isinstance(path := arguments.get("modelPath"), Path):
            arguments["modelPath"] = str(path)
        return self._factory.createImpl(self.name, **arguments)

    def _open(self, options: Settings) -> Weights:
        """The model with these options, which is loaded again only if it or they have changed."""
        dtype_of(options)
        settings = {**self._family.defaults, **self._given, **options}
        weights = Weights(self._family, self.name, settings)
        if self._weights is None or not self._weights.is_same(weights):
            self._weights = weights
        return self._weights

    def _build(
        self,
        numbers: list[int],
        periodic: bool,
        state: Settings,
        route: str | None,
        options: Settings,
    ) -> Built:
        def work() -> Built:
            weights = self._open(options)
            self._require_state(state, weights.facts.inputs, weights.facts.classes)
            if "atomTypes" not in options:
                require_elements(numbers, weights.facts.elements)
            return self._fastest(weights, numbers, periodic, state, route)

        built = isolation.run(work)
        if built.force is not None:  # The copy holds no weights.
            note_potential(built.force, functools.partial(copy.copy(self)._twin, options))
        return built

    def _twin(self, options: Settings, force: TorchForce) -> TorchForce | None:
        """The same model for the same atoms on the general route, if it can take that."""
        state = {"charge": force.getTotalCharge(), "multiplicity": force.getMultiplicity()}
        atoms = list(force.getAtomicNumbers()), force.usesPeriodicBoundaryConditions()
        try:
            return self._build(*atoms, without_none(state), GENERAL, options).force
        except ValueError:
            return None

    def _fastest(
        self,
        weights: Weights,
        numbers: Sequence[int],
        periodic: bool,
        state: Settings,
        route: str | None,
    ) -> Built:
        refusals: list[str] = []
        for name, take in ((NATIVE, self._native), (GENERAL, self._general)):
            if route != name and (route or (name == NATIVE and not self._family.architecture)):
                continue
            try:
                force = take(weights, numbers, periodic, **state)
            except Unsupported as error:
                refusals.append(f"Not {name}: {error}")
            except Exception as error:  # such as from a release of the package that is new to us
                refusals.append(f"Not {name}: It raises {error!r}.")
            else:
                return Built(force, Route(name, " ".join([*refusals, _MEANINGS[name]])))
        if route not in (None, OWN_FORCE):
            raise self._no_route(route, " ".join(refusals))
        if self.name in self._family.own_names:
            raise self._no_route(route, " ".join([*refusals, "openmm-ml lacks this model."]))
        if route is None and self._family.own_force_fault:
            raise self._no_route(route, " ".join([*refusals, self._family.own_force_fault]))
        try:
            weights.model.require_own_force(periodic)
        except Unsupported as error:
            raise self._no_route(route, " ".join([*refusals, str(error)])) from None
        return Built(None, Route(OWN_FORCE, " ".join(refusals) or "It was asked for."))

    def _native(
        self, weights: Weights, numbers: Sequence[int], periodic: bool, **state: float
    ) -> TorchForce:
        portable = weights.portable(numbers)
        has_coulomb = "coulomb.weights" in portable.arrays
        if periodic and has_coulomb and "coulomb.periodic" not in portable.arrays:
            raise Unsupported("In a box, the native engine's Coulomb term needs a cutoff.")
        # With no `precision`, a float64 model follows the Context's, as OpenMM's own forces do.
        dtype = dtype_of(weights.settings) or ("float32" if weights.facts.is_single else None)
        inputs = taken(state, weights.facts.inputs)
        return native_force(portable.to_bytes(dtype), numbers, periodic, inputs)

    def _general(
        self,
        weights: Weights,
        numbers: Sequence[int],
        periodic: bool,
        charge: float = 0,
        multiplicity: float = 1,
    ) -> TorchForce:
        case = frozenset(numbers), periodic, charge, multiplicity
        if case not in weights.checked:
            checking.check_adapter(weights.model, numbers, periodic, charge, multiplicity)
            weights.checked.add(case)
        return checking.adapted(weights.model, numbers, periodic, charge, multiplicity)

    def _add_own_forces(self, where: tuple[Any, ...], options: Settings) -> None:
        def work() -> None:
            from .tensors import private_generator

            given = {**self._given, **options}
            prepared = self._family.for_openmm_ml(given, lambda: self._open(options).module)
            with private_generator(), prepared as settings:
                passed = {name: settings[name] for name in options}
                self._implementation(settings).addForces(*where, **passed)

        isolation.run(work)
