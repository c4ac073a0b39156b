"""Writes where a network comes from into its record, and compares a source with a file's record."""

from __future__ import annotations

import dataclasses

from armconv import __version__
from armconv.api.sources.opening import Source
from armconv.base.options.groups import TaskOptions
from armconv.ir.graph import Network
from armconv.ir.graph.record import Provenance, own_precision

# Of a SHA-256, in a message.
_SHOWN_DIGITS = 12


def record_source(network: Network, source: Source, scheme: str | None = None, aims: TaskOptions | None = None) -> None:
    """Record that this armconv makes a file from the source, perhaps in a scheme. The compiler adds the target.

    A .armnn file with a record keeps the model that it was first made from, to which its frames and names refer,
    and its task, unless `aims` has another.
    """
    earlier = network.record.provenance or Provenance(version=__version__, precision=own_precision(network))
    provenance = dataclasses.replace(
        earlier,
        version=__version__,
        source=earlier.source if source.provenance else source.identity,
        precision=scheme or earlier.precision,
        task=(aims and aims.task) or earlier.task,
        min_snr=aims.min_snr if aims else earlier.min_snr,
    )
    network.record = dataclasses.replace(network.record, provenance=provenance)


def difference_from_record(source: Source, written: Network) -> str | None:
    """A sentence that says that the file was made from another model than this source, if that is known."""
    recorded = written.record.provenance and written.record.provenance.source
    given = source.provenance.source if source.provenance else source.identity
    if not recorded or not given or recorded.sha256 == given.sha256:
        return None
    old = recorded.sha256[:_SHOWN_DIGITS]
    new = given.sha256[:_SHOWN_DIGITS]
    if recorded.name == given.name:
        return (
            f"{given.name!r} is not the one that the file was made from: its SHA-256 starts {new}, not {old}. "
            "If the model has changed, convert it again."
        )
    return f"The file was made from {recorded.name!r} (SHA-256 {old}), not from {given.name!r} ({new})."
