"""Layers and their slots. Only `OutputSlot.connect` and `disconnect` change a link, so both ends always agree."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from armconv.base.errors import ValidationError
from armconv.ir.graph.kind import Constant, Input, Kind, Output
from armconv.ir.graph.names import Holding
from armconv.ir.graph.tensor_info import Array, TensorInfo

if TYPE_CHECKING:
    from armconv.ir.graph.network import Network

_guids = itertools.count(1)


class SourceOperator(NamedTuple):
    """The operator of the source model that a layer came from."""

    type: str
    name: str


class Mark(Flag):
    """What one stage knows of a layer, and a later one needs. The layers that a rule replaces it with inherit these."""

    NONE = 0
    # The quantizer chose to leave it float.
    UNQUANTIZED = auto()
    # Its result would be wrong in float16 or in 8 bits.
    NEEDS_FLOAT32 = auto()
    # It counts positions in float32, which a load option for float16 would spoil.
    COUNTS = auto()
    # It belongs to a layer normalization or an RMS normalization.
    NORMALIZES_ROWS = auto()
    # It belongs to the short form of a GELU, which is only as exact as float16.
    COARSE_GELU = auto()


class InputSlot:
    """One input of a layer. It reads at most one output slot, its `connection`."""

    __slots__ = ("connection", "index", "owner")

    def __init__(self, owner: Layer, index: int) -> None:
        self.owner = owner
        self.index = index
        self.connection: OutputSlot | None = None

    def __repr__(self) -> str:
        state = "not connected" if self.connection is None else f"reads {self.connection.owner}"
        return f"<input {self.index} ({self.owner.kind.input_names[self.index]}) of {self.owner}: {state}>"

    @property
    def source(self) -> OutputSlot:
        """The output slot that this slot reads. Raises ValidationError if it is not connected."""
        if self.connection is None:
            role = self.owner.kind.input_names[self.index]
            raise ValidationError(f"{self.owner}: input slot {self.index} ({role}) is not connected")
        return self.connection

    def reconnect(self, source: OutputSlot) -> None:
        """Read `source` instead of the present connection, if there is one."""
        if self.connection is not None:
            self.connection.disconnect(self)
        source.connect(self)


class OutputSlot:
    """One output of a layer: a tensor, which any number of input slots may read."""

    __slots__ = ("_connections", "_info", "index", "owner")

    def __init__(self, owner: Layer, index: int) -> None:
        self.owner = owner
        self.index = index
        self._info: TensorInfo | None = None
        # An ordered set: disconnecting stays quick however many readers a tensor has.
        self._connections: dict[InputSlot, None] = {}

    def __repr__(self) -> str:
        return f"<output {self.index} of {self.owner}: {self._info or 'no tensor info'}>"

    @property
    def owner_guid(self) -> int:
        return self.owner.guid

    @property
    def is_info_set(self) -> bool:
        return self._info is not None

    @property
    def info(self) -> TensorInfo:
        """The tensor's shape, type and quantization. Raises ValidationError if they are not set."""
        if self._info is None:
            raise ValidationError(f"{self.owner}: output slot {self.index} has no tensor info")
        return self._info

    @info.setter
    def info(self, info: TensorInfo) -> None:
        self._info = info
        if self.owner.analyses:
            _drop_analyses(self.owner)

    @property
    def constant(self) -> Array | None:
        """The stored values, if this is the output of a Constant layer."""
        kind = self.owner.kind
        return kind.value if isinstance(kind, Constant) else None

    @property
    def connections(self) -> tuple[InputSlot, ...]:
        """The input slots that read this tensor."""
        return tuple(self._connections)

    @property
    def connection_count(self) -> int:
        return len(self._connections)

    def connect(self, destination: InputSlot) -> None:
        """Let an unconnected input slot read this tensor."""
        if destination.connection is not None:
            raise ValidationError(f"{destination.owner}: input slot {destination.index} is already connected")
        destination.connection = self
        self._connections[destination] = None
        destination.owner.network.forget_order()
        if destination.owner.analyses:
            _drop_analyses(destination.owner)
        if self.owner.backward_analyses:
            _drop_backward_analyses(self.owner)

    def disconnect(self, destination: InputSlot) -> None:
        """Detach an input slot that reads this tensor."""
        if destination.connection is not self:
            raise ValidationError(f"{destination.owner}: input slot {destination.index} does not read {self.owner}")
        destination.connection = None
        del self._connections[destination]
        destination.owner.network.forget_order()
        if self.owner.backward_analyses:
            _drop_backward_analyses(self.owner)

    def move_connections(self, replacement: OutputSlot) -> None:
        """Let all readers of this tensor read `replacement` instead."""
        for destination in self.connections:
            destination.reconnect(replacement)


class Layer:
    """One node of a network. Create it with `Network.add`."""

    __slots__ = (
        "analyses",
        "backward_analyses",
        "guid",
        "holds",
        "inputs",
        "integer_type",
        "kind",
        "marks",
        "network",
        "outputs",
        "source",
    )

    def __init__(self, network: Network, kind: Kind, holds: Holding, source: SourceOperator | None = None) -> None:
        self.network = network
        self.guid = next(_guids)
        self.kind = kind
        self.holds = holds
        self.source = source
        self.marks = Mark.NONE
        # The source's type for the integers that it computes, such as "int64". None where they cannot overflow.
        self.integer_type: str | None = None
        # Results of forward analyses, which last until this layer or one before it is rewired or retyped.
        self.analyses: dict[object, Any] = {}
        # Those of backward ones, which last until this layer or one after it gains or loses a reader.
        self.backward_analyses: dict[object, Any] = {}
        self.inputs = tuple([InputSlot(self, index) for index in range(len(kind.input_names))])
        self.outputs = tuple([OutputSlot(self, index) for index in range(kind.output_count)])

    @property
    def name(self) -> str:
        """Its name in a file, which says what it holds. Setting it sets that too."""
        return self.holds.name

    @name.setter
    def name(self, name: str) -> None:
        self.holds = Holding.from_name(name)

    def hand_over_to(self, successor: Layer) -> None:
        """Record that a new layer holds this layer's tensor, and this one the intermediate that the new one held."""
        self.holds, successor.holds = successor.holds, self.holds

    def become_intermediate(self) -> None:
        """Record that the layer's values have changed, so that nothing compares them with what it held."""
        self.holds = self.network.intermediate(self.holds.tensor)

    @property
    def stays_float(self) -> bool:
        """Whether the optimizer must leave it in float, even between a Dequantize and a Quantize."""
        return Mark.UNQUANTIZED in self.marks or Mark.NEEDS_FLOAT32 in self.marks

    @property
    def output(self) -> OutputSlot:
        """Output slot 0."""
        return self.outputs[0]

    @property
    def is_constant(self) -> bool:
        """Whether this is a Constant layer."""
        return isinstance(self.kind, Constant)

    @property
    def input_infos(self) -> list[TensorInfo]:
        return [slot.source.info for slot in self.inputs]

    @property
    def output_infos(self) -> list[TensorInfo]:
        return [slot.info for slot in self.outputs]

    @property
    def binding_id(self) -> int:
        """The id by which an application binds an Input or Output layer."""
        if not isinstance(self.kind, Input | Output):
            raise ValidationError(f"{self} has no binding id")
        return self.kind.binding_id

    @property
    def bound_info(self) -> TensorInfo:
        """The tensor that an Input or Output layer binds."""
        return self.output.info if isinstance(self.kind, Input) else self.inputs[0].source.info

    @property
    def producers(self) -> list[Layer]:
        """The layer behind each connected input slot."""
        return [slot.connection.owner for slot in self.inputs if slot.connection is not None]

    @property
    def consumers(self) -> list[Layer]:
        """The layers that read this one, once for each connection."""
        return [reader.owner for slot in self.outputs for reader in slot._connections]

    def infer(self) -> Sequence[TensorInfo]:
        """The tensor infos that the kind's shape rule gives for the connected inputs."""
        if isinstance(self.kind, Input):
            return self.output_infos
        inputs = self.input_infos
        try:
            inferred = self.kind.infer(*inputs)
        except ValidationError as error:
            raise ValidationError(f"{self}: {error}") from None
        return (inferred,) if isinstance(inferred, TensorInfo) else inferred

    def __str__(self) -> str:
        return f"{self.kind.name} layer {self.name!r}"

    def __repr__(self) -> str:
        infos = [str(slot.info) for slot in self.outputs if slot.is_info_set]
        return f"<{self}: {', '.join(infos)}>" if infos else f"<{self}>"


def _drop_analyses(changed: Layer) -> None:
    """Drop the cached analyses of a layer and of all layers after it.

    The walk stops at a layer without any, since an analysis of a layer always covers the layers before it.
    """
    pending = [changed]
    while pending:
        layer = pending.pop()
        if layer.analyses:
            layer.analyses.clear()
            pending += layer.consumers


def _drop_backward_analyses(changed: Layer) -> None:
    """Drop the cached backward analyses of a layer and of all layers before it that rest on them."""
    pending = [changed]
    while pending:
        layer = pending.pop()
        if layer.backward_analyses:
            layer.backward_analyses.clear()
            pending += layer.producers
