"""Cases of the LSTM layers."""

from armconv import DataType, Quantization, TensorInfo, layers
from armconv.base.errors import ValidationError
from tests.layers.drawing import Row

FEATURES, UNITS = 3, 5
FLAGS = ("cifg", "peephole", "projection", "layer_norm")
VARIANTS = ("plain", *FLAGS, "all")


def flags(case, variant):
    clips = {"cell_clip": case.choice([0, 0.75]), "projection_clip": case.choice([0, 0.25])}
    return {flag: variant in (flag, "all") for flag in FLAGS} | clips


def shapes(names, batch, width):
    by_name = {"input": [batch, FEATURES], "hidden_state": [batch, width], "cell_state": [batch, UNITS]}
    by_name |= {"projection": [width, UNITS], "projection_bias": [width]}
    by_prefix = {"input_to": [UNITS, FEATURES], "recurrent_to": [UNITS, width]}
    return {name: by_name.get(name) or by_prefix.get(name.rpartition("_")[0], [UNITS]) for name in names}


def add(case, made, infos):
    tensors = [case.input(info, -0.9, 0.9, constant=slot >= 3) for slot, info in enumerate(infos)]
    case.add(made, *tensors, requantize=False)


def lstm(case, kind, variant, activation=layers.LstmActivation.TanH, weights=None, **fields):
    if weights is not None and case.dtype is not DataType.Float32:
        raise ValidationError("only a float layer is hybrid")
    made = kind(**flags(case, variant), activation=activation, **fields)
    batch, steps = case.integers(2, 1, 3)
    sizes = shapes(made.input_names, batch, 4 if made.projection else UNITS)
    if kind is layers.UnidirectionalSequenceLstm:
        sizes["input"] = [steps, batch, FEATURES] if made.time_major else [batch, steps, FEATURES]
    infos = [case.info(shape, weights if "_to_" in name else None) for name, shape in sizes.items()]
    if case.flag(0.7):
        infos[1:3] = [infos[0].with_shape(state.shape) for state in infos[1:3]]
    add(case, made, infos)


def encoded(sizes, encodings):
    """Each tensor takes the first encoding whose key is part of its name."""
    for name, shape in sizes.items():
        dtype, *quantization = next(encoding for key, encoding in encodings.items() if key in name)
        yield TensorInfo(shape, dtype, Quantization(*quantization))


def q_lstm(case, kind, variant):
    made = kind(**flags(case, variant), gate_scales=(2**-12, 3e-4, 2e-4, 4e-4), hidden_scale=2**-7, hidden_offset=3)
    encodings = {
        "projection_bias": (DataType.Signed32, 2**-14),
        "bias": (DataType.Signed32, 2**-25 if made.layer_norm else 2**-14),
        "layer_norm": (DataType.QSymmS16, 2**-15),
        "cell_to": (DataType.QSymmS16, 2**-15),
        "_to_": (DataType.QSymmS8, 2**-7),
        "projection": (DataType.QSymmS8, 2**-7),
        "cell_state": (DataType.QSymmS16, 2**-11),
        "": (case.dtype, 2**-7, 3),
    }
    if case.dtype is not DataType.QAsymmS8:
        raise ValidationError("it has one type")
    add(case, made, encoded(shapes(made.input_names, case.randint(1, 3), 4 if made.projection else UNITS), encodings))


def quantized_lstm(case, kind):
    encodings = {
        "bias": (DataType.Signed32, 2**-14),
        "cell_state": (DataType.QSymmS16, 2**-11),
        "": (case.dtype, 2**-7, 128),
    }
    if case.dtype is not DataType.QAsymmU8:
        raise ValidationError("it has one type")
    add(case, kind(), encoded(shapes(kind().input_names, case.randint(1, 3), UNITS), encodings))


SEQUENCE = layers.UnidirectionalSequenceLstm
ROWS = [
    Row(layers.Lstm, lstm, {"variant": VARIANTS}),
    Row(layers.Lstm, lstm, {"variant": ["plain"], "activation": layers.LstmActivation}),
    Row(SEQUENCE, lstm, {"variant": VARIANTS, "time_major": (False, True)}),
    Row(SEQUENCE, lstm, {"variant": ["peephole"], "weights": [DataType.QAsymmS8]}),
    Row(layers.QLstm, q_lstm, {"variant": VARIANTS}),
    Row(layers.QuantizedLstm, quantized_lstm, {}),
]
