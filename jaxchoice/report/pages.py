"""Summaries and figures as self-contained HTML without scripts."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jaxchoice.report.cells import TextTable, format_cell


@dataclass(frozen=True)
class Section:
    """A titled part of a page, with any of a `Summary`, a figure and prose."""

    name: str
    summary: Any = None
    figure: Any = None
    paragraphs: Sequence[str] = ()
    specification: Mapping[str, str] = field(default_factory=dict)


def render_fragment(summary: Any) -> str:
    """Return HTML for a notebook, which inherits its colours and fonts."""
    return _get_template_environment().get_template("fragment.html").render(summary=summary)


def render_page(
    title: str, sections: Sequence[Section], conventions: Mapping[str, str], generator: str
) -> str:
    """Return a complete HTML document. `generator` names the software and its version.

    Without a `generator`, the page has no header.
    """
    template = _get_template_environment().get_template("page.html")
    return template.render(
        title=title, sections=sections, conventions=conventions, generator=generator
    )


@cache
def _get_template_environment() -> Environment:
    """Return the Jinja environment, which escapes every value."""
    environment = Environment(
        loader=PackageLoader("jaxchoice.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": format_cell,
        "text_table": TextTable.from_frame,
        "image": _encode_image,
    }
    return environment


def _encode_image(figure: Any) -> str:
    """Return a PNG data URI, whose size does not grow with the number of points drawn."""
    from jaxchoice.report.figures import render_png

    return "data:image/png;base64," + base64.b64encode(render_png(figure, dpi=170)).decode()
