"""The rules that make a network well formed. Whether a backend can run it is a separate question."""

from __future__ import annotations

from collections.abc import Sequence

from armconv.base.errors import ValidationError
from armconv.ir.graph.layer import Layer


def check_bindings(inputs: Sequence[Layer], outputs: Sequence[Layer]) -> None:
    """Raise ValidationError unless there is an output, and the names and ids on each side are distinct."""
    if not outputs:
        raise ValidationError("the network has no Output layer")
    for side in (inputs, outputs):
        taken: dict[int | str, Layer] = {}
        for layer in side:
            if not -(2**31) <= layer.binding_id < 2**31:
                raise ValidationError(f"{layer}: the binding id {layer.binding_id} does not fit 32 bits")
            for what, key in (("binding id", layer.binding_id), ("name", layer.name)):
                if taken.setdefault(key, layer) is not layer:
                    raise ValidationError(f"{layer}: duplicate {what} {key!r}, which {taken[key]} has too")


def check_layer(layer: Layer) -> None:
    """Raise ValidationError unless the layer's outputs are what its shape rule allows."""
    for slot, inferred in zip(layer.outputs, layer.infer(), strict=True):
        declared = slot.info
        try:
            declared.check()
        except ValidationError as error:
            raise ValidationError(f"{layer}: {error}") from None
        if declared.shape != inferred.shape:
            rule = f"has the shape {list(declared.shape)}, but its inputs give {list(inferred.shape)}"
        elif not layer.kind.accepts_output(inferred, declared):
            rule = f"is {declared}, which it cannot make of {', '.join(map(str, layer.input_infos))}"
        else:
            continue
        raise ValidationError(f"{layer}: output {slot.index} {rule}")


def outputs_follow_slots(outputs: Sequence[Layer]) -> bool:
    """Whether the producer of the k-th Output has that Output's tensor info in slot k, where old loaders look."""
    for position, output in enumerate(outputs):
        slots = output.producers[0].outputs
        if position >= len(slots) or slots[position].info != output.bound_info:
            return False
    return True
