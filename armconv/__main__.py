"""The programs' entry points. They import next to nothing until Ctrl-C can no longer give a traceback."""

from __future__ import annotations

import atexit
import gc
import importlib
import signal


def armconv() -> None:
    """Run `armconv`."""
    _launch("armconv", "armconv.cli")


def armnn_converter() -> None:
    """Run `ArmnnConverter`."""
    _launch("ArmnnConverter", "armconv.cli.armnn_converter")


def armnn_quantizer() -> None:
    """Run `ArmnnQuantizer`."""
    _launch("ArmnnQuantizer", "armconv.cli.armnn_quantizer")


def _launch(program: str, module: str) -> None:
    """Run the module's `main`. A Ctrl-C before that is handed on to it, and one while Python exits is dropped."""
    early_signals: list[int] = []
    # A shell starts a job in the background with Ctrl-C ignored, and that must hold.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, _: early_signals.append(number))
    # Python would free a large graph layer by layer as it exits.
    atexit.register(gc.freeze)
    importlib.import_module(module).main(prog_name=program, early_signals=early_signals)


if __name__ == "__main__":
    armconv()
