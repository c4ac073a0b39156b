"""Lets the walk go on behind a blocker, so that it finds the next ones and the subgraphs that do convert.

An input stands in for each tensor that the blocker would have made. It is exact if the model states the tensor's shape,
and otherwise a guess. A failure that may come of a guess is not a blocker.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

from armconv.base.errors import MALFORMED, ConversionError
from armconv.ir.graph import DataType, Shape, TensorInfo
from armconv.ir.lowering import Builder, Tensor
from armconv.ir.lowering.padded.tensor import is_constant
from armconv.parsers.source import Node, SourceModel

# Tries to lower a node with some of its inputs replaced. Returns why that failed, or None.
Attempt = Callable[[Node, Mapping[str, Tensor]], str | None]

# What is tried for a size that is unknown. Strided networks can halve it several times.
GUESSED_SIZE = 64
# After this many nodes that no guess suits, the walk stops guessing.
_MAX_FAILED_GUESSES = 256
# In any format's spelling. Their results are constants, whatever they read.
_READ_ONLY_SHAPES = ("shape", "shapen", "size", "rank")


class StandIns:
    """The tensors that the walk could not build, and the stand-ins that it adds to `tensors` for them."""

    def __init__(self, model: SourceModel, builder: Builder, tensors: dict[str, Tensor]) -> None:
        self._model = model
        self._builder = builder
        self._tensors = tensors
        self._lost: set[str] = set()
        # The lost tensors that depend on the inputs, each with the last tensor before it that is known, if any is.
        self._computed: dict[str, TensorInfo | None] = {}
        self._failed_guesses = 0
        self.guessed: set[str] = set()
        self.restarts: set[str] = set()
        self.dims: Mapping[str, int] = {}
        # The shapes that the model declares inside the graph are out of date once an input has another shape.
        self.declared_shapes_hold = True

    def lose_input(self, name: str) -> None:
        """Record that an input of the model could not be made."""
        self._lost.add(name)
        self._computed[name] = None

    def lose_outputs(self, node: Node) -> None:
        """Record that a node was not lowered."""
        outputs = [name for name in node.outputs if name and name not in self._tensors]
        self._lost.update(outputs)
        known = [self._info_near(name) for name in node.inputs if self._is_computed(name)]
        if known and node.operator.lower() not in _READ_ONLY_SHAPES:
            self._computed |= dict.fromkeys(outputs, next(filter(None, known), None))

    def is_certain(self, node: Node) -> bool:
        """Whether the node's inputs are known, once those that the model declares in full have their stand-ins."""
        for name in [name for name in node.inputs if name in self._lost]:
            declared, is_exact = self._declared(name)
            if declared and is_exact and name in self._computed and (stand_in := self._stand_in(name, declared)):
                self._restart(name, stand_in)
        return self._lost.isdisjoint(node.inputs) and self.guessed.isdisjoint(node.inputs)

    def lower_by_guessing(self, node: Node, attempt: Attempt) -> tuple[bool, str | None]:
        """Whether some guess at its inputs lowers the node, and if not, the reason if that is the same for all."""
        uncertain = [name for name in dict.fromkeys(node.inputs) if name in self._lost or name in self.guessed]
        lost = [name for name in uncertain if name in self._lost]
        if self._failed_guesses >= _MAX_FAILED_GUESSES or not all(name in self._computed for name in lost):
            return False, None
        reasons = set()
        for infos in self._guesses(node, uncertain):
            stand_ins = {name: x for name, info in infos.items() if (x := self._stand_in(name, info))}
            if not stand_ins.keys() >= {*infos, *lost}:
                continue
            reason = attempt(node, stand_ins)
            if reason is None:
                for name, stand_in in stand_ins.items():
                    self._restart(name, stand_in)
                self.guessed.update(stand_ins, filter(None, node.outputs))
                return True, None
            if not any(info.dtype is DataType.Signed32 for info in infos.values()):
                reasons.add(reason)
        self._failed_guesses += 1
        # Only the first uncertain input was varied.
        is_telling = len(uncertain) == 1 and self._is_computed(uncertain[0]) and len(reasons) == 1
        return False, reasons.pop() if is_telling else None

    def _guesses(self, node: Node, uncertain: list[str]) -> Iterator[dict[str, TensorInfo]]:
        """The stand-ins to try, the likeliest first."""
        likeliest = {name: info for name in uncertain if name in self._lost and (info := self._likeliest(name))}
        yield likeliest
        first = uncertain[0]
        if not self._is_computed(first):
            return
        declared, _ = self._declared(first)
        like = declared or self._info_near(first) or TensorInfo((1,))
        # A guess must not contradict the model.
        if not (declared and self.declared_shapes_hold):
            for shape in self._shapes_that_suit_weights(node):
                yield likeliest | {first: like.with_shape(shape)}
        yield from ({**likeliest, first: like.with_shape((1,) + (3,) * axes)} for axes in (3, 2, 1))
        yield likeliest | {first: like.with_shape([size + 1 for size in like.shape])}
        yield likeliest | {first: TensorInfo(like.shape, DataType.Signed32)}

    def _shapes_that_suit_weights(self, node: Node) -> list[Shape]:
        """Shapes with the channels that a convolution or a matrix product may want, channels first and last."""
        operands = filter(None, (self._tensors.get(name) or self._stored(name) for name in node.inputs))
        weights = next((x.shape for x in operands if is_constant(x) and x.rank > 1), None)
        if weights is None:
            return []
        space = (GUESSED_SIZE,) * (len(weights) - 2)
        return [shape for size in dict.fromkeys(weights) for shape in ((1, size, *space), (1, *space, size))]

    def _stored(self, name: str) -> Tensor | None:
        with contextlib.suppress(ConversionError, *MALFORMED):
            return self._model.constant(name, self._builder)
        return None

    def _likeliest(self, name: str) -> TensorInfo | None:
        declared, _ = self._declared(name)
        before = self._computed[name]
        return declared if declared and (self.declared_shapes_hold or before is None) else before

    def _declared(self, name: str) -> tuple[TensorInfo | None, bool]:
        """The tensor as the model declares it, with guesses for its unknown sizes, and whether it needed none."""
        try:
            declared = self._model.declared(name)
            shape, _ = self._model.declared_result(name)
        except (ConversionError, *MALFORMED):
            return None, False
        if declared is None or shape is None:
            return None, False
        sizes = [self.dims.get(size) if isinstance(size, str) else size for size in shape]
        guesses = [1 if axis == 0 and len(sizes) > 1 else GUESSED_SIZE for axis in range(len(sizes))]
        filled = [max(size or guess, 1) for size, guess in zip(sizes, guesses, strict=True)]
        return declared.encoding.with_shape(filled), filled == sizes and self.declared_shapes_hold

    def _is_computed(self, name: str) -> bool:
        return not is_constant(self._tensors[name]) if name in self._tensors else name in self._computed

    def _info_near(self, name: str) -> TensorInfo | None:
        """The tensor's own info or, if it is lost, that of the last one before it."""
        if name not in self._tensors:
            return self._computed.get(name)
        tensor = self._tensors[name]
        return tensor.info if type(tensor) is Tensor else None

    def _stand_in(self, name: str, info: TensorInfo) -> Tensor | None:
        """An input of this type. None if that cannot be, as for a tensor of strings."""
        with contextlib.suppress(ConversionError, *MALFORMED):
            self._model.declared(name)
            info.check()
            return self._model.adapt_input(name, self._builder.input(name, info, 0))
        return None

    def _restart(self, name: str, stand_in: Tensor) -> None:
        self._tensors[name] = stand_in
        self._lost.discard(name)
        self.restarts.add(name)
