"""Builds TFLite models for tests, and compares their conversions with LiteRT.

model = Model()
(y,) = model.add("ADD", Value(x, fed=True), np.float32([1, 2]), fusedActivationFunction=RELU)
model.expose(y)
path = model.save(folder / "add.tflite")
expected = run_litert(path, model.feeds)
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pytest

import armconv
from tests.support.comparing import assert_all_close

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)

_OPTION_TABLES = {name[: -len("OptionsT")].lower(): name[:-1] for name in dir(schema) if name.endswith("OptionsT")}
_IRREGULAR_OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", *(f"REDUCE_{name}" for name in ("PROD", "MAX", "MIN", "ANY", "ALL"))], "Reducer"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


def filled(table, **fields):
    """A table of the schema with these fields set. In older releases of LiteRT, constructors take no arguments."""
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return table


@dataclass
class Value:
    """A tensor with its values: a constant, a model input if `fed`, or a variable, which keeps only the shape."""

    array: np.ndarray
    scale: object = None
    zero: object = 0
    axis: int = 0
    fed: bool = False
    variable: bool = False
    name: str | None = None
    # Fields of the schema's Tensor to set last.
    fields: dict = field(default_factory=dict)


@dataclass
class Result:
    """A tensor that an operator writes. LiteRT works out most shapes for itself."""

    dtype: object = np.float32
    scale: float | None = None
    zero: int = 0
    shape: tuple = ()
    name: str | None = None


class Graph:
    def __init__(self, model):
        self.model = model
        self.table = filled(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(model.table.subgraphs)
        self.feeds = {}
        model.table.subgraphs.append(self.table)

    def tensor(self, spec):
        """The index of a Value, a Result or a constant array. An index stays one, and None is an absent input."""
        if spec is None or type(spec) is int:
            return -1 if spec is None else spec
        spec = spec if isinstance(spec, Value | Result) else Value(np.asarray(spec))
        index = len(self.table.tensors)
        tensor = filled(schema.TensorT(), name=f"t{self.index}_{index}" if spec.name is None else spec.name)
        dtype, shape = (spec.dtype, spec.shape) if isinstance(spec, Result) else (spec.array.dtype, spec.array.shape)
        tensor.type = getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())
        tensor.shape = list(shape)
        if spec.scale is not None:
            scales = np.atleast_1d(np.float32(spec.scale))
            zeros = np.broadcast_to(spec.zero, scales.shape).astype(np.int64)
            tensor.quantization = filled(
                schema.QuantizationParametersT(),
                scale=scales,
                zeroPoint=zeros,
                quantizedDimension=getattr(spec, "axis", 0),
            )
        self.table.tensors.append(tensor)
        if isinstance(spec, Value):
            self._fill(tensor, index, spec)
        return index

    def _fill(self, tensor, index, value):
        if value.fed:
            self.table.inputs.append(index)
            self.feeds[tensor.name] = value.array
        elif value.variable:
            tensor.isVariable = True
        else:
            tensor.buffer = len(self.model.table.buffers)
            self.model.table.buffers.append(
                filled(schema.BufferT(), data=np.frombuffer(value.array.tobytes(), np.uint8))
            )
        vars(tensor).update(value.fields)

    def add(self, operator, /, *inputs, out=None, custom=None, intermediates=(), **options):
        """Add an operator and return its outputs' indexes. `out` is a Result or a list; `custom` the option bytes."""
        results = Result() if out is None else out
        table = filled(schema.OperatorT(), opcodeIndex=self.model.code(operator), inputs=list(map(self.tensor, inputs)))
        table.outputs = list(map(self.tensor, results if isinstance(results, list) else [results]))
        table.intermediates = list(map(self.tensor, intermediates))
        table.customOptions = custom and list(custom)
        if name := _OPTION_TABLES.get(_IRREGULAR_OPTIONS.get(operator, operator).replace("_", "").lower()):
            union = "uiltinOptions" if hasattr(schema.BuiltinOptions, name) else "uiltinOptions2"
            setattr(table, f"b{union}Type", getattr(getattr(schema, f"B{union}"), name))
            setattr(table, f"b{union}", filled(getattr(schema, f"{name}T")(), **options))
        else:
            assert not options
        self.table.operators.append(table)
        return table.outputs

    def expose(self, *tensors):
        self.table.outputs += tensors


class Model(Graph):
    """A file, which is also its first subgraph."""

    def __init__(self):
        self.file = _File()
        super().__init__(self.file)

    def subgraph(self):
        return Graph(self.file)

    def sign(self, key, graph, inputs, outputs):
        """Add a signature. `inputs` and `outputs` map its own names to tensor indexes."""
        input_maps, output_maps = [
            [filled(schema.TensorMapT(), name=name, tensorIndex=index) for name, index in side.items()]
            for side in (inputs, outputs)
        ]
        self.file.table.signatureDefs.append(
            filled(
                schema.SignatureDefT(),
                inputs=input_maps,
                outputs=output_maps,
                signatureKey=key,
                subgraphIndex=graph.index,
            )
        )

    def operators(self):
        """The names of the operators in every subgraph."""
        builtins = {number: name for name, number in vars(schema.BuiltinOperator).items()}
        return {code.customCode or builtins[code.builtinCode] for code in self.file.table.operatorCodes}

    def pack(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.file.table.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.pack())
        return path


class _File:
    def __init__(self):
        self.table = filled(
            schema.ModelT(), version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[]
        )

    def code(self, operator):
        """A name that is no builtin is a custom operator."""
        number = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        custom = operator if number == schema.BuiltinOperator.CUSTOM else None
        version = 2 if operator == "BROADCAST_TO" else 1
        code = filled(
            schema.OperatorCodeT(),
            deprecatedBuiltinCode=min(number, 127),
            customCode=custom,
            version=version,
            builtinCode=number,
        )
        self.table.operatorCodes.append(code)
        return len(self.table.operatorCodes) - 1


def open_litert(path):
    """With LiteRT's own kernels, but for the one operator that only its XNNPACK delegate has."""
    types = litert.OpResolverType
    delegated = b"Convolution2DTransposeBias" in path.read_bytes()
    resolver = types.BUILTIN if delegated else types.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, feeds):
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], feeds[detail["name"]])
    interpreter.invoke()
    return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()}


def run_litert(path, feeds):
    return invoke(open_litert(path), feeds)


def convert(model, folder, **options):
    return armconv.convert(model.save(folder / "model.tflite"), **options)


def assert_like_litert(model, folder, engine, tolerance=1e-5, steps=0):
    report = convert(model, folder)
    expected = run_litert(folder / "model.tflite", model.feeds)
    assert_all_close(engine.run(report.output, model.feeds), expected, tolerance, steps)
    return report


def refusal(model, folder, **options):
    """The message, after checking that no file was written."""
    with pytest.raises(armconv.ConversionError) as caught:
        convert(model, folder, **options)
    assert not list(folder.glob("*.armnn"))
    return str(caught.value)


def kinds_in(report):
    return [layer.kind.name for layer in armconv.load(report.output)]
