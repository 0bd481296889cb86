"""The document model of terminal output and of the HTML report.

A document is a list of `Section`, and a section is a list of blocks. Every string is rendered as
text; only `SvgImage.svg` is markup. Captions appear only in HTML.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from flowvax.notebook import NotebookDisplayMixin

type Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header.

    Attributes
    ----------
    columns
        The header. It is omitted if every name is empty.
    rows
        The cells. Integers get thousands separators; other values go through `str`.
    left_aligned
        The indices of the left-aligned columns. The others are right-aligned.
    title
        The text above the table.
    caption
        The text below the table.
    collapsed
        In HTML, whether only the title shows until it is clicked.
    narrow
        In HTML, whether the table may share a row with a chart.
    max_terminal_rows
        In the terminal, the number of rows after which the rest are counted.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    left_aligned: Sequence[int] = (0,)
    title: str = ""
    caption: str = ""
    collapsed: bool = False
    narrow: bool = False
    max_terminal_rows: int | None = None


@dataclass(frozen=True)
class Chart:
    """A Vega-Lite `spec`, as built by the functions in `charts`.

    The terminal prints `text_alternative` instead of the chart, or nothing if it is None. In HTML,
    a chart that `is_wide` has a row to itself.
    """

    title: str
    spec: dict[str, Any]
    caption: str = ""
    text_alternative: str | Table | None = None
    is_wide: bool = False


@dataclass(frozen=True)
class SvgImage:
    """An SVG document, such as `ConceptLattice.to_svg()`. As an image, it cannot run scripts."""

    title: str
    svg: str
    caption: str = ""


@dataclass(frozen=True)
class Code:
    """Preformatted text."""

    text: str


@dataclass(frozen=True)
class Notes:
    """Highlighted warnings. Commands print these to standard error, so the terminal omits them."""

    items: Sequence[str]


@dataclass(frozen=True)
class Metric:
    """A headline number, already formatted as `value`."""

    name: str
    value: str
    detail: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class MetricGroup:
    """A row of headline numbers."""

    items: Sequence[Metric]


@dataclass(frozen=True)
class Definition:
    """A short `term`, its `text`, and secondary lines of `details`."""

    term: str
    text: str
    details: Sequence[str] = ()
    tone: Tone = "plain"


@dataclass(frozen=True)
class DefinitionList:
    """Terms, each beside its text."""

    items: Sequence[Definition]


@dataclass(frozen=True)
class SliderStep:
    """One position of a slider. `points` has the (x, y) to mark on each of the slider's charts."""

    label: str
    metrics: Sequence[Metric]
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Slider:
    """A range input that selects one of `steps`. Each chart needs `charts.add_slider_marker`."""

    title: str
    end_labels: tuple[str, str]
    steps: Sequence[SliderStep]
    initial_index: int
    charts: Sequence[Chart]


@dataclass(frozen=True)
class HtmlOnly:
    """A `block` that the terminal omits."""

    block: Block


# A string is a paragraph. Its line feeds break lines only in the terminal.
type Block = (
    str | Table | Chart | SvgImage | Code | Notes | MetricGroup | DefinitionList | Slider | HtmlOnly
)


@dataclass(frozen=True)
class Section(NotebookDisplayMixin):
    """A heading and its blocks.

    In HTML, consecutive charts are laid out side by side where they fit. The terminal omits a
    section that is `html_only`, or that has no block for it to print.
    """

    title: str
    blocks: Sequence[Block]
    html_only: bool = False


@runtime_checkable
class SupportsSections(Protocol):
    """A result that builds its own sections, because this package cannot import its class."""

    def sections(self) -> list[Section]: ...
