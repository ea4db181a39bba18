"""Programs written by torch.export.save."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from openmmtorch._engine import copying
from openmmtorch._engine.errors import EngineError, missing_operator, summary
from openmmtorch._engine.forms.loaded import Loaded, opaque_operator
from openmmtorch._engine.protocol import Argument, Settings, Signature

_reading = threading.Lock()  # PyTorch's reader keeps its state in a global


class _Causes(logging.Filter):
    """torch.export.load() logs the cause of a failure, and raises an error without it."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[BaseException] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])
        return not record.exc_info


def read(data: bytes | memoryview) -> torch.export.ExportedProgram:
    causes = _Causes()
    logger = logging.getLogger("torch.export")
    with _reading, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="The given buffer is not writable")
        logger.addFilter(causes)
        try:
            return torch.export.load(io.BytesIO(data))
        except Exception as error:
            cause = causes.errors[0] if causes.errors else error
            if missing_operator(cause) or isinstance(cause, MemoryError):
                raise cause from cause.__cause__
            raise EngineError(
                f"PyTorch {torch.__version__} cannot load this exported program "
                f"({summary(cause)}). Export it again with this PyTorch, on the CPU so that it "
                "loads on any machine."
            ) from error
        finally:
            logger.removeFilter(causes)


def _calls(module: torch.nn.Module) -> Iterator[torch.fx.Node]:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if node.op == "call_function" and hasattr(node.target, "_schema"):
                    yield node


def _stop_training(module: torch.fx.GraphModule) -> None:
    """What eval() does to a module that was exported in training mode."""
    for node in _calls(module):
        schema = node.target._schema  # type: ignore[union-attr]
        has_statistics = schema.name == "aten::batch_norm" and node.args[3] is not None
        if has_statistics or (schema.name.startswith("aten::") and "dropout" in schema.name):
            for index, argument in enumerate(schema.arguments[: len(node.args)]):
                if argument.name in ("train", "training"):
                    node.update_arg(index, False)
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            part.recompile()


class _Program:
    """Calls a program with positional arguments of the shapes it was exported for."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self.module = program.module()
        nodes = self.module.graph.find_nodes(op="placeholder")
        args, kwargs = torch.utils._pytree.tree_unflatten(nodes, program.call_spec.in_spec)
        if not all(isinstance(node, torch.fx.Node) for node in (*args, *kwargs.values())):
            raise EngineError(
                "The exported program takes a list, tuple or dict as an argument. Export a model "
                "whose arguments are tensors: the positions first."
            )
        self._keywords = list(kwargs)
        self._examples = {node.name: node.meta.get("val") for node in nodes}

    def signature(self) -> Signature:
        examples = self._examples.items()
        return Signature([Argument(name, isinstance(value, float)) for name, value in examples])

    def _fitted(self, name: str, value: Any, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            if example is not None and value != example:
                raise EngineError(
                    f"The exported program has {name} = {example} built in, and cannot be given "
                    f"{float(value)}. Export it with a tensor for that argument."
                )
            return example
        fixed = [size if isinstance(size, int) else None for size in example.shape]
        if value.dim() == 0 and all(size == 1 for size in fixed):
            return value.reshape(example.shape)
        if value.dim() != len(fixed) or any(
            size not in (None, given) for size, given in zip(fixed, value.shape, strict=True)
        ):
            raise EngineError(
                f"The program was exported for '{name}' of shape {list(example.shape)}, but here "
                f"it is {list(value.shape)}. Export it for this System, or with dynamic_shapes."
            )
        return value

    def __call__(self, *values: Any) -> Any:
        fitted = [
            self._fitted(name, value, example)
            for value, (name, example) in zip(values, self._examples.items(), strict=True)
        ]
        split = len(fitted) - len(self._keywords)
        keywords = dict(zip(self._keywords, fitted[split:], strict=True))
        # Not the module's __call__, which prints errors and drops their traceback.
        return self.module.forward(*fitted[:split], **keywords)


def load(settings: Settings, device: torch.device) -> Loaded:
    from torch.export.passes import move_to_device_pass

    assert settings.data is not None
    program = _Program(move_to_device_pass(read(settings.data), device))
    _stop_training(program.module)
    copying.prepare(program.module, device)
    operators = (node.target._schema.name for node in _calls(program.module))  # type: ignore[union-attr]
    return Loaded(program, program.module, program.signature(), opaque_operator(operators))
