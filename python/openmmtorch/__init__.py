"""PyTorch models as forces in OpenMM. Importing this package does not import torch."""

from typing import TYPE_CHECKING, Any

from . import _plugins
from ._build import VERSION as __version__

__all__ = [
    "OutputReporter",
    "PythonTorchForce",
    "TorchForce",
    "__version__",
    "export",
    "getSafeLoading",
    "property_map",
    "setSafeLoading",
    "status",
]

# If the library cannot load, the package still imports, so that the doctor can say why.
if _plugins.load():
    from ._forces import PythonTorchForce, TorchForce
    from ._process import getSafeLoading, setSafeLoading, status
    from ._properties import property_map
    from ._reporter import OutputReporter

if TYPE_CHECKING:
    from .exporting import export
else:

    def __getattr__(name: str) -> Any:
        if name in __all__ and _plugins.library_failure:
            raise ImportError(_plugins.library_failure)
        if name == "export":
            from .exporting import export

            return export
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
