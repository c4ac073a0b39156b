"""Reads the structure of a .tflite file. Tensors' values stay in the file until they are asked for."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from functools import cache
from typing import Any

import tflite
from flatbuffers.number_types import Int32Flags

from armconv.base.errors import require
from armconv.base.frozen import frozen, frozen_by_identity
from armconv.parsers.custom_operators import CustomOperator, CustomOperators
from armconv.parsers.tflite.records import FileBytes, TensorRecord, enum_names
from armconv.parsers.tflite.storage import vector

_SCHEMA_VERSION = 3
_BUILTIN_CODE_FIELD = 10
_FIRST_FIELD = 4
_CASE_OPTIONS = 23
_OPERATOR_NAMES = enum_names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
# A vtable without fields, and at byte 4 a table that uses it.
_EMPTY_TABLE = b"\x04\x00\x04\x00\x04\x00\x00\x00"
_EMPTY_TABLE_POSITION = 4


@frozen_by_identity
class OperatorRecord:
    """An operator as the file describes it."""

    name: str
    is_custom: bool
    # None is an optional input that is left out.
    inputs: list[TensorRecord | None]
    outputs: list[TensorRecord]
    table: Any
    file: FileBytes
    # The user's function for it. Only a custom operator can have one.
    custom_operator: CustomOperator | None

    def options(self, schema: Any) -> Any:
        """The options of this class of the `tflite` package, or its defaults if the operator has none."""
        name = schema.__name__
        table = None
        if getattr(tflite.BuiltinOptions, name, None) == self.table.BuiltinOptionsType():
            table = self.table.BuiltinOptions()
        elif getattr(tflite.BuiltinOptions2, name, None) == self.table.BuiltinOptions2Type():
            table = self.table.BuiltinOptions2()
        options = schema()
        if table:
            options.Init(table.Bytes, table.Pos)
        else:
            options.Init(_EMPTY_TABLE, _EMPTY_TABLE_POSITION)
        return options

    @property
    def branches(self) -> list[int]:
        """The subgraphs of a STABLEHLO_CASE. The `tflite` package lacks its options, which are one list of integers."""
        table = self.table.BuiltinOptions2()
        offset = table.Offset(_FIRST_FIELD) if table and self.table.BuiltinOptions2Type() == _CASE_OPTIONS else 0
        indexes: list[int] = table.GetVectorAsNumpy(Int32Flags, offset).tolist() if offset else []
        return indexes

    @property
    def custom_options(self) -> bytes:
        """The bytes of a custom operator's options, which a large model stores after the FlatBuffer."""
        if self.table.LargeCustomOptionsOffset() > 1:
            return self.file.part(self.table.LargeCustomOptionsOffset(), self.table.LargeCustomOptionsSize()).tobytes()
        return vector(self.table.CustomOptionsAsNumpy()).tobytes()


@frozen_by_identity
class Subgraph:
    """One subgraph of the file, with its operators in the order in which LiteRT runs them."""

    index: int
    tensors: list[TensorRecord]
    inputs: list[TensorRecord]
    outputs: list[TensorRecord]
    operators: list[OperatorRecord]


@frozen
class Signature:
    """A named entry point of the file."""

    subgraph: int
    # The signature's own names for its inputs and outputs, with their tensors' indexes.
    inputs: dict[str, int]
    outputs: dict[str, int]


class TfliteFile:
    """A .tflite file. `subgraph(index)` reads a subgraph the first time that it is asked for."""

    def __init__(self, data: bytes | mmap.mmap, custom_operators: CustomOperators) -> None:
        self._custom_operators = custom_operators
        self._root = tflite.Model.GetRootAs(data, 0)
        version = self._root.Version()
        require(
            data[4:8] == b"TFL3" or version == _SCHEMA_VERSION, "the file is no TFLite model: it has no TFL3 identifier"
        )
        self._file = FileBytes(data, self._root)
        self.subgraph_count: int = self._root.SubgraphsLength()
        self.subgraph = cache(self._read_subgraph)
        self._codes = list(map(self._read_code, self._tables(self._root.OperatorCodes, self._root.OperatorCodesLength)))
        self.signatures = {
            self._file.text(table.SignatureKey()): self._read_signature(table)
            for table in self._tables(self._root.SignatureDefs, self._root.SignatureDefsLength)
        }

    def _tables(self, item: Callable[[int], Any], length: Callable[[], int]) -> list[Any]:
        self._file.spend(4 * length())
        return list(map(item, range(length())))

    def _read_code(self, table: Any) -> tuple[str, bool]:
        """An operator's name, and whether it is a custom one."""
        # Writers fill in the old field, the new one or both; the package's accessor misses the new one alone.
        code = max(table.DeprecatedBuiltinCode(), table._tab.GetSlot(_BUILTIN_CODE_FIELD, 0, Int32Flags))
        if code == tflite.BuiltinOperator.CUSTOM:
            return self._file.text(table.CustomCode()) or "CUSTOM", True
        return _OPERATOR_NAMES.get(code, f"BUILTIN_{code}"), False

    def _read_signature(self, table: Any) -> Signature:
        sides = self._tables(table.Inputs, table.InputsLength), self._tables(table.Outputs, table.OutputsLength)
        inputs, outputs = ({self._file.text(entry.Name()): entry.TensorIndex() for entry in side} for side in sides)
        return Signature(table.SubgraphIndex(), inputs, outputs)

    def _read_subgraph(self, index: int) -> Subgraph:
        require(0 <= index < self.subgraph_count, f"the model is damaged: it has no subgraph {index}")
        table = self._root.Subgraphs(index)

        def sibling(position: int) -> TensorRecord:
            require(0 <= position < len(tensors), f"the model is damaged: it has no tensor {position}")
            return tensors[position]

        tensors: list[TensorRecord] = [
            TensorRecord(position, tensor, self._file, sibling)
            for position, tensor in enumerate(self._tables(table.Tensors, table.TensorsLength))
        ]
        operators = [
            self._read_operator(entry, tensors) for entry in self._tables(table.Operators, table.OperatorsLength)
        ]
        inputs = self._given(table.InputsAsNumpy(), tensors)
        outputs = self._given(table.OutputsAsNumpy(), tensors)
        return Subgraph(index, tensors, inputs, outputs, operators)

    def _read_operator(self, table: Any, tensors: list[TensorRecord]) -> OperatorRecord:
        require(table.OpcodeIndex() < len(self._codes), "the model is damaged: an operator has no entry in its list")
        inputs = self._optional(table.InputsAsNumpy(), tensors)
        outputs = self._given(table.OutputsAsNumpy(), tensors)
        name, is_custom = self._codes[table.OpcodeIndex()]
        custom = self._custom_operators.get(("tflite", "", name)) if is_custom else None
        return OperatorRecord(name, is_custom, inputs, outputs, table, self._file, custom)

    def _optional(self, stored: Any, tensors: list[TensorRecord]) -> list[TensorRecord | None]:
        """The tensors that a stored list of indexes refers to, with None for -1."""
        self._file.spend(vector(stored).nbytes)
        indexes = vector(stored).tolist()
        require(all(-1 <= index < len(tensors) for index in indexes), "the model is damaged: it uses a missing tensor")
        return [tensors[index] if index >= 0 else None for index in indexes]

    def _given(self, stored: Any, tensors: list[TensorRecord]) -> list[TensorRecord]:
        return list(filter(None, self._optional(stored, tensors)))
