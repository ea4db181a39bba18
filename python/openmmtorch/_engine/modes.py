"""PyTorch's thread-local modes, as an evaluation needs them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch


class Evaluating:
    """Gradients on, no autocast, the backward pass in this thread, and all work on `stream`."""

    def __init__(self, stream: torch.cuda.Stream | None) -> None:
        self._stream = stream
        self._entered: list[AbstractContextManager[Any]] = []

    def _enter(self, manager: AbstractContextManager[Any]) -> None:
        manager.__enter__()
        self._entered.append(manager)

    def __enter__(self) -> None:
        try:
            if torch.is_inference_mode_enabled():
                self._enter(torch.inference_mode(False))
            for device in ("cpu", "cuda"):
                if torch.is_autocast_enabled(device):
                    self._enter(torch.autocast(device, enabled=False))
            self._enter(torch.enable_grad())
            self._enter(torch.autograd.set_multithreading_enabled(False))
            if self._stream is not None:
                self._enter(torch.cuda.stream(self._stream))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        while self._entered:
            self._entered.pop().__exit__(None, None, None)
