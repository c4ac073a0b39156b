"""The frame and the elements of a page that needs no other file, no script and no network."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from armconv.api.report.markup import Markup, element

_STYLE = Markup("""
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --paper: #fff; --line: #d8dee4;
        --good: #1a7f37; --bad: #cf222e; --mark: #0969da; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --faint: #9198a1; --paper: #0d1117; --line: #30363d;
          --good: #3fb950; --bad: #f85149; --mark: #4493f8; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.4rem; } h2 { font-size: 1.1rem; margin-top: 2rem; }
.verdict { border-left: 5px solid; padding: .5rem 1rem; font-weight: 600; }
.good { color: var(--good); } .bad { color: var(--bad); } .faint { color: var(--faint); }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0; border-bottom: 1px solid var(--line); }
th { color: var(--faint); font-weight: 500; white-space: nowrap; }
td { max-width: 28rem; white-space: pre-line; }
summary { cursor: pointer; margin: 1rem 0; }
svg { width: 100%; min-width: 40rem; } svg text { fill: var(--faint); font-size: 12px; }
""")
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(title: str, *contents: Markup) -> bytes:
    """The bytes of a whole HTML page."""
    head = element("head", _HEAD, element("title", title), element("style", _STYLE))
    body = element("body", element("h1", title), *contents)
    return f"<!doctype html>\n{element('html', head, body, lang='en')}\n".encode()


def banner(passed: bool, text: str) -> Markup:
    """The page's verdict, in green or red."""
    return element("p", text, class_=f"verdict {'good' if passed else 'bad'}")


def status(passed: bool, text: str) -> Markup:
    """A word in green or red, for a table's cell."""
    return element("strong", text, class_="good" if passed else "bad")


def section(heading: str, *contents: Markup) -> Markup:
    """Contents under a heading."""
    return element("section", element("h2", heading), *contents)


def bullets(lines: Iterable[object]) -> Markup:
    """An unordered list."""
    return element("ul", *(element("li", line) for line in lines))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A table that scrolls sideways where it is too wide."""
    head = element("thead", element("tr", *(element("th", heading) for heading in headings)))
    body = element("tbody", *(element("tr", *(element("td", cell) for cell in row)) for row in rows))
    return element("div", element("table", head, body), class_="scroll")
