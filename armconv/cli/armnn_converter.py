"""ArmnnConverter: the command line of the tool that Arm NN shipped until 24.11."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from armconv.base.options.groups import ReadingOptions, SourceOptions, TargetOptions
from armconv.base.options.values import Shapes
from armconv.cli import text
from armconv.cli.command import OldCommand
from armconv.cli.convert import show_conversion
from armconv.cli.flags import PATH, flags

# In the order in which the old tool looked for them.
_FORMATS = ("caffe", "onnx", "tensorflow", "tflite")
_SHAPES = Shapes("A shape for each -i, as in 1,3,224,224.", flag="-s")


class _ListsBySpace(OldCommand):
    """Parses flags as 20.08 did: several values after one flag, and any unambiguous start of a long flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {flag: option for option in self.get_params(ctx) for flag in option.opts}
        spelled: list[str] = []
        # The latest flag, and whether it has had a value.
        flag = ""
        has_value = False
        for argument in args:
            if argument.startswith("--"):
                name, equals, value = argument.partition("=")
                matches = [known for known in options if known.startswith(name)]
                flag = matches[0] if len(matches) == 1 else name
                has_value = bool(equals)
                spelled.append(flag + equals + value)
            elif argument[:2] in options:
                flag = argument[:2]
                has_value = argument != flag
                spelled.append(argument)
            else:
                repeats = has_value and flag in options and options[flag].multiple
                spelled += [flag, argument] if repeats else [argument]
                has_value = True
        return super().parse_args(ctx, spelled)


def _format(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    found = next((name for name in _FORMATS if name in value.lower()), None)
    if found is None or not any(encoding in value.lower() for encoding in ("bin", "text")):
        raise click.BadParameter(f"{value!r} must name one of {', '.join(_FORMATS)}, and binary or text")
    return found


def _split_at_dots(values: Sequence[str], is_whole: Callable[[str], bool] = lambda _: False) -> list[str]:
    """Split lists that are joined with dots, as releases after 20.08 took them. A value that `is_whole` stays."""
    return [piece for value in values for piece in ([value] if is_whole(value) else value.split(".")) if piece]


def _cut(
    model_path: Path, model_format: str, shapes: dict[str, str], outputs: Sequence[str], plugins: Sequence[Path] | None
) -> dict[str, Any]:
    """What -s and -o mean for Caffe and TensorFlow, as arguments of `convert`."""
    from armconv.api.sources.opening import open_source

    model = open_source(model_path, SourceOptions(format=model_format, legacy_bindings=True, plugins=plugins)).model
    assert model is not None
    tensors = {*model.inputs, *(name for node in model.nodes for name in node.outputs)}

    def is_whole(value: str) -> bool:
        return model.resolve(value) in tensors or model.resolve(value.partition(".")[0]) not in tensors

    ignored = [name for name in shapes if model.resolve(name) not in model.inputs]
    for name in ignored:
        text.warn(f"Warning: the model has no input named {name!r}, so its shape is ignored.")
    named_shapes = [f"{name}={shape}" for name, shape in shapes.items() if name not in ignored]
    return {
        "input_shapes": _SHAPES.from_flags(named_shapes) if named_shapes else None,
        "output_names": _split_at_dots(outputs, is_whole),
    }


@click.command("ArmnnConverter", cls=_ListsBySpace, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-f",
    "--model-format",
    required=True,
    callback=_format,
    help="tflite-binary, or onnx, caffe or tensorflow with -binary or -text.",
)
@click.option("-m", "--model-path", type=PATH, required=True, help="The model.")
@click.option("-i", "--input-name", "inputs", multiple=True, required=True, help="The inputs that -s is for.")
@click.option("-s", "--input-tensor-shape", "shapes", multiple=True, help=_SHAPES.help)
@click.option("-o", "--output-name", "outputs", multiple=True, required=True, help="The output tensors.")
@click.option("-p", "--output-path", type=PATH, required=True, help="The .armnn file to write.")
@flags(TargetOptions, "target")
@flags(ReadingOptions, "plugins")
def main(
    model_format: str,
    model_path: Path,
    inputs: Sequence[str],
    shapes: Sequence[str],
    outputs: Sequence[str],
    output_path: Path,
    target: str | None,
    plugins: Sequence[Path] | None,
) -> None:
    """Convert a model, with the old tool's flags, names and binding ids. `armconv convert` has more options.

    For TFLite and ONNX the values of -i, -s and -o are ignored. Exit status: 0 done; 1 failed.
    """
    from armconv.api.conversion import convert

    shapes = _split_at_dots(shapes)
    names = inputs if len(inputs) == len(shapes) else _split_at_dots(inputs)
    if shapes and len(shapes) != len(names):
        raise click.UsageError(f"-s needs one shape for each -i, and there are {len(shapes)} for {len(inputs)}")
    options = {}
    if model_format in ("caffe", "tensorflow"):
        options = _cut(model_path, model_format, dict(zip(names, shapes, strict=False)), outputs, plugins)
    with text.progress_display() as progress:
        report = convert(
            model_path,
            output_path,
            format=model_format,
            target=target,
            legacy_bindings=True,
            plugins=plugins,
            progress=progress,
            **options,
        )
    show_conversion(report)
