"""armconv.Session."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from armconv.api.sessions.bindings import SessionBinding
from armconv.api.sessions.opening import Engine, open_file
from armconv.armnn.device.options import DeviceOptions
from armconv.base.errors import ArmconvError, UsageError
from armconv.base.files import PathLike
from armconv.base.wording import quoted
from armconv.ir.graph import Array
from armconv.ir.runtime.execution import bind_value


class Session:
    """A .armnn file, or its bytes, loaded once for any number of calls. Threads may share it, and take turns.

    It runs on the reference runtime or, with `on`, on the real Arm NN. "local" is in this process, unless there is a
    `device_timeout`. A load option that is not given is as `tune` left it, or else as the file records it.
    """

    def __init__(
        self,
        file: PathLike | bytes,
        *,
        on: str | None = None,
        backends: str | Sequence[str] | None = None,
        fast_math: bool | None = None,
        fp16_turbo: bool | None = None,
        threads: int | None = None,
        device_timeout: float | None = None,
    ) -> None:
        options = DeviceOptions(
            on=on,
            backends=backends,
            fast_math=fast_math,
            fp16_turbo=fp16_turbo,
            threads=threads,
            device_timeout=device_timeout,
        )
        opened = open_file(file if isinstance(file, bytes) else Path(file), options)
        self._engine: Engine | None = opened.engine
        self._turn = threading.Lock()
        self._finalizer = weakref.finalize(self, _close_quietly, opened.engine)
        # At exit, a daemon thread may still be in a call.
        self._finalizer.atexit = False
        self._inputs = {binding.name: (index, binding) for index, binding in enumerate(opened.inputs)}
        self._outputs = {binding.name: (index, binding) for index, binding in enumerate(opened.outputs)}

        # What a call takes and gives, and the inputs that the session feeds itself.
        self.inputs = [binding for binding in opened.inputs if not binding.is_state]
        self.outputs = [binding for binding in opened.outputs if not binding.is_state] or list(opened.outputs)
        self.state = [binding for binding in opened.inputs if binding.is_state]
        self._default_outputs = [binding.name for binding in self.outputs]
        # These two are None on the reference runtime.
        self.device = opened.device
        self.options = opened.options
        self.is_tuned = opened.is_tuned
        self.layers_by_backend = {name: count for name, count in opened.layers_by_backend.items() if count}
        self.notes = opened.notes

    @property
    def title(self) -> str:
        """What runs it, such as "CpuAcc,CpuRef of Arm NN 23.08 on this machine"."""
        return f"{self.options} of {self.device.title}" if self.device else "the reference runtime"

    def run(self, inputs: Mapping[str, ArrayLike], outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """Run one inference, and return new arrays of the `outputs`, by default those that are not state.

        An input may be left out if it is state, or was `set`. Raises UsageError, and leaves the state as it was, for a
        wrong name, shape or type, and for an integer outside the file's range.
        """
        fed: list[Array | None] = [None] * len(self._inputs)
        for index, values in self._bind(inputs):
            fed[index] = values
        fetched: list[Array | None] = [None] * len(self._outputs)
        results = {}
        for name in self._default_outputs if outputs is None else _names(outputs):
            index, binding = _find(self._outputs, name, "output")
            results[name] = fetched[index] = np.empty(binding.shape, binding.dtype)
        with self._turn:
            self._open_engine().run(fed, fetched)
        return results

    def set(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Keep a copy of these inputs on the device, for the calls that leave them out. For state, the next call."""
        bound = self._bind(inputs)
        with self._turn:
            for index, values in bound:
                self._open_engine().set(index, values)

    def get(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """Copies of what the next call would take for these inputs, by default the state. `set` puts them back."""
        results = {}
        with self._turn:
            for name in [binding.name for binding in self.state] if names is None else _names(names):
                index, binding = _find(self._inputs, name, "input")
                results[name] = np.empty(binding.shape, binding.dtype)
                self._open_engine().get(index, results[name])
        return results

    def reset(self) -> None:
        """Put the state back to its first values. The other inputs that were `set` stay."""
        with self._turn:
            self._open_engine().reset()

    def close(self) -> None:
        """Unload the file, once any call that is under way has ended."""
        with self._turn:
            engine = self._engine
            self._engine = None
            self._finalizer.detach()
            if engine is not None:
                engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session on {self.title}>"

    def _open_engine(self) -> Engine:
        if self._engine is None:
            raise UsageError("the session is closed")
        return self._engine

    def _bind(self, inputs: Mapping[str, ArrayLike]) -> list[tuple[int, Array]]:
        """Each input's position, and its values as the engine takes them. Those that are so already are not copied."""
        if not isinstance(inputs, (dict, Mapping)):
            raise UsageError(f"the inputs go by name, in a dict; the file has {quoted(self._inputs)}")
        bound = []
        for name, given in inputs.items():
            index, binding = _find(self._inputs, name, "input")
            values = bind_value(name, binding.info, given)
            flags = values.flags
            bound.append((index, values if flags.c_contiguous and flags.aligned else values.copy()))
        return bound


def _find(bindings: Mapping[str, tuple[int, SessionBinding]], name: str, side: str) -> tuple[int, SessionBinding]:
    if name not in bindings:
        raise UsageError(f"the file has no {side} {name!r}; it has {quoted(bindings)}")
    return bindings[name]


def _names(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _close_quietly(engine: Engine) -> None:
    with contextlib.suppress(ArmconvError):
        engine.close()
