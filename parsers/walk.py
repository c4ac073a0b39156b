"""Builds a network from a source model, or lists everything that stands in the way."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from armconv.base.errors import MALFORMED, Blocker, ConversionError, require
from armconv.base.wording import counted
from armconv.ir import layers
from armconv.ir.graph import DataType, Holding, Network, SourceOperator, TensorInfo
from armconv.ir.layers.ordering import Listing
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.padded import Padded
from armconv.ir.lowering.padded.lengths import LengthKey, Lengths
from armconv.ir.lowering.padded.tracking import has_sizes_from_data
from armconv.ir.lowering.suppression import stop_early
from armconv.ir.lowering.tensor import narrow
from armconv.parsers.cutting import check_name, needed_nodes, producers_of
from armconv.parsers.padded_lengths import SHAPE_SUFFIX, fix_lengths, unbounded_lengths
from armconv.parsers.padded_outputs import COUNT_OUTPUT, fix_sizes, size_problems
from armconv.parsers.shapes import UnknownSizeError, batch_names, describe_shape, fits_declared, given_shapes, pin_shape
from armconv.parsers.source import Dimension, Node, ParseOptions, SourceModel
from armconv.parsers.stand_ins import StandIns
from armconv.parsers.survey import Blocked, Survey, TensorFacts


# A model may hold infinities and NaNs, and computing with them is no cause for a warning.
@np.errstate(all="ignore")
def build_network(model: SourceModel, options: ParseOptions) -> Network:
    """Lower the subgraph of the model that the options choose. Raises Blocked with every blocker."""
    try:
        return _lowered(model, options).build()
    except MALFORMED as error:
        raise ConversionError(f"{model.files[0]} is damaged ({error})") from error


@np.errstate(all="ignore")
def survey_network(model: SourceModel, options: ParseOptions) -> Survey:
    """Lower a model that `build_network` takes, only to describe its nodes and tensors."""
    return _lowered(model, options).survey()


def _lowered(model: SourceModel, options: ParseOptions) -> _Walk:
    """A walk that has lowered the nodes. It starts again if later nodes have shown how long a length can be."""
    walk = _Walk(model, options, {})
    walk.lower_nodes()
    if walk.lengths.implied:
        walk = _Walk(model, options, walk.lengths.implied)
        walk.lower_nodes()
    return walk


class _Walk:
    """One pass over a model's nodes, in an order in which they can run."""

    def __init__(self, model: SourceModel, options: ParseOptions, known_bounds: Mapping[LengthKey, int]) -> None:
        self._model = model
        self._options = options
        self._builder = Builder(defers_folds=True)
        self.lengths = Lengths.of(self._builder)
        self.lengths.limit = options.max_length
        self.lengths.known_bounds = known_bounds
        self._producers = producers_of(model.nodes)
        self._tensors: dict[str, Tensor] = {}
        self._blockers: list[Blocker] = []
        self._failed: set[Node] = set()
        self._lacks_sizes = False
        self._stand_ins = StandIns(model, self._builder, self._tensors)
        for name in (*options.input_names, *options.output_names):
            check_name(model.resolve(name), self._producers.keys() | model.inputs, "tensor")
        chosen = {name: model.resolve_output(name) for name in options.output_names}
        self._outputs = chosen or {name: model.resolve(name) for name in model.outputs}
        require(self._outputs, "the model has no outputs")
        cuts = {model.resolve(name): name for name in options.input_names}
        self._nodes = needed_nodes(self._producers, list(self._outputs.values()), cuts.keys() | model.inputs)
        read = {*self._outputs.values(), *(name for node in self._nodes for name in node.inputs)}
        # From each possible input's tensor to the name that the user or the model gave it.
        offered = cuts | {name: name for name in model.inputs if name not in cuts}
        self._inputs = {tensor: name for tensor, name in offered.items() if tensor in read}
        # A cut is meant to drop the model's own inputs, so those get no note.
        self._unread = [name for tensor, name in (cuts or offered).items() if tensor not in read]
        given = given_shapes(options, list(self._inputs), model)
        self._shapes = {model.resolve(name): shape for name, shape in given.items()}
        for name in self._shapes:
            check_name(name, offered, "input")

    def build(self) -> Network:
        """Add the outputs to the lowered nodes, or raise Blocked."""
        network = self._builder.network
        if self._blockers:
            raise self._refusal()
        self._add_outputs()
        network.remove_unread()
        self._builder.finish_folds()
        stop_early(network)
        self._number_inputs()
        return network

    def lower_nodes(self) -> None:
        """Add the inputs and every node that can be lowered, and collect the blockers."""
        self._add_inputs()
        for node in self._nodes:
            self._visit(node)

    def survey(self) -> Survey:
        """What the walk has learned so far."""
        work: Counter[SourceOperator | None] = Counter()
        for layer in self._builder.network:
            if layer.inputs and layer.outputs:
                work[layer.source] += layer.kind.multiply_accumulates(layer.input_infos, layer.outputs[0].info)
        guessed = self._stand_ins.guessed
        return Survey(
            nodes=self._nodes,
            inputs=list(self._inputs),
            outputs=list(self._outputs.values()),
            tensors={name: TensorFacts.of(name, tensor, name in guessed) for name, tensor in self._tensors.items()},
            work={node: work[SourceOperator(node.operator, node.name)] for node in self._nodes},
            failed=self._failed,
            restarts=self._stand_ins.restarts,
            lacks_sizes=self._lacks_sizes,
            has_selections=any(isinstance(layer.kind, Listing) for layer in self._builder.network),
            has_lengths=has_sizes_from_data(self._builder),
        )

    def _refusal(self) -> Blocked:
        listed = {(blocker.operator, blocker.node) for blocker in self._blockers}
        unchecked = [node for node in self._failed if (node.operator, node.name) not in listed]
        are_nodes = listed <= {(node.operator, node.name) for node in self._failed}
        subject = counted(len(self._failed) - len(unchecked), "operator") if are_nodes else "the model"
        caveat = f"{counted(len(unchecked), 'later operator')} could be checked only in part, for lack of shapes."
        return Blocked(f"{subject} cannot be converted:", self._blockers, self.survey(), caveat if unchecked else "")

    def _named_dimensions(self) -> dict[str, int]:
        """The sizes of named dimensions, from --dim and from the --input-shape of an input that has them."""
        dims: dict[str, int] = {}
        known: set[str] = set()
        for name, shape in self._declared_input_shapes.items():
            known |= {size for size in shape or () if isinstance(size, str)}
            pairs = zip(shape or (), self._shapes.get(name, ()), strict=False)
            dims |= {size: given for size, given in pairs if isinstance(size, str)}
        if not self._options.input_names:
            for name in self._options.dims:
                check_name(name, known, "dynamic dimension")
        return dims | dict(self._options.dims)

    @functools.cached_property
    def _declared_input_shapes(self) -> dict[str, Sequence[Dimension] | None]:
        """The shapes that the model declares for its own inputs.

        One of a type that cannot be bound is left out, and refused if it is read.
        """
        shapes = {}
        for name in self._model.inputs:
            with contextlib.suppress(ConversionError):
                declared = self._model.declared(name)
                shapes[name] = declared.shape if declared else None
        return shapes

    def _add_inputs(self) -> None:
        dims = self._named_dimensions()
        self._stand_ins.dims = dims
        for position, (tensor, name) in enumerate(list(self._inputs.items())):
            self._builder.source = SourceOperator("Input", name)
            try:
                info = self._input_info(tensor, dims)
                if not info.size and len(self._inputs) > 1:
                    self._builder.note(f"The input {name!r} is {list(info.shape)}, and so empty: the file lacks it.")
                    empty = self._builder.constant(np.empty(info.shape), info)
                    self._tensors[tensor] = self._model.adapt_input(tensor, empty)
                    del self._inputs[tensor]
                    continue
                bound = self._builder.input(self._model.binding_name(name, True), info, position)
            except ConversionError as error:
                self._blockers.append(Blocker("Input", name, str(error)))
                self._lacks_sizes |= isinstance(error, UnknownSizeError)
                self._stand_ins.lose_input(tensor)
            else:
                bound.layer.integer_type = self._integer_type(tensor) if info.is_plain_integer else None
                self._tensors[tensor] = self._model.adapt_input(tensor, bound)
                declared_shape, _ = self._model.declared_result(tensor)
                if tensor in self._shapes and (declared_shape is None or not fits_declared(info.shape, declared_shape)):
                    self._stand_ins.declared_shapes_hold = False

    def _integer_type(self, name: str) -> str:
        """The source's type for an integer input. One that it does not state may be the widest."""
        declared = self._model.declared(name)
        return (declared.replaced_type or "int32") if declared else "int64"

    def _input_info(self, name: str, dims: dict[str, int]) -> TensorInfo:
        declared = self._model.declared(name)
        given = self._shapes.get(name)
        inferred = None if name in self._model.inputs else self._infer_by_lowering(name)
        if inferred is not None:
            return inferred.with_shape(given or inferred.shape)
        shape = pin_shape(
            name, declared.shape if declared else None, given, dims, self._builder.network, self._batch_names
        )
        if declared is None:
            return TensorInfo(shape)
        self._note_replaced_type(name, declared.replaced_type, declared.encoding.dtype)
        declared.encoding.with_shape(shape).check()
        return declared.encoding.with_shape(shape)

    @functools.cached_property
    def _batch_names(self) -> set[str]:
        read = [name for name in self._declared_input_shapes if name in self._inputs]
        return batch_names(self._model.declared_result(name)[0] for name in read)

    def _infer_by_lowering(self, name: str) -> TensorInfo | None:
        """The type of a tensor inside the graph, if what comes before it can be converted."""
        shapes = {key: shape for key, shape in self._shapes.items() if key in self._model.inputs}
        options = dataclasses.replace(
            self._options, input_shapes=shapes, input_names=(), output_names=[name], max_detections=None
        )
        try:
            outputs = build_network(self._model, options).outputs
            return None if any(layer.name == name + SHAPE_SUFFIX for layer in outputs) else outputs[0].bound_info
        except ConversionError:
            return None

    def _note_replaced_type(self, name: str, source_type: str, dtype: DataType) -> None:
        if source_type:
            self._builder.note(f"{name!r} is {source_type} in the source and {dtype.numpy} here.")

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            constant = self._model.constant(name, self._builder)
            if constant is None:
                producer = self._producers.get(name)
                reason = (
                    f"is an output of {producer.operator} that Arm NN cannot give" if producer else "is not defined"
                )
                raise ConversionError(f"the tensor {name!r} {reason}")
            self._keep(name, constant)
        return self._tensors[name]

    def _keep(self, name: str, tensor: Tensor) -> None:
        """Remember a tensor of the source, and record that its layer holds it, unless that already holds another."""
        self._tensors[name] = tensor
        if isinstance(tensor, Padded):
            # The layer holds more than the source's tensor. Verification knows that of a length, and needs the names
            # there, as most of a model may follow it.
            if not (self._options.max_length and tensor.has_computed_padding):
                return
            tensor = tensor.data
        layer = tensor.layer
        if len(layer.outputs) == 1 and layer.holds.is_intermediate and not isinstance(layer.kind, layers.Input):
            layer.holds = Holding(name)

    def _visit(self, node: Node) -> None:
        self._builder.source = SourceOperator(node.operator, node.name)
        self._builder.created = []
        reason = _reason_from(lambda: self._model.unsupported_reason(node))
        is_lowered = False
        if reason is None and self._stand_ins.is_certain(node):
            reason = self._attempt(node, {})
            is_lowered = reason is None
        elif reason is None:
            is_lowered, reason = self._stand_ins.lower_by_guessing(node, self._attempt)
        if not is_lowered:
            self._blockers += [Blocker(node.operator, node.name, each) for each in self._all_reasons(node, reason)]
            self._failed.add(node)
            self._stand_ins.lose_outputs(node)

    def _all_reasons(self, node: Node, first: str | None) -> list[str]:
        """Why a node was not lowered. Lowering a loop or a function stops at the first operator that fails in it."""
        reasons = dict.fromkeys([first] if first else [])
        # A body that cannot even be read is reported when it is lowered.
        with contextlib.suppress(ConversionError, *MALFORMED):
            inner = () if self._model.custom_operator(node) else self._model.inner_reasons(node, self._builder)
            reasons |= dict.fromkeys(reason for reason in inner if not (first and first.endswith(reason)))
        return list(reasons)

    def _attempt(self, node: Node, replaced: Mapping[str, Tensor]) -> str | None:
        """Lower the node, with these tensors in place of its own inputs. Returns why that failed, or None."""
        return _reason_from(lambda: self._lower(node, replaced))

    def _lower(self, node: Node, replaced: Mapping[str, Tensor]) -> None:
        inputs = [(replaced.get(name) or self._tensor(name)) if name else None for name in node.inputs]
        pairs = zip(node.outputs, self._model.lower(node, inputs, self._builder), strict=False)
        results = {name: result for name, result in pairs if name and result is not None}
        custom = self._model.custom_operator(node)
        if custom is not None:
            for name, result in results.items():
                self._check_custom_result(name, result, custom.location)
        for name, result in results.items():
            if name not in self._inputs:
                self._keep(name, result)

    def _check_custom_result(self, name: str, result: Tensor, location: str) -> None:
        """Refuse what a user's function returned if it contradicts the model."""
        shape, dtype = self._model.declared_result(name)
        gave = f"the plugin function at {location} gave {name!r}"
        if self._stand_ins.declared_shapes_hold and not fits_declared(result.shape, shape):
            declared = describe_shape(shape)
            raise ConversionError(f"{gave} the shape {list(result.shape)}, but the model declares {declared}")
        if dtype is not None and _type_family(result.dtype) != _type_family(dtype):
            found = _type_family(result.dtype)
            raise ConversionError(f"{gave} {found} values, but the model declares {_type_family(dtype)} values")

    def _add_outputs(self) -> None:
        self._builder.source = SourceOperator("Output", next(iter(self._outputs)))
        built = {name: self._tensor(tensor) for name, tensor in self._outputs.items()}
        results, added = self._with_fixed_sizes(built)
        kept = [name for name in self._outputs if results[name].size or type(results[name]) is not Tensor]
        for name in self._outputs:
            if kept and name not in kept:
                self._builder.note(f"The output {name!r} is empty, so the file lacks it.")
        for position, name in enumerate(kept or self._outputs):
            try:
                self._add_output(name, results[name], position)
            except ConversionError as error:
                self._blockers.append(Blocker("Output", name, str(error)))
        if self._blockers:
            raise self._refusal()
        for name, tensor in added.items():
            self._builder.network.add_output(name, narrow(tensor).slot)

    def _with_fixed_sizes(self, outputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The outputs as ordinary tensors, and those that --max-detections and --max-length add."""
        options = self._options
        message = "Arm NN's shapes are fixed, and this model's are not:"
        if unbounded := unbounded_lengths(self._builder):
            raise Blocked(message, unbounded, self.survey(), needs_rows=True)
        added = {}
        if options.max_detections or not options.max_length:
            blockers, problem = size_problems(outputs)
            if problem or (blockers and options.max_detections is None):
                raise Blocked(message, blockers, self.survey(), problem, needs_rows=not problem)
            outputs, count = fix_sizes(outputs, options.max_detections)
            added = {COUNT_OUTPUT: count} if count else {}
        if options.max_length:
            outputs, lengths = fix_lengths(self._builder, outputs)
            added |= lengths
        return outputs, added

    def _add_output(self, name: str, built: Tensor, position: int) -> None:
        tensor = self._outputs[name]
        self._builder.source = SourceOperator("Output", name)
        result = narrow(self._model.adapt_output(tensor, built))
        require(result.size, f"the output {name!r} has the shape {list(result.shape)}, and Arm NN has no empty tensors")
        if declared := self._model.declared(tensor):
            self._note_replaced_type(name, declared.replaced_type, result.dtype)
        binding_id = self._binding_id(tensor, position, False)
        self._builder.network.add_output(self._model.binding_name(name, False), result.slot, binding_id)

    def _number_inputs(self) -> None:
        """Give the inputs their binding ids, and drop those that nothing reads."""
        network = self._builder.network
        position = 0
        for (tensor, name), layer in zip(self._inputs.items(), network.inputs, strict=True):
            if layer.consumers:
                layer.kind = layers.Input(self._binding_id(tensor, position, True))
                position += 1
            else:
                self._unread.append(name)
                network.remove(layer)
        for name in self._unread:
            network.note_unread_input(name)

    def _binding_id(self, tensor: str, position: int, is_input: bool) -> int:
        return self._model.legacy_binding_id(tensor, position, is_input) if self._options.legacy_bindings else position


def _reason_from(attempt: Callable[[], str | None]) -> str | None:
    """The reason for refusing a node that `attempt` returns or raises, if any."""
    try:
        return attempt()
    except ConversionError as error:
        return str(error)
    except MALFORMED as error:
        return f"its inputs or attributes are malformed ({type(error).__name__}: {error})"


def _type_family(dtype: DataType) -> str:
    """The type's name, without the width of floats and of plain integers, which lowering does not keep."""
    if dtype.is_float:
        return "float"
    return "integer" if dtype.is_integer else dtype.numpy.name
