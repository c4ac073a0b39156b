"""docs/limits.md states the values that the code has. Each limit that users can meet is a public constant."""

import pkgutil
import re

from tests.project.markdown import read_page

ROW = re.compile(r"^\| (.+) \| ([\d,]+) ?(MiB|GiB|) \|$", re.MULTILINE)
UNITS = {"": 1, "MiB": 1 << 20, "GiB": 1 << 30}


def limit(name):
    return pkgutil.resolve_name(f"armconv.{name}")


# By each row's text up to its first comma.
LIMITS = {
    "Size of a source file": limit("base.files.MAX_SOURCE_BYTES"),
    "Size of a tensor": limit("ir.lowering.tensor.MAX_TENSOR_BYTES"),
    "Axes of a tensor inside the model": limit("ir.lowering.tensor.MAX_MODEL_RANK"),
    "Layers": limit("ir.lowering.tensor.MAX_LAYERS"),
    "Constants computed while converting": limit("ir.lowering.tensor.FOLD_TOTAL_BYTES"),
    "TFLite: names": limit("parsers.tflite.records.MAX_STRUCTURE_BYTES"),
    "TensorFlow: tensors": limit("parsers.tensorflow.model.MAX_TENSORS"),
    "ONNX's own text syntax: depth of brackets": limit("parsers.onnx.files.MAX_TEXT_NESTING"),
    "Caffe and TensorFlow text: depth of messages": limit("parsers.text_fields.MAX_NESTING"),
    "Bytes": limit("serializer.schema.MAX_BYTES"),
    "FlatBuffer tables": limit("serializer.schema.MAX_TABLES"),
    "Axes of an input or an output": limit("base.targets.MAX_FILE_RANK"),
    "Width or height of `--frame-size`": limit("base.options.values.MAX_FRAME_SIDE"),
    "Kernel cells of a convolution that the target lacks": limit("compiler.legalize.substitutes.windows.MAX_TAPS"),
    "Factors of a product": limit("compiler.legalize.substitutes.linear.MAX_FACTORS"),
    "Multiplications of a matrix product that the target lacks": limit(
        "compiler.legalize.substitutes.linear.MAX_PRODUCT_ELEMENTS"
    ),
    "Time steps of an unrolled recurrent layer": limit("ir.lowering.recurrent.MAX_STEPS"),
    "ONNX: iterations of a loop": limit("parsers.onnx.operators.sequences.MAX_LOOP_STEPS"),
    "ONNX: depth of functions and subgraphs": limit("parsers.onnx.graphs.MAX_NESTING"),
    "ONNX: operators that functions and loops expand to": limit("parsers.onnx.graphs.MAX_EXPANDED_NODES"),
    "TFLite: depth of subgraphs": limit("parsers.tflite.subgraphs.MAX_DEPTH"),
    "TFLite: branches that a computed index chooses among": limit(
        "parsers.tflite.operators.control.MAX_COMPUTED_CASES"
    ),
    "TFLite: operators that subgraphs unroll to": limit("parsers.tflite.subgraphs.MAX_INLINED_OPERATORS"),
    "TensorFlow: depth of functions and loops": limit("parsers.tensorflow.frames.MAX_NESTING"),
    "TensorFlow: nodes that functions and loops expand to": limit("parsers.tensorflow.inlining.MAX_INLINED_NODES"),
    "TensorFlow: nodes between a branch and its constant condition": limit(
        "parsers.tensorflow.branches.MAX_PREDICATE_STEPS"
    ),
    "Cells of a pooling window that is dilated or gives indices": limit("ir.lowering.pooling.MAX_TAPS"),
    "Pieces that a tensor is split into": limit("ir.lowering.shaping.MAX_PARTS"),
    "Length of TopK's axis": limit("ir.lowering.indexing.sorting.MAX_LENGTH"),
    "Pairs that TopK or a scatter compares at once": limit("ir.lowering.indexing.sorting.MAX_PAIRS"),
    "Elements of a mask": limit("base.targets.MAX_LISTED"),
    "N of `--max-length`": limit("base.options.groups.MAX_LENGTH"),
    "N of `--cache-length`": limit("base.options.groups.MAX_CACHE_LENGTH"),
    "A length that needs no `--max-length`": limit("ir.lowering.padded.lengths.MAX_PROVED_LENGTH"),
    "Constant scores in a suppression": limit("ir.lowering.suppression.MAX_CONSTANT_SCORES"),
    "Operands of an Einsum": limit("ir.lowering.einsum.MAX_OPERANDS"),
    "TFLite: length of a Fourier transform": limit("parsers.tflite.operators.spectral.MAX_FFT_LENGTH"),
    "TFLite: bits of a right shift": limit("parsers.tflite.operators.elementwise.MAX_SHIFT"),
    "ONNX: length of a Fourier transform": limit("parsers.onnx.operators.signal.MAX_DFT_LENGTH"),
    "ONNX: exponent of a computed integer": limit("ir.lowering.arithmetic.MAX_WHOLE_EXPONENT"),
    "ONNX: elements that an operator such as Range or EyeLike generates": limit(
        "parsers.onnx.operators.constants.MAX_GENERATED_ELEMENTS"
    ),
    "ONNX: constant elements for Det or Unique": limit("parsers.onnx.folding.MAX_FOLDED_ELEMENTS")["Det"],
    "ONNX: constant elements for a bitwise operator": limit("parsers.onnx.folding.MAX_FOLDED_ELEMENTS")["BitwiseOr"],
    "ONNX: length of a resized axis": limit("parsers.onnx.operators.resize.MAX_LENGTH"),
    "ONNX: cells that GridSample interpolates between": limit("parsers.onnx.operators.sampling.MAX_CORNERS"),
    "ONNX: constant regions of RoiAlign": limit("parsers.onnx.operators.regions.MAX_REGIONS"),
    "ONNX: samples along a side of a RoiAlign bin": limit("parsers.onnx.operators.regions.MAX_SAMPLES_PER_BIN"),
    "Caffe: sizes": limit("parsers.caffe.priors.MAX_SIZES"),
    "Caffe: pyramid height of SPP": limit("parsers.caffe.pooling.MAX_PYRAMID_HEIGHT"),
    "Caffe: cells of a plane that a pooling mask numbers": limit("parsers.caffe.unpooling.MAX_CELLS"),
    "Tensors in memory at once": limit("ir.runtime.cost.MAX_LIVE_BYTES"),
    "Multiply-accumulates in one inference": limit("ir.runtime.cost.MAX_MULTIPLY_ACCUMULATES"),
    "Computed values in one inference": limit("ir.runtime.cost.MAX_VALUES"),
    "Samples": limit("base.options.groups.MAX_SAMPLES"),
    "Size of a sample's file": limit("frontend.samples.tensor_files.MAX_BYTES"),
    "`--threads`": limit("armnn.device.options.MAX_THREADS"),
    "`--device-timeout`": limit("armnn.device.options.MAX_TIMEOUT_SECONDS"),
}


def test_the_page_states_each_limit_once_and_as_the_code_has_it():
    page = read_page("docs/limits.md")
    rows = ROW.findall(page)
    stated = {text.split(",")[0]: int(number.replace(",", "")) * UNITS[unit] for text, number, unit in rows}
    assert stated == LIMITS
    heading_lines = 2 * page.count("| --- |")
    assert page.count("\n|") - heading_lines == len(LIMITS)
