"""Whether a file has the inputs and outputs of the graph that it came from."""

from __future__ import annotations

from armconv.accuracy.limits import is_discrete
from armconv.ir.graph import Network, TensorInfo


def binding_differences(original: Network, written: Network) -> list[str]:
    """List how the inputs and outputs of a file differ from the original's.

    A file may lack an input that no output depends on, and may store real numbers in another type.
    """
    lost = {layer.name for layer in original.outputs} - {layer.name for layer in written.outputs}
    differences = [f"the file lacks the output {name!r}" for name in sorted(lost)]
    for side, in_source, in_file in (
        ("input", original.inputs, written.inputs),
        ("output", original.outputs, written.outputs),
    ):
        infos = {layer.name: layer.bound_info for layer in in_source}
        for layer in in_file:
            if layer.name not in infos:
                differences.append(f"the file has an {side} {layer.name!r}, which the source lacks")
            elif not _are_compatible(layer.bound_info, infos[layer.name]):
                both = f"{layer.bound_info} in the file, but {infos[layer.name]} in the source"
                differences.append(f"the {side} {layer.name!r} is {both}")
    return differences


def _are_compatible(first: TensorInfo, second: TensorInfo) -> bool:
    if not first.binds_shape(second.shape) or is_discrete(first) != is_discrete(second):
        return False
    if first.is_scaled and second.is_scaled:
        return first.quantization == second.quantization and first.dtype.numpy == second.dtype.numpy
    return True
