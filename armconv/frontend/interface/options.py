"""The options that change a parsed network's bindings."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypedDict, cast

from armconv.base.errors import UsageError
from armconv.frontend.interface.frames import Embedding, embed_preprocessing
from armconv.frontend.interface.ranges import checked_ranges, state_ranges
from armconv.frontend.interface.renaming import rename_bindings
from armconv.frontend.samples import Range
from armconv.frontend.samples.pictures import Preprocessing
from armconv.ir.graph import Network

FRAME_ORDERS = ("rgb", "bgr")
MAX_FRAME_SIDE = 16_384


class BindingOptions(TypedDict, total=False):
    """The keyword arguments that change the bindings. `mean`, `std` and `bgr` go with them."""

    embed_preprocessing: bool
    frame_order: str | None
    # The width and the height.
    frame_size: Sequence[int] | None
    # From the old names to the new.
    rename: Mapping[str, str] | None


@dataclass(frozen=True)
class BindingChanges:
    """The user's changes to the bindings, checked."""

    embedding: Embedding | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    # By the inputs' new names.
    ranges: Mapping[str, Range] = field(default_factory=dict)

    def apply(self, network: Network) -> Network:
        """Change the network in place, and return it."""
        if self.embedding:
            embed_preprocessing(network, self.embedding)
        if self.rename:
            rename_bindings(network, self.rename)
        if self.ranges:
            state_ranges(network, self.ranges)
        return network


def take_binding_changes(
    options: BindingOptions,
    mean: Sequence[float],
    std: Sequence[float],
    bgr: bool,
    input_ranges: Mapping[str, Range] | None = None,
    *,
    has_samples: bool = False,
) -> BindingChanges:
    """Remove the binding options from `options`, and check them.

    Unless the caller `has_samples` to use them on, `mean`, `std` and `bgr` need `embed_preprocessing`.
    """
    remaining = cast(MutableMapping[str, Any], options)
    embeds = remaining.pop("embed_preprocessing", False)
    order = remaining.pop("frame_order", None)
    size = remaining.pop("frame_size", None)
    rename = _checked_names(remaining.pop("rename", None) or {})
    ranges = checked_ranges(input_ranges or {})
    if not embeds:
        given = {"--frame-order": order is not None, "--frame-size": size is not None}
        if not has_samples:
            given |= {"--mean": len(mean) > 0, "--std": len(std) > 0, "--bgr": bgr}
        if flags := [flag for flag, is_given in given.items() if is_given]:
            raise UsageError(f"{', '.join(flags)} would have no effect without --embed-preprocessing")
        return BindingChanges(None, rename, ranges)
    if order not in (None, *FRAME_ORDERS):
        raise UsageError(f"--frame-order is {order!r}, but takes {' or '.join(FRAME_ORDERS)}")
    preprocessing = Preprocessing(tuple(map(float, mean)), tuple(map(float, std)), bool(bgr))
    return BindingChanges(Embedding(preprocessing, order == "bgr", _checked_size(size)), rename, ranges)


def _checked_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = list(size) if isinstance(size, Sequence) else []
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 < int(side) <= MAX_FRAME_SIDE for side in sides):
        raise UsageError(f"--frame-size is {size!r}, but takes a width and a height from 2 to {MAX_FRAME_SIDE:,}")
    return int(sides[0]), int(sides[1])


def _checked_names(rename: Any) -> dict[str, str]:
    if not isinstance(rename, Mapping) or not all(isinstance(name, str) for name in (*rename, *rename.values())):
        raise UsageError(f"--rename is {rename!r}, but takes old names with their new ones")
    for old, new in rename.items():
        if not new or not new.isprintable():
            raise UsageError(f"--rename gives {old!r} the name {new!r}, but a name is printable and not empty")
    return dict(rename)
