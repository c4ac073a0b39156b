"""armconv.load and armconv.save."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

from armconv.api.sources.advice import advising
from armconv.api.sources.opening import ModelLike, SourceOptions, open_source
from armconv.base.files import PathLike, check_outputs, write_file
from armconv.base.targets import DEFAULT_RELEASE, Target
from armconv.compiler.compiling import compile_network
from armconv.compiler.goal import Goal
from armconv.ir.graph import Network


def load(path: ModelLike, **options: Unpack[SourceOptions]) -> Network:
    """Read the network in a .armnn file, or parse a source model without any rewrite. A Network is copied."""
    return open_source(path, **options).build()


def save(
    network: ModelLike,
    path: PathLike,
    target: str = DEFAULT_RELEASE,
    *,
    backend: str | None = None,
    cpu: str | None = None,
    optimize: bool = False,
    fp16: bool = False,
    check: bool = True,
    **options: Unpack[SourceOptions],
) -> list[str]:
    """Write a file that the target runs correctly, and return notes on what had to change.

    The network itself stays as it is. Unlike `convert`, this does not optimize unless it is asked to.
    """
    goal = Goal(Target(target, backend, cpu), optimize, fp16)
    source = open_source(network, **options)
    check_outputs([path], source.files_read)
    built = source.build(goal)
    with advising(source, goal):
        compiled = compile_network(built, goal, check=check)
    write_file(Path(path), compiled.data)
    return compiled.network.notes
