"""Asks the support rules on behalf of a rewrite."""

from __future__ import annotations

from typing import Any

from armconv.backends.support import refusals
from armconv.graph import Layer
from armconv.lowering.rewriting import Site
from armconv.targets import Target


def refusing_backend(layer: Layer, target: Target) -> str | None:
    """The first of the backends that the file is meant for that does not take this layer."""
    return next((backend for backend in target.backends if refusals(layer, backend, target.release)), None)


def is_refused(site: Site[Any]) -> bool:
    return refusing_backend(site.layer, site.target) is not None
