"""Graphs with loops, lists and functions, each in both of TensorFlow's forms. After changing one, see record.py."""

import itertools

import numpy as np

from tests.tensorflow.models import VARIANT, Graph, GraphCase, random, type_name

F32, I32, BOOL = np.float32, np.int32, np.bool_
RESOURCE = "DT_RESOURCE"
STEPS = 4
X = random((STEPS, 2, 3))
# How a function names the outputs of each op.
OUTPUTS = {
    **dict.fromkeys(["AddV2", "Less", "LogicalAnd", "Mul"], "z"),
    **dict.fromkeys(["Neg", "Tanh"], "y"),
    **dict.fromkeys(["TensorListFromTensor", "TensorListSetItem", "TensorListPushBack"], "output_handle"),
    "MatMul": "product",
    "TensorListGetItem": "item",
    "TensorListPopBack": "output_handle tensor",
    "TensorListStack": "tensor",
    "TopKV2": "values indices",
}


class Scope:
    """Adds nodes to the graph, to one of its loop frames, or to a function. A tensor is a name and a type."""

    def __init__(self, graph, functional, nodes=None, pivot=None, numbers=None):
        self.graph = graph
        self.functional = functional
        self.nodes = nodes
        self.pivot = pivot
        self.numbers = numbers or itertools.count()

    def op(self, op, *inputs, gives=None, **attributes):
        """`gives` is the output's type, or a list of them. By default it is the first input's, and so is T."""
        name = f"{op}_{next(self.numbers)}"
        if gives is None:
            gives = attributes["T"] = inputs[0][1]
        controls = [f"^{self.pivot}"] if self.pivot and not inputs else []
        self.graph.add(op, name, *(x for x, _ in inputs), *controls, nodes=self.nodes, **attributes)
        types = gives if isinstance(gives, list) else [gives]
        outputs = [(self.output(op, name, index), each) for index, each in enumerate(types)]
        return outputs if isinstance(gives, list) else outputs[0]

    def output(self, op, name, index):
        if self.nodes is None:
            return f"{name}:{index}".removesuffix(":0")
        names = OUTPUTS.get(op, "output").split()
        return f"{name}:{names[index]}:0" if len(names) > 1 else f"{name}:{names[0]}:{index}"

    def constant(self, value, dtype=I32):
        return self.op("Const", gives=dtype, value=np.array(value, dtype), dtype=dtype)

    def less(self, a, b):
        return self.op("Less", a, b, gives=BOOL, T=a[1])

    def function(self, build, types):
        """A function of the library, as an attribute."""
        definition = self.graph.message.library.function.add()
        definition.signature.name = f"function_{next(self.numbers)}"
        parameters = [(f"argument_{index}", each) for index, each in enumerate(types)]
        results = build(Scope(self.graph, True, definition.node_def, None, self.numbers), *parameters)
        for name, dtype in parameters:
            definition.signature.input_arg.add(name=name, type=type_name(dtype))
        for index, (name, dtype) in enumerate(results):
            definition.signature.output_arg.add(name=f"result_{index}", type=type_name(dtype))
            definition.ret.add(key=f"result_{index}", value=name)
        return {"function": definition.signature.name}

    def loop(self, condition, body, variables, fixed=()):
        """Both functions get a scope, the variables and the `fixed` tensors. `body` gives the next variables."""
        if not self.functional:
            return self.frame(condition, body, variables, fixed)
        types = [dtype for _, dtype in (*variables, *fixed)]
        cond = self.function(lambda *arguments: [condition(*arguments)], types)
        step = self.function(lambda scope, *state: [*body(scope, *state), *state[len(variables) :]], types)
        return self.op("While", *variables, *fixed, gives=types, T={"types": types}, cond=cond, body=step)[
            : len(variables)
        ]

    def frame(self, condition, body, variables, fixed):
        frame = f"frame_{next(self.numbers)}"
        fixed = [self.op("Enter", x, frame_name=frame, is_constant=True) for x in fixed]
        merges = []
        for index, x in enumerate(variables):
            back_edge = (f"{frame}/next_{index}", x[1])
            merges.append(self.op("Merge", self.op("Enter", x, frame_name=frame), back_edge, N=2))
        holds = condition(Scope(self.graph, False, None, merges[0][0], self.numbers), *merges, *fixed)
        holds = self.op("LoopCond", holds, gives=BOOL)
        switches = [self.op("Switch", x, holds, gives=[x[1]] * 2, T=x[1]) for x in merges]
        state = [self.op("Identity", inside) for _, inside in switches]
        for index, (name, dtype) in enumerate(
            body(Scope(self.graph, False, None, state[0][0], self.numbers), *state, *fixed)
        ):
            self.graph.add("NextIteration", f"{frame}/next_{index}", name, T=dtype)
        return [self.op("Exit", outside) for outside, _ in switches]

    def counted(self, count, body, variables, fixed=()):
        """A loop whose `body` also gets the number of the step first. `count` is a tensor or a number."""
        count = self.constant(count) if isinstance(count, int) else count

        def step(scope, i, *rest):
            return [scope.op("AddV2", i, scope.constant(1)), *body(scope, i, *rest[:-1])]

        return self.loop(
            lambda s, i, *rest: s.less(i, rest[-1]), step, [self.constant(0), *variables], [*fixed, count]
        )[1:]

    def list_op(self, op, *inputs, gives=VARIANT, **attributes):
        return self.op(op, *inputs, gives=gives, element_dtype=F32, **attributes)


def cell(s, row, hidden):
    mixed = s.op("MatMul", hidden, s.constant(random((3, 3)), F32))
    return s.op("Tanh", s.op("AddV2", row, mixed))


def keras_rnn(s, x):
    def step(s, i, hidden, outputs, inputs):
        hidden = cell(s, s.list_op("TensorListGetItem", inputs, i, s.constant([-1, 3]), gives=F32), hidden)
        return [hidden, s.list_op("TensorListSetItem", outputs, i, hidden)]

    shape = s.constant([-1, 3])
    inputs = s.list_op("TensorListFromTensor", x, shape, shape_type=I32)
    outputs = s.list_op("TensorListReserve", shape, s.constant(STEPS), shape_type=I32)
    hidden, outputs = s.counted(STEPS, step, [s.constant(np.zeros((2, 3)), F32), outputs], [inputs])
    return [hidden, s.list_op("TensorListStack", outputs, shape, gives=F32)]


def dynamic_rnn(s, x, length):
    """The length is an input, and ends the loop before its greatest number of steps."""

    def holds(s, i, hidden, flow, inputs, filled, outputs, length):
        return s.op("LogicalAnd", s.less(i, s.constant(STEPS)), s.less(i, length), gives=BOOL)

    def step(s, i, hidden, flow, inputs, filled, outputs, length):
        hidden = cell(s, s.op("TensorArrayReadV3", inputs, i, filled, gives=F32, dtype=F32), hidden)
        flow = s.op("TensorArrayWriteV3", outputs, i, hidden, flow, gives=F32, T=F32)
        return [s.op("AddV2", i, s.constant(1)), hidden, flow]

    every = s.constant(range(STEPS))
    (inputs, empty), (outputs, flow) = (
        s.op("TensorArrayV3", s.constant(STEPS), gives=[RESOURCE, F32], dtype=F32, element_shape=(2, 3))
        for _ in range(2)
    )
    filled = s.op("TensorArrayScatterV3", inputs, every, x, empty, gives=F32, T=F32)
    variables = [s.constant(0), s.constant(np.ones((2, 3)), F32), flow]
    count, hidden, flow = s.loop(holds, step, variables, [inputs, filled, outputs, length])
    return [count, hidden, s.op("TensorArrayGatherV3", outputs, every, flow, gives=F32, dtype=F32)]


def nested(s, x, outer=STEPS, inner=None):
    """Without a count of its own, the inner loop takes as many steps as the outer one has taken."""

    def inner_step(s, _, y, x):
        return [s.op("Tanh", s.op("AddV2", y, x))]

    def outer_step(s, i, y, x):
        return [s.op("Neg", *s.counted(inner or i, inner_step, [y], [x]))]

    return s.counted(outer, outer_step, [x], [x])


def alternating(s, x):
    """A tf.cond on the counter, with a constant on one side."""

    def scaled(s, y):
        return [s.op("Mul", y, s.constant(3, F32))]

    def largest(s, y):
        return s.op("TopKV2", y, s.constant(3), gives=[F32, I32], T=F32)[:1]

    def step(s, i, y):
        is_early = s.less(i, s.constant(2))
        if s.functional:
            branches = {"then_branch": s.function(scaled, [F32]), "else_branch": s.function(largest, [F32])}
            types = {"types": [F32]}
            return s.op("If", is_early, y, gives=[F32], Tcond=BOOL, Tin=types, Tout=types, **branches)
        sides = s.op("Switch", y, is_early, gives=[F32, F32], T=F32)
        scopes = [Scope(s.graph, False, None, s.op("Identity", side)[0], s.numbers) for side in sides]
        return [s.op("Merge", *largest(scopes[0], sides[0]), *scaled(scopes[1], sides[1]), N=2)]

    return s.counted(3, step, [x])


def growing(s, x):
    """A list that a loop pushes to, and a function that takes its last item off."""

    def step(s, _, y, items):
        return [s.op("Tanh", y), s.list_op("TensorListPushBack", items, y)]

    def pop(s, items):
        rest, last = s.list_op("TensorListPopBack", items, s.constant(-1), gives=[VARIANT, F32])
        return [last, s.list_op("TensorListStack", rest, s.constant(-1), gives=F32)]

    _, items = s.counted(3, step, [x, s.list_op("EmptyTensorList", s.constant(-1), s.constant(-1), shape_type=I32)])
    types = {"Tin": {"types": [VARIANT]}, "Tout": {"types": [F32, F32]}}
    return s.op("PartitionedCall", items, gives=[F32, F32], f=s.function(pop, [VARIANT]), **types)


def lists(s, x, index):
    shape, indices = s.constant([2, 3]), s.constant([5, 0, 1, 3])
    plain = s.list_op("TensorListScatter", x, indices, shape, shape_type=I32)
    longer = s.list_op("TensorListScatterV2", x, indices, shape, s.constant(7), shape_type=I32)
    overwritten = s.list_op("TensorListScatterIntoExistingList", plain, x, s.constant([1, 2, 4, 6]))
    shorter = s.op("TensorListResize", longer, s.constant(2), gives=VARIANT)
    no_lengths = s.constant([], np.int64)
    return [
        s.list_op("TensorListStack", longer, shape, gives=F32),
        s.list_op("TensorListGather", plain, s.constant([5, 2]), shape, gives=F32),
        s.list_op("TensorListGetItem", overwritten, index, shape, gives=F32),
        *s.list_op("TensorListConcatV2", shorter, shape, no_lengths, gives=[F32, np.int64], shape_type=I32),
        s.op("TensorListLength", overwritten, gives=I32),
    ]


def arrays(s, x):
    handle, flow = s.op("TensorArrayV3", s.constant(0), gives=[RESOURCE, F32], dtype=F32, dynamic_size=True)
    flow = s.op("TensorArrayScatterV3", handle, s.constant([3, 0, 1, 2]), x, flow, gives=F32, T=F32)
    joined = s.op("TensorArrayConcatV3", handle, flow, gives=[F32, np.int64], dtype=F32)
    return [*joined, s.op("TensorArraySizeV3", handle, flow, gives=I32)]


def graph_case(build, functional, *others):
    """The graph that `build` makes of x and the other inputs, with its results as the outputs of y."""
    graph = Graph()
    feeds = {f"x{position}": value for position, value in enumerate((X, *others))}
    inputs = [(graph.placeholder(name, value.shape, value.dtype), value.dtype) for name, value in feeds.items()]
    names, types = zip(*build(Scope(graph, functional), *inputs), strict=True)
    graph.add("IdentityN", "y", *names, T={"types": types})
    return GraphCase(f"{build.__name__}_{'While' if functional else 'frames'}", graph, feeds)


LOOP_CASES = [
    *(graph_case(build, functional) for build in (keras_rnn, nested, alternating, growing) for functional in (0, 1)),
    *(graph_case(dynamic_rnn, False, np.int32(length)) for length in (0, 2, 9)),
    graph_case(lists, False, np.int32(4)),
    graph_case(arrays, False),
]
