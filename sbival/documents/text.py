"""A document as text for the terminal. Control characters in users' text are spelled out."""

import textwrap

from tabulate import tabulate

from sbival.core.formatting import printable
from sbival.documents.model import Document, Section, Table

_WIDTH = 100


def as_text(document: Document) -> str:
    """Return the headline, the lists and the tables."""
    headline = printable(document.headline) if document.compact else _wrapped(document.headline)
    blocks = [_table(p) if isinstance(p, Table) else _section(p) for p in document.parts]
    blocks.insert(document.headline_after, f"{headline}\n{printable(document.subheading)}".rstrip())
    return ("\n" if document.compact else "\n\n").join(filter(None, blocks))


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    indents: dict = {"initial_indent": first, "subsequent_indent": rest}
    return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False, **indents)


def _section(section: Section) -> str:
    if section.bare or not section.items:
        return "\n".join(map(printable, section.items))
    bullets = (_wrapped(item, "  - ", "    ") for item in section.items)
    return "\n".join([printable(section.title), *bullets])


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    shown = table.rows[1:][: table.most_printed]
    cells = [[printable(cell) for cell in row] for row in (table.rows[0], *shown)]
    columns = tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
    body = textwrap.indent(f"{columns}\n{printable(table.footer(len(shown)))}".rstrip(), "  ")
    return body if table.bare else f"{printable(table.title)}\n{body}"
