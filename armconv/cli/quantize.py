"""armconv quantize."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from armconv.api.requests.quantize import QuantizeRequest
from armconv.base.targets import Target
from armconv.base.wording import counted, size_in_units
from armconv.cli import text
from armconv.cli.command import finish, json_option
from armconv.cli.flags import PATH, flags, output_flag

if TYPE_CHECKING:
    from armconv.accuracy.quality import OutputQuality
    from armconv.api.quantization import QuantizationReport
    from armconv.compiler.quantizer.compiling import Remedy


@click.command()
@click.argument("model", type=PATH)
@click.argument("weights", type=PATH, required=False)
@output_flag("OUT.armnn", "By default NAME.int8.armnn, beside the model.", required=False)
@flags(QuantizeRequest)
@json_option
def quantize(model: Path, output: Path | None, as_json: bool, **options: Any) -> None:
    """Quantize a float model, with ranges from typical inputs, and report what that loses.

    MODEL is a float .armnn file or any source model.

    \b
    Examples:
      armconv quantize model.onnx -o int8.armnn --calibration samples/
      armconv quantize model.armnn -o int8.armnn --calibration photos/ --mean 127.5 --std 127.5 --min-snr 30
      armconv quantize model.onnx -o int8.armnn --calibration samples/ --test-input tests/ --task classification
      armconv quantize hf://facebook/dinov2-small --calibration photos --embed-preprocessing
      armconv quantize model.onnx -o small.armnn --scheme int8-weights
    """
    from armconv.api import quantization

    with text.progress_display(log_stages=True) as progress:
        report = quantization.quantize(model, output, progress=progress, **options)
    show_warnings(report)
    finish(report, as_json, show_quantization)


def show_warnings(report: QuantizationReport) -> None:
    """Print a quantization's warnings on standard error."""
    for warning in report.warnings:
        text.warn(f"Warning: {warning}")


def show_quantization(report: QuantizationReport) -> None:
    """Print what was written, its bindings, and what quantizing lost."""
    size = f"{size_in_units(report.size_bytes)} ({report.size_bytes / report.source_bytes:.0%} of the source)"
    where = Target(report.target, report.backend)
    text.say(f"Wrote {report.output}: {report.scheme}, {report.layer_count} layers, {size}, for {where}")
    if report.device_cost and report.float_device_cost:
        share = f"{report.device_cost / report.float_device_cost:.0%} of the float file's"
        text.say(f"Estimated cost on {report.cost_backend}: {share}")
    text.show_memory(report.memory_bytes)
    text.say()
    text.show_bindings(report.inputs, report.outputs)
    if report.notes:
        text.say()
        text.show_notes(report.notes)
    if report.quality:
        text.say()
        _show_quality(report)
    _show_losses("Kept float, so that the file does not have these losses:", report, kept_float=True)
    _show_losses("The layers that lose most:", report, kept_float=False)
    if report.remedy:
        text.say()
        _show_remedy(report, report.remedy)


def _show_quality(report: QuantizationReport) -> None:
    from armconv.api.report.tensors import without_further_states

    _, listed = without_further_states(report.inputs, report.outputs)
    left_out = {output.name for output in report.outputs if output not in listed}
    shown = [output for output in report.quality if output.name not in left_out]
    text.say(f"Against the float model, on {_measured_samples(report)}, by the reference runtime:")
    headings = ["output", "signal-to-noise ratio", "cosine similarity", "best sample", "median", "worst sample"]
    text.show_table(headings, [row for output in shown for row in _quality_rows(output)])
    for output in report.quality:
        if figures := _task_figures(output):
            text.say(f"{output.name}: {figures}")
    if accuracy := report.accuracy:
        both = f"{accuracy.float_model:.1%} in the float model, {accuracy.file:.1%} in the file"
        text.say(f"{accuracy.output}: accuracy {both} (classes numbered {accuracy.numbering})")
    if report.held_out_count:
        text.say(
            "These figures flatter if the samples are alike, such as crops of one picture. --test-input takes others."
        )
    elif report.method and not report.test_count:
        text.say("These figures flatter, as the ranges come from the same samples. --test-input takes others.")


def _measured_samples(report: QuantizationReport) -> str:
    if report.test_count:
        return f"the {counted(report.test_count, 'test sample')}"
    if report.held_out_count:
        return f"{report.held_out_count} samples that were held out of calibration"
    return f"the {counted(report.sample_count, 'calibration sample' if report.method else 'sample')}"


def _quality_rows(output: OutputQuality) -> list[list[str]]:
    spread = output.spread
    assert spread
    worst = f"{spread.worst_db:.1f} dB ({spread.worst_sample})"
    samples = [f"{spread.best_db:.1f} dB", f"{spread.median_db:.1f} dB", worst]
    parts = [
        [f"  {counted(part.size, 'value')} up to {part.range:.3g}", f"{part.snr_db:.1f} dB", "", "", "", ""]
        for part in output.parts
    ]
    return [[output.name, f"{output.snr_db:.1f} dB", f"{output.cosine:.5f}", *samples], *parts]


def _task_figures(output: OutputQuality) -> str | None:
    if output.top1 is not None:
        return f"{'agreement of next tokens' if output.task == 'tokens' else 'top-1 agreement'} {output.top1:.1%}"
    if output.embedding_cosine is not None:
        return f"cosine of embeddings {output.embedding_cosine:.4f}, at worst {output.worst_embedding_cosine:.4f}"
    if output.pixel_agreement is not None:
        return f"agreement of pixels {output.pixel_agreement:.2%}, mean IoU {output.mean_iou:.3f}"
    if counts := output.detections:
        found = f"{counts.float_model} in the float model, {counts.file} in the file"
        return f"matched detections {counts.matched}, of {found} ({counts.rule})"
    return None


def _show_losses(heading: str, report: QuantizationReport, kept_float: bool) -> None:
    losses = [loss for loss in report.worst_layers if loss.kept_float == kept_float]
    if losses:
        text.say()
        text.say(heading)
        rows = [[", ".join(loss.layers), f"{loss.snr_db:.1f} dB"] for loss in losses]
        text.show_table(["layer", "worst output with only its noise"], rows)


def _show_remedy(report: QuantizationReport, remedy: Remedy) -> None:
    costs = [f"{remedy.size_bytes / report.size_bytes - 1:+.1%} in size ({size_in_units(remedy.size_bytes)})"]
    if remedy.device_cost and report.device_cost:
        costs.insert(0, f"{remedy.device_cost / report.device_cost - 1:+.1%} in estimated time")
    reached = f"{remedy.snr_db:.1f} dB on {counted(remedy.sample_count, 'sample')}"
    gain = f"{remedy.gain_db:.1f} dB on the worst output ({reached})"
    text.say(f"To gain {gain}, for {' and '.join(costs)}, add:")
    text.say("  " + " ".join(f"--keep-float {shlex.quote(name)}" for name in remedy.keep_float))
