"""Converts TFLite, ONNX, Caffe and frozen TensorFlow models to Arm NN's .armnn format.

What the manual shows of this module, `armconv.graph`, `armconv.layers` and `armconv.plugins` is public.
"""

from __future__ import annotations

import importlib

__version__ = "0.3.0"

# The module of each public name. A name is imported on first use, so that `armconv --help` does not wait for NumPy.
# No module of this package may have a function's name: importing the module would replace the function.
_modules: dict[str, str] = {}


def _public_names() -> dict[str, str]:
    """Read the public names, with their modules, from __init__.pyi."""
    if not _modules:
        with open(f"{__path__[0]}/__init__.pyi", encoding="utf-8") as stub:
            imports = [line.split() for line in stub if line.startswith("from ")]
        _modules.update({name: module for _, module, _, name, *_ in imports})
    return _modules


def __getattr__(name: str) -> object:
    if name == "__all__":
        return sorted(_public_names())
    module = _public_names().get(name)
    if module is None:
        raise AttributeError(f"module 'armconv' has no attribute {name!r}")
    if module == __name__:
        return importlib.import_module(f"{module}.{name}")
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return [*_public_names(), *(name for name in globals() if name.startswith("__"))]
