"""The parameter that the replica exchange tests vary.

openmmtools stores this class by name and imports it on resuming. It is apart from the tests so
that a resuming process imports nothing of openmmtorch's by itself.
"""

import os

# pymbar uses JAX where that is installed, and JAX would claim most of a GPU's memory.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

from openmmtools import states


class Stiffness(states.GlobalParameterState):
    k = states.GlobalParameterState.GlobalParameter("k", standard_value=1.0)
