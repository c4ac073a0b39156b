"""What every parser shows of a model, so that cutting, pinning shapes and listing blockers are written once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from armconv.graph import DataType, TensorInfo
from armconv.lowering import Builder, Tensor, arithmetic

# A size, the name of a dynamic dimension, or None for an unnamed one.
Dimension = int | str | None


@dataclass(frozen=True)
class ParseOptions:
    # The key "" stands for the only input.
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    signature: str | None = None
    expose_state: bool = False
    # Bind as ArmnnConverter did, instead of counting from 0.
    legacy_bindings: bool = False


@dataclass(frozen=True)
class Declared:
    """What a model says of a tensor. `shape` is None if even the rank is unknown; that of `encoding` is ignored."""

    shape: Sequence[Dimension] | None
    encoding: TensorInfo = field(default_factory=lambda: TensorInfo(()))
    # The source's own type, if Arm NN lacks it and `encoding` stands in.
    replaced_type: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    """One source operator. Each tensor name is written once in a model; "" is an optional tensor left out."""

    operator: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    # The format's own record of the operator.
    record: Any = None


class SourceModel(ABC):
    # Every file that was read.
    files: Sequence[Path]
    nodes: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]

    @abstractmethod
    def declared(self, name: str) -> Declared | None:
        """Raises ConversionError for a type that Arm NN cannot bind."""

    @abstractmethod
    def constant(self, name: str, builder: Builder) -> Tensor | None:
        """The stored tensor of this name, if there is one."""

    @abstractmethod
    def obstacle(self, node: Node) -> str | None:
        """Why this operator can never be converted, if that shows without its inputs."""

    @abstractmethod
    def lower(self, node: Node, inputs: Sequence[Tensor | None], builder: Builder) -> Sequence[Tensor | None]:
        """The operator's outputs; those that it does not give are None or left off. Refuses with ConversionError."""

    def resolve(self, name: str) -> str:
        """The tensor that a user means by this name, where a format has several spellings."""
        return name

    def resolve_output(self, name: str) -> str:
        """The same for an output, which differs where a tensor is overwritten in place."""
        return self.resolve(name)

    def binding_name(self, name: str, is_input: bool) -> str:
        """What an application calls the tensor, given as the user or the model named it."""
        return name

    def legacy_binding_id(self, name: str, position: int, is_input: bool) -> int:
        return position

    def enter(self, name: str, bound: Tensor) -> Tensor:
        """From an input as it is bound to what operators read."""
        if bound.dtype is DataType.Float16:
            bound.builder.note("The model is float16. Without --fp16, it is computed in float32.")
            return arithmetic.to_float(bound)
        return bound

    def leave(self, name: str, result: Tensor) -> Tensor:
        """From what an operator gives to the output as it is bound."""
        declared = self.declared(name)
        half = declared is not None and declared.encoding.dtype is DataType.Float16
        return arithmetic.cast(result, DataType.Float16) if half else result
