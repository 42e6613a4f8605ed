"""A document as a self-contained page. Every string that enters the page is escaped here."""

import base64
import html
import io
from collections.abc import Iterable, Mapping
from typing import Any

from sbival.core.formatting import printable
from sbival.documents.model import Document, Figure, Section, Table

BLUE, VERMILION = "#0072B2", "#D55E00"
"""The colours of a pass and of a failure, on the page and in the plots."""
# Images have more pixels than they take up on the page, so that they stay sharp on fine screens.
_DRAWN_DPI, _SHOWN_DPI = 130, 90
# Every rule is under .sbival, so that a notebook around the report keeps its own style.
_STYLE = f"""
.sbival {{ font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 62em; margin: auto; padding: 1em; overflow-wrap: anywhere; text-align: left }}
.sbival header {{ border-left: 8px solid #777; background: #f4f4f4; padding: .7em 1em }}
.sbival header.pass {{ border-color: {BLUE} }}
.sbival header.fail {{ border-color: {VERMILION} }}
.sbival h1 {{ font-size: 1.4em; margin: 0 }}
.sbival h2 {{ font-size: 1.1em; margin: 1.4em 0 .4em }}
.sbival p, .sbival ul {{ margin: .3em 0 }}
.sbival .scroll {{ overflow-x: auto }}
.sbival table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
.sbival th, .sbival td {{ text-align: left; padding: .2em 1.2em .2em 0; min-width: 5em;
  border-bottom: 1px solid #ddd; overflow-wrap: break-word; white-space: pre-wrap }}
.sbival figure {{ margin: 0 }}
.sbival figcaption {{ color: #444 }}
.sbival img {{ max-width: 100%; height: auto }}
"""


def as_page(document: Document, *, in_notebook: bool = False) -> str:
    """Return a whole HTML file, or only the part that a notebook puts in its own page."""
    title = _escaped(document.headline)
    header = f"<h1>{title}</h1><p>{_escaped(document.subheading)}</p>"
    parts: list[Section | Table | Figure] = [*document.parts, *document.figures()]
    parts.append(_settings_table(document.settings))
    sections = (f"<h2>{_escaped(p.title)}</h2>\n{body}\n" for p in parts if (body := _body(p)))
    # The two extra classes stop MathJax from reading dollar signs in names as maths.
    content = (
        f'<style>{_STYLE}</style>\n<div class="sbival mathjax_ignore tex2jax_ignore">\n'
        f'<header class="{_escaped(document.verdict or "")}">{header}</header>\n'
        f"{''.join(sections)}</div>"
    )
    if in_notebook:
        return content
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>sbival: {title}</title>\n</head>\n<body>\n{content}\n</body>\n</html>\n"
    )


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _body(part: Section | Table | Figure) -> str:
    """Return the HTML under a part's title, or "" if the part is empty."""
    if isinstance(part, Figure):
        png = io.BytesIO()
        part.drawing.savefig(png, format="png", dpi=_DRAWN_DPI)
        width = part.drawing.get_figwidth() * _SHOWN_DPI
        return (
            f"<figure><figcaption>{_escaped(part.caption)}</figcaption>"
            f'<img alt="{_escaped(part.title)}" width="{width:.0f}" '
            f'src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"></figure>'
        )
    if isinstance(part, Section):
        return f"<ul>{_elements('li', part.items)}</ul>" if part.items else ""
    if not part.rows:
        return ""
    header, *rows = part.rows
    cells = [_elements("th", header), *(_elements("td", row) for row in rows)]
    table = "\n".join(f"<tr>{row}</tr>" for row in cells)
    footer = _escaped(part.footer(len(rows)))
    return f'<div class="scroll"><table>{table}</table></div><p>{footer}</p>'


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{_escaped(text)}</{tag}>" for text in texts)


def _settings_table(settings: Mapping[str, Any]) -> Table:
    def on_one_line(value: Any) -> str:
        if not isinstance(value, Mapping):
            return str(value)
        return ", ".join(
            f"{key} = ({on_one_line(item)})" if isinstance(item, Mapping) else f"{key} = {item}"
            for key, item in value.items()
        )

    rows = [(name, on_one_line(value)) for name, value in settings.items() if value != {}]
    return Table("To repeat it", [("setting", "value"), *rows] if rows else [])
