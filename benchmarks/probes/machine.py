"""The hardware and versions that a run's figures belong to."""

import os
import re
from pathlib import Path

import openmm
import torch

from openmmtorch.demo.devices import fastest_platform

from ..plan import Measurement


def describe(platform: str | None) -> Measurement:
    name = (openmm.Platform.getPlatform(platform) if platform else fastest_platform()).getName()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = {
        "platform": name,
        "GPU": torch.cuda.get_device_name() if name == "CUDA" else "none used",
        "CPU": f"{len(os.sched_getaffinity(0))} cores of {processor[1] if processor else '?'}",
        "OpenMM": openmm.__version__,
        "PyTorch": torch.__version__,
    }
    return lambda: facts
