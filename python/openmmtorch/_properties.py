"""A force's properties."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._values import wrong_type

Value = str | bool | int


def as_text(name: str, value: Value) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if not isinstance(value, str | int | np.integer):
        raise wrong_type(f"The property {name}", "a str, a bool or an int", value)
    return str(value)


class property_map(dict[str, str]):
    """A dict that also has the methods of the SWIG map that openmm-torch returns.

    As there, assigning to an item of the one from getProperties() sets the force's property.
    """

    _setter: Callable[[str, Value], None] | None = None

    def __setitem__(self, name: str, value: Value) -> None:
        if self._setter:
            self._setter(name, value)
        super().__setitem__(name, as_text(name, value))

    def __reduce__(self) -> tuple[Any, ...]:
        return property_map, (dict(self),)

    def asdict(self) -> dict[str, str]:
        return dict(self)

    def has_key(self, name: str) -> bool:
        return name in self

    def count(self, name: str) -> int:
        return int(name in self)

    def size(self) -> int:
        return len(self)

    def empty(self) -> bool:
        return not self

    def iterkeys(self) -> Iterator[str]:
        return iter(self)

    def itervalues(self) -> Iterator[str]:
        return iter(self.values())

    def iteritems(self) -> Iterator[tuple[str, str]]:
        return iter(self.items())
