"""The sections that describe the public data sets."""

from collections.abc import Iterable

from flowvax.report.blocks import Section, Table
lazy from flowvax.datasets.catalogue import DataSet


def build_dataset_sections(data_sets: Iterable[DataSet]) -> list[Section]:
    """Build one section for each data set."""
    sections = []
    for data_set in data_sets:
        properties = {
            "Publisher": data_set.publisher,
            "Citation": data_set.citation,
            "Terms": data_set.terms,
            "Known issues": "\n".join(data_set.known_issues),
            "Used by": ", ".join(data_set.papers),
            "Source": data_set.download_instructions,
        }
        rows = [(name, text) for name, text in properties.items() if text]
        table = Table(("", ""), rows, left_aligned=(0, 1))
        sections.append(Section(f"{data_set.name}: {data_set.title}", [table]))
    return sections
