"""A document's blocks as text, HTML or Markdown. A block holds only plain text."""

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple


class Heading(NamedTuple):
    """The first one is the document's title."""

    text: str
    level: int = 2


class Paragraph(NamedTuple):
    """Running text."""

    text: str


class Bullets(NamedTuple):
    """A list."""

    items: Sequence[str]


class Code(NamedTuple):
    """Lines that keep their breaks."""

    text: str


class Table(NamedTuple):
    """Rows of cells, the first of them a header unless it is blank."""

    rows: Sequence[Sequence[str]]


Block = Heading | Paragraph | Bullets | Code | Table

_WIDTH = 88
# All that Markdown could read as markup, mathematics or a link. An underscore within a
# word is harmless.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&$~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 54em;
  margin: 2em auto; padding: 0 1.2em; overflow-wrap: break-word }
h1 { font-size: 1.7em; margin-bottom: .3em }
h2 { font-size: 1.15em; margin-top: 1.6em; border-bottom: 1px solid #99a }
h2, h3, h2 + p { break-after: avoid }
table { border-collapse: collapse; margin: .8em 0; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .2em 1.4em .2em 0;
  border-bottom: 1px solid #dde }
td.long { overflow-wrap: anywhere }
td.short { white-space: nowrap }
thead th { border-bottom-color: #556 }
tr, li { break-inside: avoid }
pre { background: #f4f5f7; padding: .7em; font-size: .8em; white-space: pre-wrap }
@media print { body { font-size: 10pt; margin: 0; max-width: none } }
@page { margin: 18mm }
"""


def as_text(blocks: Sequence[Paragraph | Table]) -> str:
    """Lay paragraphs and tables out for a terminal."""

    def text(block: Paragraph | Table) -> str:
        if isinstance(block, Paragraph):
            return textwrap.fill(block.text, _WIDTH, break_on_hyphens=False)
        widths = [max(map(len, column)) for column in zip(*block.rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in block.rows)
        return "\n".join(lines)

    return "\n\n".join(map(text, blocks))


def as_html_fragment(blocks: Sequence[Block]) -> str:
    """Return HTML for a notebook."""
    body = "".join(_html(block, ' style="text-align:left"') for block in blocks)
    # The two classes keep MathJax from reading a user's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def as_html_page(blocks: Sequence[Block]) -> str:
    """Return a whole page, which reads the same in whatever encoding it is saved."""
    title = next(block.text for block in blocks if isinstance(block, Heading))
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n"
        + "\n".join(map(_html, blocks))
        + "\n</body>\n</html>\n"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def as_markdown(blocks: Sequence[Block]) -> str:
    """Return Markdown, with GitHub's tables."""
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _html(block: Block, cell_style: str = "") -> str:
    def cell(text: str, tag: str) -> str:
        kind = (
            ' class="short"' if len(text) <= 12 else ' class="long"' * (len(text) > 40)
        )
        return f"<{tag}{cell_style or kind}>{escape(text)}</{tag}>"

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(cell(text, tag) for text in cells)}</tr>\n"

    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(text):
            return f"<p>{escape(text)}</p>"
        case Bullets(items):
            return (
                "<ul>\n" + "".join(f"<li>{escape(i)}</li>\n" for i in items) + "</ul>"
            )
        case Code(text):
            return f"<pre>{escape(text)}</pre>"
        case Table(rows):
            head = f"<thead>{row(rows[0], 'th')}</thead>" if any(rows[0]) else ""
            body = "".join(row(cells, "td") for cells in rows[1:])
            return f"<table>{head}<tbody>\n{body}</tbody></table>"


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_literal(text)}"
        case Paragraph(text):
            return _literal(text)
        case Bullets(items):
            return "\n".join(f"- {_literal(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}text\n{text}\n{fence}"
        case Table(rows):
            lines = [f"| {' | '.join(map(_literal, cells))} |" for cells in rows]
            return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _literal(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()))
