"""Whether a file has the inputs and outputs of the graph that it came from."""

from __future__ import annotations

from armconv.graph import Network, TensorInfo
from armconv.verification.limits import is_discrete


def binding_differences(original: Network, written: Network) -> list[str]:
    """A file may lack an input that no output depends on, and may store real numbers in another way."""
    lost = {layer.name for layer in original.outputs} - {layer.name for layer in written.outputs}
    differences = [f"the file lacks the output {name!r}" for name in sorted(lost)]
    for side, theirs, ours in (
        ("input", original.inputs, written.inputs),
        ("output", original.outputs, written.outputs),
    ):
        infos = {layer.name: layer.bound_info for layer in theirs}
        for layer in ours:
            if layer.name not in infos:
                differences.append(f"the file has an {side} {layer.name!r}, which the source lacks")
            elif not _alike(layer.bound_info, infos[layer.name]):
                both = f"{layer.bound_info} in the file, but {infos[layer.name]} in the source"
                differences.append(f"the {side} {layer.name!r} is {both}")
    return differences


def _alike(ours: TensorInfo, theirs: TensorInfo) -> bool:
    same_sort = is_discrete(ours) == is_discrete(theirs)
    both_scaled = ours.is_scaled and theirs.is_scaled
    same_steps = not both_scaled or (ours.quantization, ours.dtype.numpy) == (theirs.quantization, theirs.dtype.numpy)
    return (ours.shape or (1,)) == (theirs.shape or (1,)) and same_sort and same_steps
