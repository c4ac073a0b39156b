"""What every parser shows of a model, so that cutting, pinning shapes and listing blockers are written once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from armconv.base.frozen import frozen, frozen_by_identity
from armconv.base.mapped_files import MappedFiles
from armconv.base.options.declaring import option_group
from armconv.base.options.groups import GraphOptions
from armconv.ir.graph import Array, DataType, TensorInfo
from armconv.ir.graph.record import State
from armconv.ir.lowering import Builder, Tensor, arithmetic
from armconv.parsers.custom_operators import CustomOperator, CustomOperators

# A size, the name of a dynamic dimension, or None for an unnamed one.
Dimension = int | str | None


@option_group
class ParseOptions(GraphOptions):
    """The user's choices of inputs, outputs and shapes, with what a reader needs beside them."""

    # The inputs that `interface.parsing` makes constants of.
    input_values: Mapping[str, Array | Path] = field(default_factory=dict)
    # What the plugins define.
    custom_operators: CustomOperators = field(default_factory=dict)
    # If given, a reader may leave large weights in their files.
    mapped_files: MappedFiles | None = None
    # TFLite: bind the names that the signature gives, and not those of its tensors.
    binds_signature_names: bool = False


@frozen
class Declared:
    """What a model says of a tensor. `shape` is None if even the rank is unknown; that of `encoding` is ignored."""

    shape: Sequence[Dimension] | None
    encoding: TensorInfo = field(default_factory=lambda: TensorInfo(()))
    # The source's own type, if Arm NN lacks it and `encoding` stands in.
    replaced_type: str = ""


@frozen_by_identity
class Node:
    """One source operator. Each tensor name is written once in a model; "" is an optional tensor left out."""

    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    # The format's own record of the operator.
    record: Any = None


class SourceModel(ABC):
    """A model in its own format, as a list of nodes that `walk.build_network` lowers one by one."""

    # Every file that was read.
    files: Sequence[Path]
    nodes: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]

    @abstractmethod
    def declared(self, name: str) -> Declared | None:
        """What the model says of this tensor, if anything. Refuses a type that Arm NN cannot bind."""

    @abstractmethod
    def constant(self, name: str, builder: Builder) -> Tensor | None:
        """The stored tensor of this name, if there is one."""

    @abstractmethod
    def unsupported_reason(self, node: Node) -> str | None:
        """Why this operator can never be converted, if that shows without its inputs."""

    @abstractmethod
    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        """Build the operator's outputs, or raise ConversionError. Those that it lacks are None or left off."""

    @abstractmethod
    def custom_operator(self, node: Node) -> CustomOperator | None:
        """The user's function that `lower` calls for this node, if there is one."""

    def inner_reasons(self, node: Node, builder: Builder) -> Iterator[str]:
        """The `unsupported_reason` of each operator in the loop or function that a node runs, as `lower` words it.

        Branches are left out, since one that is never taken need not convert.
        """
        return iter(())

    def declared_result(self, name: str) -> tuple[Sequence[Dimension] | None, DataType | None]:
        """The shape and the type that a custom operator's output must have. Each is None unless the model states it.

        For an input, the shape is the one that those of the outputs were worked out for.
        """
        declared = self.declared(name)
        return (None, None) if declared is None else (declared.shape, declared.encoding.dtype)

    def resolve(self, name: str) -> str:
        """The tensor that a user means by this name, where a format has several spellings."""
        return name

    def resolve_output(self, name: str) -> str:
        """The tensor that a user means by an output's name. It differs where a tensor is overwritten in place."""
        return self.resolve(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        """What an application calls the tensor, given as the user or the model named it."""
        return name

    def states(self) -> Mapping[str, State]:
        """The inputs that the model itself feeds from its outputs, by the names that an application calls them."""
        return {}

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        """The binding id that ArmnnConverter gave the input or output at this position."""
        return position

    def adapt_input(self, name: str, bound: Tensor) -> Tensor:
        """Turn an input, as the file binds it, into the tensor that operators read."""
        if bound.dtype is DataType.Float16:
            bound.builder.note("The model is float16. Without --fp16, it is computed in float32.")
            return arithmetic.to_float(bound)
        return bound

    def adapt_output(self, name: str, result: Tensor) -> Tensor:
        """Turn an operator's result into the output as the file binds it."""
        declared = self.declared(name)
        is_half = declared is not None and declared.encoding.dtype is DataType.Float16
        return arithmetic.cast(result, DataType.Float16) if is_half else result
