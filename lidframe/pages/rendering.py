"""Rendering a template as one HTML file that holds its styles and scripts, and names no directory."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lidframe.corpus.languages import language_name
from lidframe.pages import STATIC_DIRECTORY
from lidframe.pages.audio import describe_location
from lidframe.pages.text import hide_directories, isolate_rtl


def render_template(template: Path, **variables: Any) -> str:
    """Render a template, which may extend `page.html.jinja`. Values are escaped, and lose directories."""
    return _create_environment(template.parent).get_template(template.name).render(**variables)


@cache
def _create_environment(directory: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([directory, Path(__file__).parent, STATIC_DIRECTORY]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize_value,
    )
    environment.filters |= {
        "describe_location": describe_location,
        "isolate_rtl": lambda text: isolate_rtl(hide_directories(text)),
        "language_name": language_name,
    }
    return environment


def _finalize_value(value: object) -> object:
    return value if isinstance(value, Markup | int | float) else hide_directories(str(value))
