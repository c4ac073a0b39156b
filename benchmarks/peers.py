"""Compares armconv's files on CpuAcc with their sources on ONNX Runtime and LiteRT, on the emulated processor.

    python -m benchmarks.peers public [NAME_OR_FORMAT...]
    python -m benchmarks.peers float FOLDER [NAME...] [--optimize-for GOAL]
    python -m benchmarks.peers int8 FOLDER [NAME...]

FOLDER has NAME/model.onnx, with .npz samples in NAME/calibration and NAME/tests, as `full_size_models` writes it.
For int8, each side uses its own quantizer with its defaults, and the ratio in dB is against the float model.
Instructions are those of one inference on one thread. Memory is the process's peak, less that for a model of one layer.

It needs `armconv device install`. The first run fetches both engines for Arm into the emulator's cache.
"""

import argparse
import logging
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnxruntime import quantization

import armconv
from benchmarks.footprints import our_footprint, peer_footprint
from benchmarks.large_models import dense_tflite
from benchmarks.public_models import PublicModel, chosen_models, require_fetched
from benchmarks.references import Tensors, reference_run

ENGINES = {"onnx": "ONNX Runtime", "tflite": "LiteRT"}
# Below this many instructions, a peer's count is mostly that of its Python bindings and of starting its layers.
FEWEST_INSTRUCTIONS = 5_000_000
ONE_LAYER = '<ir_version: 8, opset_import: ["": 17]> idle (float[1,8] t0) => (float[1,8] t1) { t1 = Neg(t0) }'


class Table:
    """Prints a Markdown table row by row, and then the geometric means of its ratios."""

    def __init__(self, *headings: str) -> None:
        self._ratios: dict[str, list[float]] = {}
        self.row(*headings)
        self.row(*["---"] * len(headings))

    def row(self, *cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    def compared(self, figure: str, ours: int, theirs: int) -> list[str]:
        """The cells for a figure in millions on both sides, and their ratio."""
        self._ratios.setdefault(figure, []).append(ours / theirs)
        return [f"{ours / 1e6:,.1f}", f"{theirs / 1e6:,.1f}", f"{ours / theirs:.2f}"]

    def close(self) -> None:
        print()
        for figure, ratios in self._ratios.items():
            ahead = sum(ratio < 1 for ratio in ratios)
            print(
                f"{figure}: {statistics.geometric_mean(ratios):.2f} of the peer's as a geometric mean, "
                f"less on {ahead} of {len(ratios)} models, and {max(ratios):.2f} at most"
            )


def compare_public(models: Sequence[PublicModel], scratch: Path) -> None:
    """Print the table of those models that a peer runs whole. The others are listed after it."""
    table = Table("Model", "Peer", "Million instructions", "The peer's", "Ratio", "Peak MB", "The peer's")
    our_idle, peer_idle = idle_bytes(scratch)
    left_out = []
    for model in models:
        feeds, _ = reference_run(model)
        try:
            theirs = peer_footprint(model.paths[0], feeds)
            if theirs.instructions < FEWEST_INSTRUCTIONS:
                left_out.append(f"{model.name}: the peer takes only {theirs.instructions:,} instructions")
                continue
            file = armconv.convert(model.paths[0], scratch / "m.armnn", backend="CpuAcc", check=False, **model.options)
            ours, _ = our_footprint(Path(file.output), [feeds])
        except armconv.ArmconvError as error:
            left_out.append(f"{model.name}: {str(error).splitlines()[0]}")
            continue
        megabytes = [(ours.peak_bytes - our_idle) / 1e6, (theirs.peak_bytes - peer_idle[model.format]) / 1e6]
        instructions = table.compared("Instructions", ours.instructions, theirs.instructions)
        table.row(model.name, ENGINES[model.format], *instructions, *(f"{max(each, 0):.0f}" for each in megabytes))
    table.close()
    for line in left_out:
        print(f"Left out: {line}")


def compare_full_size(folders: Sequence[Path], is_int8: bool, options: dict[str, Any], scratch: Path) -> None:
    """Print the table of these models. `options` are further keywords for armconv."""
    figures = ("Million instructions", "ONNX Runtime", "Ratio", "MB", "ONNX Runtime", "Ratio", "dB")
    table = Table("Model", *figures, *["ONNX Runtime"] * is_int8)
    our_idle, peer_idle = idle_bytes(scratch)
    file = scratch / "m.armnn"
    for folder in folders:
        source = folder / "model.onnx"
        # One sample shows that a float file is right.
        tests = samples_in(folder / "tests")[: None if is_int8 else 1]
        if is_int8:
            armconv.quantize(source, file, calibration=folder / "calibration", backend="CpuAcc", **options)
            peer_model = quantize_by_onnx_runtime(source, samples_in(folder / "calibration"), scratch / "peer.onnx")
        else:
            armconv.convert(source, file, backend="CpuAcc", **options)
            peer_model = source
        theirs = peer_footprint(peer_model, tests[0])
        ours, outputs = our_footprint(file, tests)
        expected = outputs_on_this_pc(source, tests)
        results = [outputs, outputs_on_this_pc(peer_model, tests)] if is_int8 else [outputs]
        table.row(
            folder.name,
            *table.compared("Instructions", ours.instructions, theirs.instructions),
            *table.compared("Memory", ours.peak_bytes - our_idle, theirs.peak_bytes - peer_idle["onnx"]),
            *(f"{decibels(expected, each):.1f}" for each in results),
        )
    table.close()


def idle_bytes(scratch: Path) -> tuple[int, dict[str, int]]:
    """What our runner holds for a model of one layer, and what the peer of each format does."""
    models = {"onnx": scratch / "idle.onnx", "tflite": scratch / "idle.tflite"}
    onnx.save(onnx.parser.parse_model(ONE_LAYER), models["onnx"])
    dense_tflite(models["tflite"], width=8, depth=1)
    feeds = {"t0": np.zeros((1, 8), np.float32)}
    ours, _ = our_footprint(Path(armconv.convert(models["onnx"]).output), [feeds])
    return ours.peak_bytes, {name: peer_footprint(model, feeds).peak_bytes for name, model in models.items()}


def samples_in(folder: Path) -> list[Tensors]:
    return [dict(np.load(file)) for file in sorted(folder.glob("*.npz"))]


def outputs_on_this_pc(model: Path, samples: Sequence[Tensors]) -> list[Tensors]:
    options = onnxruntime.SessionOptions()
    # Without this, sums of 8-bit products can saturate on x86, which they do not on Arm.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, sample), strict=True)) for sample in samples]


def decibels(expected: Sequence[Tensors], actual: Sequence[Tensors]) -> float:
    """The ratio of signal to noise over all samples, for the worst output."""
    ratios = []
    for name in expected[0]:
        right, found = (np.array([outputs[name] for outputs in each], np.float64) for each in (expected, actual))
        noise = np.square(found.reshape(right.shape) - right).sum()
        ratios.append(10 * np.log10(np.square(right).sum() / noise) if noise else np.inf)
    return float(min(ratios))


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Tensors]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Tensors | None:
        return next(self._samples, None)


def quantize_by_onnx_runtime(source: Path, samples: Sequence[Tensors], result: Path) -> Path:
    """As its manual advises: statically for a convolutional network, and dynamically for a transformer."""
    model = onnx.load(source)
    # Its quantizer fails on the shapes that PyTorch's exporter stores.
    model.graph.ClearField("value_info")
    onnx.save(model, result)
    quantization.quant_pre_process(result, result, skip_symbolic_shape=True)
    operators = Counter(node.op_type for node in model.graph.node)
    if operators["Conv"] > operators["MatMul"] + operators["Gemm"]:
        quantization.quantize_static(result, result, _Calibration(samples), per_channel=True)
    else:
        # Its ConvInteger is slower than the float convolution.
        quantization.quantize_dynamic(result, result, ["Gather", "Gemm", "MatMul"], per_channel=True)
    return result


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="models", required=True)
    commands.add_parser("public").add_argument("only", nargs="*", metavar="NAME_OR_FORMAT", help="default: all")
    for precision in ("float", "int8"):
        command = commands.add_parser(precision)
        command.add_argument("folder", type=Path)
        command.add_argument("only", nargs="*", metavar="NAME", help="default: all")
        command.add_argument("--optimize-for", metavar="GOAL", help="as for armconv")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    chosen = _parser().parse_args(arguments)
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.models == "public":
            models = [model for model in chosen_models(chosen.only) if model.format in ENGINES and not model.cut_at]
            require_fetched(models)
            compare_public(models, Path(scratch))
            return
        names = chosen.only or sorted(model.parent.name for model in chosen.folder.glob("*/model.onnx"))
        folders = [chosen.folder / name for name in names]
        if not folders or not all((folder / "model.onnx").is_file() for folder in folders):
            sys.exit(f"{chosen.folder} lacks models. Run: python -m benchmarks.full_size_models {chosen.folder}")
        options = {"optimize_for": chosen.optimize_for} if chosen.optimize_for else {}
        compare_full_size(folders, chosen.models == "int8", options, Path(scratch))


if __name__ == "__main__":
    try:
        main()
    except armconv.ArmconvError as error:
        sys.exit(str(error))
