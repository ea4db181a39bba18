"""Choosing the platform on which a PyTorch model runs fastest."""

import openmm
import torch


def fastest_platform() -> openmm.Platform:
    """CUDA where both OpenMM and PyTorch can use a GPU, and otherwise CPU.

    OpenMM's own choice would be OpenCL even where that is an emulator on the processor.
    """
    if torch.cuda.is_available():
        try:
            platform = openmm.Platform.getPlatform("CUDA")
            if platform.getDevices():
                return platform
        except openmm.OpenMMException:
            pass
    return openmm.Platform.getPlatform("CPU")


def mixed_precision(platform: openmm.Platform) -> dict[str, str]:
    """The Context properties that select mixed precision, on platforms that offer it."""
    return {"Precision": "mixed"} if "Precision" in platform.getPropertyNames() else {}
