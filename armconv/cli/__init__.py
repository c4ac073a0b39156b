"""The command line, and the only code that prints. A command imports the API when it runs, to keep --help quick."""

from __future__ import annotations

import click

from armconv import __version__
from armconv.cli.command import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="armconv")
def main() -> None:
    """Convert TFLite, ONNX, Caffe and frozen TensorFlow models to Arm NN's .armnn format.

    \b
    Start with:
      armconv convert model.onnx

    Exit status: 0 done; 1 a comparison or support check failed; 2 bad usage; 3 the model cannot be read or converted.
    """
