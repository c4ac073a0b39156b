"""armconv batch."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from armconv.cli import text
from armconv.cli.command import finish, json_option, print_error
from armconv.cli.options import PATH, source_options, target_options
from armconv.errors import ConversionError, UsageError
from armconv.files import check_destination, write_file

if TYPE_CHECKING:
    from armconv.api.batch.running import BatchReport, ModelResult

_FIGURES = ("layers", "size", "seconds")
_BRIEF_LENGTH = 72


@click.command()
@click.argument("paths", type=PATH, nargs=-1, metavar="PATH...")
@click.option("-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="Where the files go.")
@click.option("--manifest", type=PATH, metavar="FILE.toml", help="Options for single models.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Models at a time. By default, one a core.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For each model.")
@click.option("--verify", is_flag=True, help="Also compare each file with its source's own framework.")
@click.option("--junit", type=PATH, metavar="OUT.xml", help="Write the results for CI.")
@click.option("--report", "page", type=PATH, metavar="OUT.html", help="Write the results as one page.")
@source_options
@target_options
@click.option("--optimize/--no-optimize", default=True, help="As for convert.")
@click.option("--check/--no-check", default=True, help="As for convert.")
@click.option("--fp16", is_flag=True, help="As for convert.")
@json_option
def batch(
    paths: Sequence[Path],
    folder: Path,
    manifest: Path | None,
    jobs: int | None,
    timeout: float | None,
    junit: Path | None,
    page: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Convert many models in parallel, skipping those that are up to date.

    Each PATH is a model, a folder of models at any depth, or a TOML manifest that lists models:

    \b
      [[model]]
      path = "onnx/detector.onnx"
      input_shapes = { images = [1, 3, 320, 320] }
      output_names = ["boxes", "scores"]

    A model that fails costs only itself, and the exit status is the worst of the models'.

    \b
    Examples:
      armconv batch models -o out --verify
      armconv batch models -o out --manifest models.toml --timeout 300 --junit results.xml
    """
    from armconv.api.batch.planning import plan_batch
    from armconv.api.batch.running import convert_all

    # Only the flags that were typed override a manifest's defaults.
    origin = click.get_current_context().get_parameter_source
    given = {name: value for name, value in options.items() if origin(name) is not ParameterSource.DEFAULT}
    plan = plan_batch(paths, folder, manifest, given)
    sources = [*paths, *filter(None, [manifest]), *(file for model in plan.models for file in model.files)]
    _check_reports([*filter(None, (junit, page))], sources, [folder / model.output for model in plan.models])
    with _stopping_on_sigterm(), _progress_bar(len(plan.models)) as progress:
        report = convert_all(plan, folder, jobs, timeout, progress)
    if junit:
        write_file(junit, _junit(report))
    if page:
        write_file(page, _page(report))
    finish(report, as_json, _show, report.exit_status)


def _check_reports(reports: Sequence[Path], sources: Sequence[Path], outputs: Sequence[Path]) -> None:
    taken = {output.resolve() for output in outputs}
    for report in reports:
        check_destination(report, sources)
        if report.resolve() in taken:
            raise UsageError(f"{report} would be written twice; name another file")
        taken.add(report.resolve())


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """A CI server's way to cancel is treated as Ctrl-C."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        text.warn("The finished models are kept. Run the same command again to go on.")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int, Sequence[str]], None]]:
    if not sys.stderr.isatty():
        yield lambda _done, _at_hand: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    at_hand = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = progress.BarColumn(30), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), at_hand
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, expand=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, names: bar.update(task, completed=done, description=text.printable(", ".join(names)))


def _figures(model: ModelResult) -> list[object]:
    made = model.conversion
    sizes = [made["layer_count"], text.size_in_units(made["size_bytes"])] if made else ["-", "-"]
    return [*sizes, f"{model.seconds:.1f}"]


def _details(model: ModelResult) -> str:
    """All there is to say: why it failed, or what was compared and what to know about the file."""
    made = model.conversion
    if made is None:
        return str(model.error)
    lines = [f"Paired with {model.source}"] if model.weights else []
    lines.append(f"Checked: {made['check']['compared']}" if made["check"] else "Not checked.")
    if verification := made["verification"]:
        lines += [f"Verified: {verification['summary']}", *(f"Warning: {line}" for line in verification["warnings"])]
    return "\n".join([*lines, *(f"Note: {note}" for note in made["notes"])])


def _brief(model: ModelResult) -> str:
    made = model.conversion
    if made is None:
        operators = ", ".join(dict.fromkeys(blocker.operator for blocker in model.blockers))
        line = f"blocked by {operators}" if operators else model.message.partition("\n")[0]
        return line if len(line) <= _BRIEF_LENGTH else f"{line[: _BRIEF_LENGTH - 3]}..."
    verification = made["verification"]
    counts = {"warning": len(verification["warnings"]) if verification else 0, "note": len(made["notes"])}
    words = ["verified" if verification else "checked" if made["check"] else "not checked"]
    return ", ".join(words + [f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count])


def _show(report: BatchReport) -> None:
    for model in report.models:
        if model.exit_status:
            error = model.error
            print_error(ConversionError(f"{model.name}: {error.message}", error.blockers, error.way_out))
            text.warn("")
    rows = ([model.name, model.status, *_figures(model), _brief(model)] for model in report.models)
    text.show_table(["model", "status", *_FIGURES, "details"], rows)
    text.say()
    text.say(f"{report.summary}. The files are in {report.folder}")
    if report.skipped_files:
        text.say(f"Other files, not converted: {len(report.skipped_files)}. --report and --json list them.")


def _junit(report: BatchReport) -> bytes:
    from armconv.report.junit import Case, junit

    def case(model: ModelResult) -> Case:
        if model.exit_status == 0:
            return Case(model.name, "passed", _details(model), model.seconds)
        return Case(model.name, "failure" if model.exit_status == 1 else "error", _details(model), model.seconds)

    return junit("armconv batch", list(map(case, report.models)))


def _page(report: BatchReport) -> bytes:
    from armconv.report.batch_page import ModelRow, batch_page

    rows = [ModelRow(m.name, m.exit_status == 0, m.status, _figures(m), _brief(m), _details(m)) for m in report.models]
    return batch_page(report.summary, _FIGURES, rows, report.skipped_files)
