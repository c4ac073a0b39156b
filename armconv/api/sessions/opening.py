"""Loads a session's file where the user chose."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from armconv.api.sessions.bindings import SessionBinding, read_binding
from armconv.armnn.device.compatibility import check_load_options, check_release, with_present_backends
from armconv.armnn.device.description import DeviceDescription
from armconv.armnn.device.options import Board, Device, DeviceOptions, LoadOptions, choose_device
from armconv.base.errors import UsageError
from armconv.base.files import read_file
from armconv.base.mapped_files import MappedFiles
from armconv.ir.graph import Array
from armconv.serializer.record_trailer import read_provenance
from armconv.serializer.schema import IDENTIFIER, OFFSET_BYTES


class Engine(Protocol):
    """What runs a session's file. Inputs and outputs go by their position; see `library.InProcess`."""

    def run(self, inputs: Sequence[Array | None], outputs: Sequence[Array | None]) -> None: ...
    def set(self, index: int, values: Array) -> None: ...
    def get(self, index: int, values: Array) -> None: ...
    def reset(self) -> None: ...
    def close(self) -> None: ...


class Opened(NamedTuple):
    """A loaded file. On the reference runtime, it has no device and no load options."""

    engine: Engine
    inputs: list[SessionBinding]
    outputs: list[SessionBinding]
    device: DeviceDescription | None
    options: LoadOptions | None
    is_tuned: bool
    # It has each backend that Arm NN put any layer on, even one that computes nothing.
    layers_by_backend: dict[str, int]
    notes: list[str]


def open_file(file: Path | bytes, options: DeviceOptions) -> Opened:
    """Load a .armnn file, or its bytes."""
    if isinstance(file, Path):
        _check_is_converted(file)
    if options.on is None:
        return _on_reference_runtime(file)
    made_for = read_provenance(memoryview(MappedFiles().read(file) if isinstance(file, Path) else file))
    device = choose_device(options, made_for, needs=made_for.target if made_for else None)
    assert device is not None
    # Only a process of its own can be stopped when the time is up.
    if device.place == Board() and options.device_timeout is None:
        return _in_this_process(file, device, options)
    return _on_runner(file, device, options)


def _check_is_converted(file: Path) -> None:
    if read_file(file, OFFSET_BYTES + len(IDENTIFIER)).endswith(IDENTIFIER):
        return
    from armconv.parsers.formats import detect_format

    if detect_format(file) != "armnn":
        raise UsageError(f"{file} is not a .armnn file; convert it first")


def _on_reference_runtime(file: Path | bytes) -> Opened:
    from armconv.api.sessions.reference import ReferenceEngine
    from armconv.api.sources.opening import read_armnn

    stored = read_armnn(file) if isinstance(file, Path) else read_armnn("the bytes", file)
    engine = ReferenceEngine(stored.network)
    return Opened(engine, engine.inputs, engine.outputs, None, None, False, {}, [])


def _in_this_process(file: Path | bytes, device: Device, options: LoadOptions) -> Opened:
    from armconv.armnn.device.library import InProcess, describe_this_machine

    description = describe_this_machine()
    settings, notes = _settings(device, description, options)
    engine = InProcess(file, settings)
    return read_description(engine, engine.description, description, notes)


def _on_runner(file: Path | bytes, device: Device, options: LoadOptions) -> Opened:
    from armconv.armnn.device.connecting import start_runner
    from armconv.armnn.device.remote import Remote

    with contextlib.ExitStack() as ending:
        runner = ending.enter_context(start_runner(device))
        settings, notes = _settings(device, runner.description, options)
        engine = Remote(runner, ending, read_file(file) if isinstance(file, Path) else file, settings)
    return read_description(engine, engine.description, runner.description, notes)


def _settings(device: Device, description: DeviceDescription, options: LoadOptions) -> tuple[str, list[str]]:
    """The options for the loader, and any warning. Raises if the device lacks what they or the file need."""
    check_release(device, description)
    check_load_options(options, description)
    present, warnings = with_present_backends(device, description)
    given = options.as_settings(options.given(LoadOptions))
    return f"{given} default_backends={','.join(present.load.backends)}", warnings


def read_description(engine: Engine, text: bytes, device: DeviceDescription, warnings: list[str]) -> Opened:
    """What an engine has loaded, from the JSON of armconv_describe."""
    facts = json.loads(text.decode(errors="replace"))
    options = LoadOptions(**{name: facts[name] or None for name in LoadOptions.declared()})
    inputs = list(map(read_binding, facts["inputs"]))
    outputs = list(map(read_binding, facts["outputs"]))
    # The warnings are about the default backends, which a tuned list replaces.
    notes = [] if facts["is_tuned"] else warnings
    return Opened(engine, inputs, outputs, device, options, facts["is_tuned"], facts["layers"], notes)
