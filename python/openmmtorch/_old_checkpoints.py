"""Migrates a checkpoint of format 1 whose models now run in another form.

When it was written, a potential that is now native may have run in PyTorch, with its weights as
buffers, or on openmm-ml's force, with no entry at all. A retired class had other buffers than it
opens with. Such buffers can be left out only if they hold what the model was made with.
"""

from collections.abc import Sequence

import openmm

from ._fingerprints import ROUNDING, differing, fingerprint
from ._model_state import Arrays, Model


def migrated(saved: list[Arrays], models: Sequence[Model], check: bool) -> list[Arrays]:
    """The buffers for each model, or `saved` itself if it needs no migration or none helps."""
    if [old.keys() for old in saved] == [model.buffers.keys() for model in models]:
        return saved
    if not sum(not model.is_a_potentials for model in models) <= len(saved) <= len(models):
        return saved
    waiting, buffers = [old for old in saved if old], []
    for index, model in enumerate(models):
        if waiting and waiting[0].keys() == model.buffers.keys():
            buffers.append(waiting.pop(0))
            continue
        if waiting and waiting[0].keys() == (former := model.former_buffers()).keys():
            old = {name: fingerprint(values) for name, values in waiting.pop(0).items()}
            if check and (names := differing(old, former, ROUNDING)):
                raise _changed(names[0], index, model)
        elif model.buffers and not model.is_a_potentials:
            return saved
        buffers.append(model.buffers)
    return saved if waiting else buffers


def _changed(name: str, index: int, model: Model) -> openmm.OpenMMException:
    keeping = 'make the System with route="general"' if model.is_portable else "use release 2.0"
    return openmm.OpenMMException(
        f"The checkpoint has other values of '{name}' than the Context's model {index} was made "
        "with, and that model no longer runs in a form that has this buffer. To keep the "
        f"checkpoint's values, {keeping}. To go on without them, pass checkModels=False."
    )
