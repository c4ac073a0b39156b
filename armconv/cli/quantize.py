"""armconv quantize."""

from __future__ import annotations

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
    from armconv.api.quantization import LayerLoss, QuantizationReport


@click.command()
@click.argument("model", type=PATH)
@click.argument("weights", type=PATH, required=False)
@output_flag("OUT.armnn", "The file to write.")
@flags(QuantizeRequest)
@json_option
def quantize(model: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Quantize a float model, with ranges from typical inputs, and report what that loses.

    MODEL is a float .armnn file or any source model.

    \b
    Examples:
      armconv quantize model.onnx -o int8.armnn --calibration samples/
      armconv quantize model.armnn -o int8.armnn --calibration photos/ --mean 127.5 --std 127.5 --min-snr 30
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
        if report.backend == "GpuAcc":
            text.say(f"Estimated cost on GpuAcc: {share}")
        else:
            instructions = f"{report.device_cost:,.0f} instructions"
            text.say(f"Estimated cost on CpuAcc: {instructions}, {share} {report.float_device_cost:,.0f}")
    text.say()
    text.show_bindings(report.inputs, report.outputs)
    text.say()
    if report.quality:
        text.say(f"Against the float model, on {_measured_samples(report)}, by the reference runtime:")
        rows = [row for output in report.quality for row in _quality_rows(output)]
        text.show_table(["output", "signal-to-noise ratio", "cosine similarity", ""], rows)
        text.say()
    if report.worst_layers:
        text.say("The layers that lose most:")
        text.show_table(["layer", "worst output with only its noise", ""], map(_loss_row, report.worst_layers))
        text.say()
    text.show_notes(report.notes)


def _measured_samples(report: QuantizationReport) -> str:
    if report.held_out_count:
        return f"{report.held_out_count} samples that were held out of calibration"
    return f"the {counted(report.sample_count, 'calibration sample' if report.method else 'sample')}"


def _quality_rows(output: OutputQuality) -> list[list[str]]:
    figures = []
    if output.top1 is not None:
        figures.append(f"top-1 agreement {output.top1:.1%}")
    if output.embedding_cosine is not None:
        figures.append(f"cosine of embeddings {output.embedding_cosine:.4f}")
    if output.matched_detections is not None:
        figures.append(f"matched detections {output.matched_detections:.1%}")
    parts = [
        [f"  {counted(part.size, 'value')} up to {part.range:.3g}", f"{part.snr_db:.1f} dB", "", ""]
        for part in output.parts
    ]
    return [[output.name, f"{output.snr_db:.1f} dB", f"{output.cosine:.5f}", ", ".join(figures)], *parts]


def _loss_row(loss: LayerLoss) -> list[str]:
    return [", ".join(loss.layers), f"{loss.snr_db:.1f} dB", "kept float" if loss.kept_float else ""]
