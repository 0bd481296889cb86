"""Renders sections as one HTML document that opens offline.

Jinja escapes all text, and the content security policy allows only the embedded scripts.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup
lazy import vl_convert

from flowvax._version import __version__
from flowvax.report import blocks
from flowvax.report.blocks import Block, Chart, HtmlOnly, Section, Slider
from flowvax.report.formatting import escape_control_characters, format_cell

_VEGA_LITE_VERSION = "6.1"
_VEGA_EXPORTS = "window.vegaEmbed = vegaEmbed;"
# A command in backticks, or an option. Paragraphs show these as code.
_INLINE_CODE_PATTERN = re.compile(
    r"`?((?<=`)(?:flowvax|train|synth)[a-z -]*(?=`)|\B--[a-z][a-z-]+)`?"
)
_IFRAME = Markup(
    '<iframe title="{title}" srcdoc="{document}" style="width:100%;height:720px;border:0"></iframe>'
)


def render_document(
    sections: Sequence[Section], *, title: str, subtitle: str = "", embedded: bool = False
) -> str:
    """Render a complete HTML document. An `embedded` one has no header, navigation or footer."""
    scripts = []
    if any(_needs_vega(block) for section in sections for block in section.blocks):
        scripts.append(_bundle_vega())
    scripts.append(_read_asset("report.js"))
    return _load_template().render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        embedded=embedded,
        version=__version__,
        style=_read_asset("report.css"),
        scripts=scripts,
        script_hashes=[_hash_script(script) for script in scripts],
    )


def render_iframe(sections: Sequence[Section], *, title: str) -> str:
    """Render an iframe, which isolates the document's styles from those of a notebook."""
    document = render_document(sections, title=title, embedded=True)
    return str(_IFRAME.format(title=escape_control_characters(title), document=document))


def _needs_vega(block: Block) -> bool:
    if isinstance(block, HtmlOnly):
        return _needs_vega(block.block)
    return isinstance(block, Chart | Slider)


def _read_asset(name: str) -> Markup:
    return Markup(files("flowvax.report").joinpath("assets", name).read_text("utf-8"))


@cache
def _bundle_vega() -> Markup:
    return Markup(vl_convert.javascript_bundle(_VEGA_EXPORTS, _VEGA_LITE_VERSION))


def _hash_script(script: str) -> str:
    """Return the base64 SHA-256 digest by which the content security policy allows `script`."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _escape_strings(value: Any) -> Any:
    """Escape the control characters of every string in `value`, except in trusted markup.

    They could reorder a line of text, or make an exported SVG file invalid.
    """
    match value:
        case Markup():
            return value
        case str():
            return escape_control_characters(value)
        case dict():
            return {key: _escape_strings(item) for key, item in value.items()}
        case list() | tuple():
            return [_escape_strings(item) for item in value]
    return value


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_escape_strings,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    environment.globals["blocks"] = blocks
    environment.tests["instance"] = isinstance
    environment.filters |= {
        "asdict": asdict,
        "encode_base64": _encode_base64,
        "escape_strings": _escape_strings,
        "format_cell": format_cell,
        "split_inline_code": _INLINE_CODE_PATTERN.split,
    }
    return environment.from_string(str(_read_asset("page.html")))
