"""A file's record in words."""

from __future__ import annotations

import shlex

from armconv.base.options.groups import GraphOptions, TaskOptions
from armconv.ir.graph.record import Frame, Provenance, Record

# Of a fixed input's value, in characters.
_LONGEST_VALUE = 40


def record_lines(record: Record) -> list[str]:
    """Say who made a file, from what, for what, and with which flags. The inputs' ranges are left to the bindings."""
    made = record.provenance
    lines = _provenance_lines(made) if made else ["The file does not record its source or its target."]
    flags = made.flags([*GraphOptions.declared(), *TaskOptions.declared()]) if made else []
    flags += [f"--plugin {shlex.quote(name)}" for name in (made.plugin_names if made else ())]
    flags += [f"--input-value {shlex.quote(f'{name}={_value(value)}')}" for name, value in record.values.items()]
    for origins in (record.input_origins, record.output_origins):
        flags += [f"--rename {shlex.quote(f'{old}={new}')}" for new, old in origins.items()]
    for frame in record.frames.values():
        flags += _frame_flags(frame)
    if flags:
        lines.append(f"Made with: {' '.join(dict.fromkeys(flags))}")
    return lines


def _provenance_lines(made: Provenance) -> list[str]:
    source = made.source
    origin = f"{source.name} ({source.format}, SHA-256 {source.sha256})" if source else "a Network"
    processor = f" on {made.cpu}" if made.cpu else ""
    precision = "the source's own precision" if made.precision == "source" else made.precision
    aim = ", with --optimize-for memory" if made.optimize_for == "memory" else ""
    return [
        f"Made by armconv {made.version} from {origin}",
        f"Made for {made.as_target()}{processor}, in {precision}{aim}",
    ]


def _value(value: object) -> str:
    text = str(value).replace(" ", "")
    return "..." if value is None or len(text) > _LONGEST_VALUE else text


def _frame_flags(frame: Frame) -> list[str]:
    numbers = {"--mean": frame.mean, "--std": frame.std}
    flags = ["--embed-preprocessing"]
    flags += [f"{flag} {','.join(f'{each:g}' for each in given)}" for flag, given in numbers.items() if given]
    if frame.bgr:
        flags.append("--bgr")
    if frame.frame_is_bgr:
        flags.append("--frame-order bgr")
    return flags
