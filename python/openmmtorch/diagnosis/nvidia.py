"""Facts about NVIDIA's hardware, driver and compiler, found without PyTorch."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from pathlib import Path

from openmmtorch.diagnosis.facts import Gpu, Nvidia

_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def _has_hardware() -> bool:
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_VENDOR) and kind.startswith(_DISPLAY_CLASS):
                return True
    return Path("/dev/nvidiactl").exists()


def _number(function: ctypes._NamedFuncPointer, *arguments: int) -> int:
    value = ctypes.c_int()
    function(ctypes.byref(value), *arguments)
    return value.value


def _gpu(driver: ctypes.CDLL, index: int) -> Gpu:
    device = _number(driver.cuDeviceGet, index)
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    major, minor = (_number(driver.cuDeviceGetAttribute, a, device) for a in _CAPABILITY_ATTRIBUTES)
    return Gpu(name.value.decode(errors="replace"), f"{major}.{minor}")


def _nvrtc_version() -> str | None:
    """Of the oldest NVRTC in the process. Ask before PyTorch loads its own."""
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    for path in sorted({line.split(maxsplit=5)[-1] for line in maps if "/libnvrtc.so" in line}):
        with suppress(OSError):
            major, minor = ctypes.c_int(), ctypes.c_int()
            ctypes.CDLL(path).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
            return f"{major.value}.{minor.value}"
    return None


def gather() -> Nvidia:
    facts = Nvidia(_has_hardware(), driver=None, failure=None, gpus=[], nvrtc=_nvrtc_version())
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return facts
    version = _number(driver.cuDriverGetVersion)
    facts.driver = f"{version // 1000}.{version % 1000 // 10}"
    if result := driver.cuInit(0):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(result, ctypes.byref(name))
        facts.failure = name.value.decode() if name.value else f"CUDA error {result}"
    else:
        facts.gpus = [_gpu(driver, index) for index in range(_number(driver.cuDeviceGetCount))]
    return facts
