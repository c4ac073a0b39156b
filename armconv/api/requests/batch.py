"""What `batch` takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from armconv.api.requests.convert import ConversionOptions
from armconv.base.files import PathLike
from armconv.base.options.declaring import arguments
from armconv.base.options.values import Count, File, Seconds
from armconv.base.progress import Progress, silent


@arguments
class BatchRequest(ConversionOptions):
    """The arguments of `batch`."""

    paths: PathLike | Sequence[PathLike]
    output: PathLike
    _: KW_ONLY
    manifest: File = File("Options for single models.", metavar="FILE.toml")
    jobs: Count[int | None] = Count("Models at a time. By default, one a core.", short_flag="-j")
    timeout: Seconds = Seconds("For each model.")
    junit: File = File("Write the results for CI.", metavar="OUT.xml")
    report: File = File("Write the results as one page.", metavar="OUT.html")
    progress: Progress = silent

    def __post_init__(self) -> None:
        """Leave the rules between options to each model's own request, as a manifest may add to these."""
