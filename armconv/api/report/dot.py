"""A graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal["binding", "layer", "constant", "blocker"]
_STYLES: dict[Role, str] = {
    "binding": 'shape=ellipse, fillcolor="#d9f0dc"',
    "layer": 'fillcolor="#dfe9f7"',
    "constant": 'fillcolor="#f2f2f2", color="#999999", fontsize=9',
    "blocker": 'fillcolor="#f9d6d5", color="#b3261e"',
}
_LINE_LENGTH = 64
# Graphviz reads HTML entities even in a plain label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


@dataclass(frozen=True)
class Box:
    """A vertex: its lines of text, and the role that sets its style."""

    lines: Sequence[str]
    role: Role


@dataclass(frozen=True)
class Arrow:
    """An edge. Its ends are positions in the list of boxes."""

    tail: int
    head: int
    label: str


def _shortened(line: str) -> str:
    half = _LINE_LENGTH // 2
    return line if len(line) <= _LINE_LENGTH else f"{line[: half - 3]}...{line[-half:]}"


def _label(lines: Iterable[str]) -> str:
    visible = ("".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line) for line in lines)
    return '"' + "\\n".join(_shortened(line).translate(_ESCAPES) for line in visible) + '"'


def _edge(arrow: Arrow, tail: Box) -> str:
    # Heavy edges stay straight, so that constants do not pull the flow of data aside.
    weight = 1 if tail.role == "constant" else 10
    return f"n{arrow.tail} -> n{arrow.head} [label={_label([f' {arrow.label}'])}, weight={weight}]"


def dot_graph(boxes: Sequence[Box], arrows: Iterable[Arrow]) -> str:
    """The text of a .dot file."""
    statements = [
        "graph [ranksep=0.3, nodesep=0.3]",
        'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]',
        'edge [fontname=Helvetica, fontsize=9, color="#555555", arrowsize=0.7]',
        *(f"n{number} [label={_label(box.lines)}, {_STYLES[box.role]}]" for number, box in enumerate(boxes)),
        *(_edge(arrow, boxes[arrow.tail]) for arrow in arrows),
    ]
    return "digraph network {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"
