"""A document's blocks as text, HTML or Markdown. A block holds only plain text."""

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import Any

# An HTML tag and its content. h1, h2, p and pre hold a text, and ul a list of them. A
# table holds rows of cells, the first of them a header unless it is blank.
Block = tuple[str, Any]

_WIDTH = 88
# All that Markdown could read as markup, mathematics, a link or the start of a list. An
# underscore within a word is harmless.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&$~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE
)
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)")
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
@media screen { table { display: block; overflow-x: auto } }
@media (max-width: 30em) { table { font-size: .7em } th, td { padding-right: .5em } }
@media print { body { font-size: 10pt; margin: 0; max-width: none } }
@page { margin: 18mm }
"""


def as_text(blocks: Sequence[Block]) -> str:
    """Lay paragraphs and tables out for a terminal."""

    def text(tag: str, content: Any) -> str:
        if tag != "table":
            return textwrap.fill(content, _WIDTH, break_on_hyphens=False)
        widths = [max(map(len, column)) for column in zip(*content, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in content)
        return "\n".join(lines)

    return "\n\n".join(text(*block) for block in blocks)


def as_html_fragment(blocks: Sequence[Block]) -> str:
    """Return HTML for a notebook."""
    body = "".join(_html(block, ' style="text-align:left"') for block in blocks)
    # The two classes keep MathJax from reading a user's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def as_html_page(blocks: Sequence[Block]) -> str:
    """Return a whole page, which reads the same in whatever encoding it is saved."""
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(blocks[0][1])}</title>\n<style>{_STYLE}</style>\n</head>\n"
        + "\n".join(["<body>", *map(_html, blocks), "</body>", "</html>", ""])
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def as_markdown(blocks: Sequence[Block]) -> str:
    """Return Markdown, with GitHub's tables."""
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _html(block: Block, cell_style: str = "") -> str:
    def cell(text: str, tag: str) -> str:
        kind = "short" if len(text) <= 12 else "long" if len(text) > 24 else "plain"
        style = cell_style or f' class="{kind}"'
        return f"<{tag}{style}>{escape(text)}</{tag}>"

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(cell(text, tag) for text in cells)}</tr>\n"

    tag, content = block
    if tag == "table":
        head = f"<thead>{row(content[0], 'th')}</thead>" if any(content[0]) else ""
        body = "".join(row(cells, "td") for cells in content[1:])
        return f"<table>{head}<tbody>\n{body}</tbody></table>"
    if tag == "ul":
        return "<ul>\n" + "".join(f"<li>{escape(i)}</li>\n" for i in content) + "</ul>"
    return f"<{tag}>{escape(content)}</{tag}>"


def _markdown(block: Block) -> str:
    tag, content = block
    if tag == "table":
        lines = [f"| {' | '.join(map(_literal, cells))} |" for cells in content]
        return "\n".join([lines[0], "|---" * len(content[0]) + "|", *lines[1:]])
    if tag == "ul":
        return "\n".join(f"- {_literal(item)}" for item in content)
    if tag == "pre":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
        return f"{fence}text\n{content}\n{fence}"
    return {"h1": "# ", "h2": "## ", "p": ""}[tag] + _literal(content)


def _literal(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(text.splitlines()).strip())
    return _LIST_MARK.sub(r"\1\\\2", escaped)
