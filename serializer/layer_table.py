"""How each layer kind is stored in a file. This one table drives both the writer and the reader."""

from __future__ import annotations

from functools import cached_property

from armconv.base.errors import ConversionError
from armconv.base.frozen import frozen
from armconv.ir import layers
from armconv.ir.graph import Kind, Layer
from armconv.ir.layers import DataLayout
from armconv.ir.layers.recurrent import GATES
from armconv.serializer.schema import (
    BINDABLE_BASE,
    BOOL,
    CONST_TENSOR,
    F32,
    I32,
    LAYER_BASE,
    PAIRS,
    U32,
    Field,
    FieldType,
    Table,
    Vector,
)


@frozen
class Row:
    """How one kind is stored."""

    kind: type[Kind]
    # The union tag that selects the layer's table.
    tag: int
    # The value of layerType, which loaders ignore.
    type_id: int
    # `descriptors` fills in and reads the fields whose names start with an underscore.
    descriptor: tuple[Field, ...] = ()
    # The constant inputs that the layer's table holds after its descriptor.
    embedded: tuple[str, ...] = ()
    # Whether those are in a table of their own.
    grouped: bool = False

    @property
    def is_bindable(self) -> bool:
        """Whether the layer has a binding id."""
        return self.kind in (layers.Input, layers.Output)

    @cached_property
    def table(self) -> Table:
        """The schema of the layer's table."""
        fields = [Field("base", BINDABLE_BASE if self.is_bindable else LAYER_BASE)]
        if self.descriptor:
            fields.append(Field("descriptor", Table(*self.descriptor)))
        tensors = [Field(name, CONST_TENSOR) for name in self.embedded]
        if self.grouped:
            return Table(*fields, Field("parameters", Table(*tensors)))
        return Table(*fields, *tensors)


def _fields(names: str, field_type: FieldType, default: float = 0) -> tuple[Field, ...]:
    """A field of this type for each of the names, which have spaces between them."""
    return tuple(Field(name, field_type, default) for name in names.split())


def _lstm_parameters(order: str) -> tuple[str, ...]:
    """The names of an LSTM's constants in file order. `order` lists the four whose order depends on the kind."""
    required = [f"{source}_to_{gate}" for source in ("input", "recurrent") for gate in ("forget", "cell", "output")]
    norms = [f"{gate}_layer_norm" for gate in GATES]
    biases = ["forget_bias", "cell_bias", "output_bias"]
    optional = ["input_to_input", "recurrent_to_input", *order.split(), "cell_to_forget", "cell_to_output"]
    return (*required, *biases, *optional, *norms)


_U32S = Vector(U32)
_I32S = Vector(I32)
# The layout field, by its default in the schema.
_NHWC = Field("layout", DataLayout)
_NCHW = Field("layout", DataLayout, DataLayout.NCHW)
_BIAS = Field("bias_enabled", BOOL)
_WEIGHTS = ("weights", "bias")
# A file lists width first, then height, then depth.
_PADS_2D = _fields("pads.1.0 pads.1.1 pads.0.0 pads.0.1", U32)
_PADS_3D = _fields("pads.2.0 pads.2.1 pads.1.0 pads.1.1 pads.0.0 pads.0.1", U32)
_STRIDES_2D = _fields("strides.1 strides.0", U32)
_STRIDES_3D = _fields("strides.2 strides.1 strides.0", U32)
_CONVOLUTION = (*_PADS_2D, *_STRIDES_2D, *_fields("dilations.1 dilations.0", U32, 1), _BIAS, _NCHW)
_DILATIONS_3D = _fields("dilations.2 dilations.1 dilations.0", U32, 1)
_CONVOLUTION_3D = (*_PADS_3D, *_STRIDES_3D, *_DILATIONS_3D, _BIAS, Field("layout", DataLayout, DataLayout.NDHWC))
_ALGORITHM = Field("algorithm", layers.PoolingAlgorithm)
_POOLING = (Field("rounding", layers.OutputShapeRounding), Field("padding_method", layers.PaddingMethod), _NHWC)
_POOLING_2D = (_ALGORITHM, *_PADS_2D, *_fields("size.1 size.0", U32), *_STRIDES_2D, *_POOLING)
_POOLING_3D = (_ALGORITHM, *_PADS_3D, *_fields("size.2 size.1 size.0", U32), *_STRIDES_3D, *_POOLING)
_SAMPLING = (_NHWC, *_fields("align_corners half_pixel_centers", BOOL))
_BLOCKS = (Field("block_size", U32), _NHWC)
_VIEWS = Vector(Table(Field("data", _U32S)))
_ORIGINS = (*_fields("_axis _count _rank", U32), Field("_origins", _VIEWS))
_MASKS = _fields("begin_mask end_mask shrink_axis_mask ellipsis_mask new_axis_mask", I32)
_NORMALIZATION = (
    Field("channel", layers.NormalizationChannel),
    Field("method", layers.NormalizationMethod),
    Field("size", U32),
    *_fields("alpha beta k", F32),
    _NCHW,
)
_DETECTION = (
    *_fields("max_detections max_classes_per_detection detections_per_class", U32),
    *_fields("score_threshold iou_threshold", F32),
    Field("class_count", U32),
    Field("use_regular_nms", BOOL),
    *_fields("scales.1 scales.0 scales.3 scales.2", F32),
)
_LSTM_FLAGS = (Field("cifg", BOOL, True), *_fields("peephole projection layer_norm", BOOL))
_LSTM_CLIPS = _fields("cell_clip projection_clip", F32)
_LSTM = (Field("_activation", U32), *_LSTM_CLIPS, *_LSTM_FLAGS)
_LSTM_PARAMETERS = _lstm_parameters("cell_to_input input_bias projection projection_bias")
_QLSTM = (
    *_LSTM_FLAGS,
    *_LSTM_CLIPS,
    *_fields("gate_scales.0 gate_scales.1 gate_scales.2 gate_scales.3", F32),
    Field("hidden_offset", I32),
    Field("hidden_scale", F32),
)
_QLSTM_PARAMETERS = _lstm_parameters("input_bias projection projection_bias cell_to_input")
_PLAIN_LSTM_PARAMETERS = tuple(
    name.format(gate) for name in ("input_to_{}", "recurrent_to_{}", "{}_bias") for gate in GATES
)
_MATMUL = (
    *_fields("transpose_x transpose_y adjoint_x adjoint_y", BOOL),
    *_fields("layout_x layout_y", DataLayout, DataLayout.NCHW),
)
_SCATTER = (
    Field("function", layers.ScatterNdFunction),
    Field("input_enabled", BOOL, True),
    Field("axis", I32),
    Field("axis_enabled", BOOL),
)

# Kind, tag, type id, descriptor, embedded constants.
ROWS = (
    Row(layers.Activation, 1, 9, (Field("function", layers.ActivationFunction), *_fields("a b", F32))),
    Row(layers.Addition, 2, 0),
    Row(layers.BatchToSpaceNd, 3, 14, (Field("block_shape", _U32S), Field("crops", PAIRS), _NHWC)),
    Row(layers.BatchNormalization, 4, 23, (Field("eps", F32), _NHWC), ("mean", "variance", "beta", "gamma")),
    Row(layers.Constant, 5, 12, (), ("value",)),
    Row(layers.Convolution2d, 6, 7, _CONVOLUTION, _WEIGHTS),
    Row(layers.DepthwiseConvolution2d, 7, 8, _CONVOLUTION, _WEIGHTS),
    Row(layers.FullyConnected, 8, 11, (_BIAS, Field("transpose_weights", BOOL), Field("_constant", BOOL, 1)), _WEIGHTS),
    Row(layers.Input, 9, 1),
    Row(layers.Multiplication, 10, 2),
    Row(layers.Output, 11, 3),
    Row(layers.Permute, 12, 10, (Field("mappings", _U32S),)),
    Row(layers.Pooling2d, 13, 4, _POOLING_2D),
    Row(layers.Reshape, 14, 5, (Field("_shape", _U32S),)),
    Row(layers.Softmax, 15, 6, (Field("beta", F32), Field("axis", I32, -1))),
    Row(layers.SpaceToBatchNd, 16, 13, (Field("block_shape", _U32S), Field("pads", PAIRS), _NHWC)),
    Row(layers.Division, 17, 15),
    Row(layers.Minimum, 18, 16),
    Row(layers.Equal, 19, 17),
    Row(layers.Maximum, 20, 18),
    Row(layers.Normalization, 21, 19, _NORMALIZATION),
    Row(layers.Pad, 22, 20, (Field("pads", PAIRS), Field("value", F32), Field("mode", layers.PaddingMode))),
    Row(layers.Rsqrt, 23, 21),
    Row(layers.Floor, 24, 22),
    Row(layers.Greater, 25, 24),
    Row(layers.ResizeBilinear, 26, 25, (*_fields("size.1 size.0", U32), *_SAMPLING)),
    Row(layers.Subtraction, 27, 26),
    Row(layers.StridedSlice, 28, 27, (*_fields("begin end strides", _I32S), *_MASKS, _NHWC)),
    Row(layers.Gather, 29, 28, (Field("axis", I32),)),
    Row(layers.Mean, 30, 29, (Field("axes", _U32S), Field("keep_dims", BOOL))),
    Row(layers.Merger, 31, 30, _ORIGINS),
    Row(layers.L2Normalization, 32, 31, (_NCHW, Field("eps", F32, 1e-12))),
    Row(layers.Splitter, 33, 32, (Field("_views", Table(*_ORIGINS)), Field("_sizes", _VIEWS))),
    Row(layers.DetectionPostProcess, 34, 33, _DETECTION, ("anchors",)),
    Row(layers.Lstm, 35, 34, _LSTM, _LSTM_PARAMETERS, grouped=True),
    Row(layers.QuantizedLstm, 36, 45, (), _PLAIN_LSTM_PARAMETERS, grouped=True),
    Row(layers.Quantize, 37, 35),
    Row(layers.Dequantize, 38, 36),
    Row(layers.Merge, 39, 37),
    Row(layers.Switch, 40, 38),
    Row(layers.Concat, 41, 39, _ORIGINS),
    Row(layers.SpaceToDepth, 42, 40, _BLOCKS),
    Row(layers.Prelu, 43, 41),
    Row(layers.TransposeConvolution2d, 44, 42, (*_PADS_2D, *_STRIDES_2D, _BIAS, _NCHW), _WEIGHTS),
    Row(layers.Resize, 45, 43, (*_fields("size.0 size.1", U32), Field("method", layers.ResizeMethod), *_SAMPLING)),
    Row(layers.Stack, 46, 44, (*_fields("_axis count", U32), Field("_input_shape", _U32S))),
    Row(layers.Abs, 47, 46),
    Row(layers.ArgMinMax, 48, 47, (Field("function", layers.ArgMinMaxFunction), Field("axis", I32))),
    Row(layers.Slice, 49, 48, _fields("begin size", _U32S)),
    Row(layers.DepthToSpace, 50, 49, _BLOCKS),
    Row(layers.InstanceNormalization, 51, 50, (*_fields("gamma beta eps", F32), _NHWC)),
    Row(layers.LogSoftmax, 52, 51, (Field("beta", F32, 1.0), Field("axis", I32, -1))),
    Row(layers.Comparison, 53, 52, (Field("operation", layers.ComparisonOperation),)),
    Row(layers.StandIn, 54, 53, _fields("input_count _output_count", U32)),
    Row(layers.ElementwiseUnary, 55, 54, (Field("operation", layers.UnaryOperation),)),
    Row(layers.Transpose, 56, 55, (Field("mappings", _U32S),)),
    Row(layers.QLstm, 57, 56, _QLSTM, _QLSTM_PARAMETERS, grouped=True),
    Row(layers.Fill, 58, 57, (Field("value", F32),)),
    Row(layers.Rank, 59, 58),
    Row(layers.LogicalBinary, 60, 59, (Field("operation", layers.LogicalBinaryOperation),)),
    Row(
        layers.Reduce,
        61,
        60,
        (Field("keep_dims", BOOL), Field("axes", _U32S), Field("operation", layers.ReduceOperation)),
    ),
    Row(layers.Cast, 62, 61),
    Row(layers.Shape, 63, 62),
    Row(layers.UnidirectionalSequenceLstm, 64, 63, (*_LSTM, Field("time_major", BOOL)), _LSTM_PARAMETERS, grouped=True),
    Row(layers.ChannelShuffle, 65, 64, _fields("axis groups", U32)),
    Row(layers.Convolution3d, 66, 65, _CONVOLUTION_3D),
    Row(layers.Pooling3d, 67, 66, _POOLING_3D),
    Row(layers.GatherNd, 68, 67),
    Row(layers.BatchMatMul, 69, 68, _MATMUL),
    Row(layers.ElementwiseBinary, 70, 69, (Field("operation", layers.BinaryOperation),)),
    Row(layers.ReverseV2, 71, 70),
    Row(layers.Tile, 72, 71, (Field("multiples", _U32S),)),
    Row(layers.ScatterNd, 73, 72, _SCATTER),
)
ROW_OF_KIND = {row.kind: row for row in ROWS}
ROW_OF_TAG = {row.tag: row for row in ROWS}
# Later releases take these kinds' weights as inputs. Every other kind always embeds its own.
WEIGHTS_MAY_BE_INPUTS = (layers.Convolution2d, layers.DepthwiseConvolution2d, layers.FullyConnected)


def row_of(layer: Layer) -> Row:
    """The row of the layer's kind. Raises ConversionError if a file cannot hold it."""
    try:
        return ROW_OF_KIND[type(layer.kind)]
    except KeyError:
        raise ConversionError(f"{layer} cannot be written: the .armnn format has no such kind of layer") from None
