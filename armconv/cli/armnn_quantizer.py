"""ArmnnQuantizer: the command line of the tool that Arm NN shipped until 21.02."""

from __future__ import annotations

from pathlib import Path

import click

from armconv.base.options.groups import QuantizerOptions, TargetOptions
from armconv.base.options.values import Choice
from armconv.cli import text
from armconv.cli.command import OldCommand
from armconv.cli.flags import PATH, flag, flags
from armconv.cli.quantize import show_quantization, show_warnings

_SCHEMES = {"QAsymmU8": "uint8", "QAsymmS8": "int8", "QSymm16": "int16"}
_DEFAULT_SCHEME = "QAsymmU8"


@click.command("ArmnnQuantizer", cls=OldCommand, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-f", "--infile", type=PATH, required=True, help="A float .armnn file.")
@click.option("-d", "--outdir", type=PATH, required=True, help="The folder to write to.")
@click.option("-o", "--outfile", type=PATH, required=True, help="The name of the file to write there.")
@flag("scheme", Choice(list(_SCHEMES), "The type.", flag="--scheme", short_flag="-s", default=_DEFAULT_SCHEME))
@click.option("-c", "--csvfile", metavar="PATH", help="Samples, in rows of: pass id, binding id, path of a text file.")
@click.option(
    "-p",
    "--preserve-data-type",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    metavar="[0|1]",
    help="Keep the inputs and outputs float.",
)
@flags(TargetOptions, "target")
def main(
    infile: Path,
    outdir: Path,
    outfile: Path,
    scheme: str | None,
    csvfile: str | None,
    preserve_data_type: bool,
    target: str | None,
) -> None:
    """Quantize a float .armnn file, with the old tool's flags. `armconv quantize` has more options.

    Without --csvfile the ranges are fixed guesses. Exit status: 0 done; 1 failed.
    """
    from armconv.api.quantization import quantize_from_table

    table = Path(csvfile) if csvfile else None
    options = QuantizerOptions(
        scheme=_SCHEMES[scheme or _DEFAULT_SCHEME], quantized_io=not preserve_data_type, fixed_ranges=table is None
    )
    with text.progress_display() as progress:
        report = quantize_from_table(infile, outdir / outfile, table, options, TargetOptions(target=target), progress)
    show_warnings(report)
    show_quantization(report)
