"""HTML and XML in which text always stays text: everything that is not `Markup` is escaped."""

from __future__ import annotations

import html


class Markup(str):
    """Text that is already markup."""


def escape(content: object) -> Markup:
    """Turn anything but Markup into markup. Control characters, which XML cannot hold, are spelled out."""
    if isinstance(content, Markup):
        return content
    spelled = (letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in str(content))
    return Markup(html.escape("".join(spelled)))


def element(tag: str, /, *children: object, **attributes: object) -> Markup:
    """Make an element. Write the attribute `class` as `class_`, and `text-anchor` as `text_anchor`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{tag}{pairs}>{''.join(map(escape, children))}</{tag}>")
