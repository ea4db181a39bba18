"""What a force cannot tell about the System that it is being serialized with."""

from contextvars import ContextVar

#: The System's particle count. A model that cannot be pickled is exported for that many atoms.
serializing_atoms: ContextVar[int | None] = ContextVar("serializing_atoms", default=None)
