"""Exports PyTorch's modules and .pt2 archives to ONNX, with `torch.onnx.export`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from armconv.base.errors import UsageError, require
from armconv.frontend.exporting import pytorch_archives
from armconv.frontend.exporting.calling import framework_call
from armconv.frontend.exporting.origin import Origin, Original
from armconv.ir.graph import Array

# A call's positional arguments, and its keywords.
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def export_archive(path: Path, stem: str) -> Origin:
    """Export the program in a file that `torch.export.save` wrote."""
    with framework_call(f"PyTorch cannot read {path}"):
        program = pytorch_archives.load(path)
    return _export_program(program, str(path), stem, [path])


def export_in_memory(model: Any, example_inputs: Any) -> Origin:
    """Export an ExportedProgram, or a module as it runs on these inputs."""
    name = f"<{type(model).__name__}>"
    if isinstance(model, torch.export.ExportedProgram):
        if example_inputs is not None:
            raise UsageError("example_inputs would have no effect on an ExportedProgram, which has its own")
        return _export_program(model, name, None, [])
    if example_inputs is None:
        raise UsageError("a torch.nn.Module needs example_inputs: a tensor, a tuple of arguments or a dict of keywords")
    arguments = _as_arguments(example_inputs)

    def in_eval_mode(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any, **keywords: Any) -> Any:
            modes = {module: module.training for module in model.modules()}
            model.eval()
            try:
                return function(*values, **keywords)
            finally:
                for module, is_training in modes.items():
                    module.training = is_training

        return call

    with framework_call(f"PyTorch cannot export {name}"):
        exported = in_eval_mode(torch.onnx.export)(model, arguments[0], kwargs=arguments[1], verbose=False)
    return _saved(exported, lambda: in_eval_mode(model), arguments, name, None, [])


def _as_arguments(example_inputs: Any) -> _Arguments:
    tensors = pytree.tree_map_only(np.ndarray, torch.tensor, example_inputs)
    return ((), tensors) if isinstance(tensors, dict) else (tensors, {})


def _export_program(program: Any, name: str, stem: str | None, files: Sequence[Path]) -> Origin:
    require(program.example_inputs, f"{name} has no example inputs; export it again with torch.export.export")
    with framework_call(f"PyTorch cannot export {name}"):
        exported = torch.onnx.export(program, verbose=False)
    return _saved(exported, lambda: program.module(check_guards=False), program.example_inputs, name, stem, files)


def _saved(
    exported: Any,
    make_function: Callable[[], Callable[..., Any]],
    arguments: _Arguments,
    name: str,
    stem: str | None,
    files: Sequence[Path],
) -> Origin:
    """Write the ONNX model. `make_function` gives what computes the same in PyTorch, from such arguments."""
    changed = ", ".join(map(repr, exported.exported_program.graph_signature.buffers_to_mutate.values()))
    require(
        not changed,
        f"{name} changes its buffers as it runs ({changed}), which a file cannot. Export it in eval mode, "
        "and make any state an input and an output",
    )
    scratch = TemporaryDirectory(prefix="armconv-")
    file = Path(scratch.name, "model.onnx")
    with framework_call(f"PyTorch cannot write the export of {name}"):
        exported.save(file, external_data=True)
    inputs = [value.name for value in exported.model.graph.inputs]
    outputs = [value.name for value in exported.model.graph.outputs]
    leaves, structure = pytree.tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        fed = list(leaves)
        for input_name, place in zip(inputs, places, strict=True):
            if input_name in feeds:
                fed[place] = tensor_like(leaves[place], feeds[input_name])
        values, keywords = pytree.tree_unflatten(fed, structure)
        with torch.no_grad():
            results = pytree.tree_leaves(make_function()(*values, **keywords))
        tensors = [torch.as_tensor(result) for result in results if result is not None]
        return dict(zip(outputs, map(array_of, tensors), strict=True))

    stored = [*exported.exported_program.state_dict.values(), *(leaves[place] for place in places)]
    is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in stored)
    return Origin(file, name, stem, files, Original(f"PyTorch {torch.__version__}", run, is_half), scratch=[scratch])


def tensor_like(example: Any, values: Array) -> Any:
    """The values in the type of an example input. A file binds a scalar as a vector."""
    tensor = torch.tensor(values, dtype=example.dtype, device=example.device)
    return tensor.reshape(()) if example.ndim == 0 else tensor


def array_of(tensor: Any) -> Array:
    """A tensor's values. NumPy has no bfloat16."""
    values: Array = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    return values
