"""armconv.load and armconv.save."""

from __future__ import annotations

from pathlib import Path

from armconv.api.requests import takes
from armconv.api.requests.networks import LoadRequest, SaveRequest
from armconv.api.sources.opening import open_source
from armconv.api.sources.parsing import advising, goal_for, parse, parse_for_file
from armconv.base.files import as_paths, check_outputs, write_file
from armconv.base.options.groups import CompileOptions
from armconv.ir.graph import Network


@takes(LoadRequest)
def load(request: LoadRequest) -> Network:
    """Read the network in a .armnn file, or parse a source model without any rewrite. A Network is copied."""
    return parse(open_source(request.path, request))


@takes(SaveRequest)
def save(request: SaveRequest) -> list[str]:
    """Write a file that the target runs correctly, and return notes on what had to change.

    The network itself stays as it is. Unlike `convert`, this does not optimize unless it is asked to.
    """
    # Imported only here, as `load` needs no compiler.
    from armconv.compiler.compiling import compile_network

    goal = goal_for(CompileOptions.of(request, optimize=request.optimize))
    source = open_source(request.network, request)
    check_outputs([request.path], [*source.files_read, *as_paths(request.costs)])
    built = parse_for_file(source, goal)
    with advising(source, goal):
        compiled = compile_network(built, goal, check=request.check)
    write_file(Path(request.path), compiled.data)
    return compiled.network.notes
