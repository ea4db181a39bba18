"""Proves, where it can, that states differ in one parameter and that the energy is linear in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import openmm
from openmmtools.states import CompoundThermodynamicState, GlobalParameterState

from openmmtorch import TorchForce

_SUMS_OF_THEIR_EXPRESSION = (
    openmm.CustomBondForce,
    openmm.CustomAngleForce,
    openmm.CustomTorsionForce,
    openmm.CustomCompoundBondForce,
)


def _parameters(state: Any) -> dict[str, float] | None:
    """None if the state may do more to a Context than set these."""
    if type(state) is not CompoundThermodynamicState:
        return None
    parts = state._composable_states
    if any(type(p).apply_to_context is not GlobalParameterState.apply_to_context for p in parts):
        return None
    return {name: getattr(part, name) for part in parts for name in part._parameters}


def is_linear(force: Any, name: str) -> bool:
    """True also if its energy does not depend on the parameter. False if that is not plain."""
    if isinstance(force, TorchForce):
        names = list(map(force.getGlobalParameterName, range(force.getNumGlobalParameters())))
        return names.count(name) <= int(force.getScalingParameter() == name)
    if isinstance(force, _SUMS_OF_THEIR_EXPRESSION):
        energy = force.getEnergyFunction()
        return any(name not in energy.removeprefix(f) for f in (f"{name}*", f"(1-{name})*"))
    # This covers the forces within a force. A Python function can read what it has not declared.
    xml = openmm.XmlSerializer.serialize(force)
    return name.isidentifier() and f'"{name}"' not in xml and 'type="Python' not in xml


def linear_parameter(
    states: Sequence[Any], forces: Sequence[Any]
) -> tuple[str, list[float]] | None:
    """The one parameter that varies and each state's value, if these forces are linear in it."""
    tables = [table for table in map(_parameters, states) if table is not None]
    if len(tables) < len(states) or any(table.keys() != tables[0].keys() for table in tables):
        return None
    varying = [name for name in tables[0] if len({table[name] for table in tables}) > 1]
    if len(varying) != 1 or not all(is_linear(force, varying[0]) for force in forces):
        return None
    return varying[0], [table[varying[0]] for table in tables]
