"""`Report` and `write_report`: results as one HTML page."""

from collections.abc import Iterable
from pathlib import Path

from flowvax.files import PathLike, write_atomically
from flowvax.report.compose import compose_report
from flowvax.report.formatting import format_list
from flowvax.report.html import render_document, render_iframe
from flowvax.report.sections.provenance import build_provenance_section

_MAX_SUBTITLE_FILES = 4


class Report:
    """The HTML report of some results. A notebook displays it, as it does each result.

    Parameters
    ----------
    *results
        Each is a `Model`, a `Generator`, a `Section`, an object with a `sections()` method, or the
        return value of `hunt`, `inspect`, `evaluate`, `audit`, `compare` or `explain_model`. None
        is skipped.
    title
        The page's heading. By default, it names the type of result.
    subtitle
        The line below the heading. By default, it lists the names of `inputs`.
    command
        The command line that repeats the run.
    inputs
        The files that the run read. The page lists their sizes and SHA-256 digests.

    Raises
    ------
    TypeError
        If a result has any other type.
    """

    def __init__(
        self,
        *results: object,
        title: str = "",
        subtitle: str = "",
        command: str = "",
        inputs: Iterable[PathLike] = (),
    ) -> None:
        paths = list(dict.fromkeys(map(Path, inputs)))
        default_title, self.sections = compose_report(results)
        self.title = title or default_title
        self.subtitle = subtitle or format_list((path.name for path in paths), _MAX_SUBTITLE_FILES)
        self._provenance = build_provenance_section(command, paths)

    def to_html(self) -> str:
        """Return the report as an HTML document that opens offline."""
        sections = [*self.sections, self._provenance]
        return render_document(sections, title=self.title, subtitle=self.subtitle)

    def to_iframe(self) -> str:
        """Return the results' sections as an iframe element, to embed in another page."""
        return render_iframe(self.sections, title=self.title)

    def _repr_html_(self) -> str:
        return self.to_iframe()


def write_report(
    path: PathLike,
    *results: object,
    title: str = "",
    subtitle: str = "",
    command: str = "",
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write the `Report` of some results as one HTML file that opens offline.

    Parameters
    ----------
    path
        The file to write. It is replaced only once the new one is complete.
    *results
        Models, generators, sections and other results, as for `Report`.
    title
        The page's heading. By default, it names the type of result.
    subtitle
        The line below the heading. By default, it lists the names of `inputs`.
    command
        The command line that repeats the run.
    inputs
        The files that the run read. The page lists their sizes and SHA-256 digests.
    """
    report = Report(*results, title=title, subtitle=subtitle, command=command, inputs=inputs)
    # A file name that is not valid UTF-8 contains surrogates, which cannot be encoded.
    content = report.to_html().encode(errors="backslashreplace")
    with write_atomically(path) as file:
        file.write(content)
