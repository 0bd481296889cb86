import pytest

from flowvax.comparison.latex import escape_latex, format_latex_table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("β-VAE", r"\ensuremath{\beta}-VAE"),
        ("--no-harden", "-{}-no-harden"),
        ("森", r"\ifdefined\Umathcode 森\else(U+68EE)\fi{}"),
        ("café", "café"),
    ],
)
def test_names_become_text_that_pdflatex_prints(text, expected):
    assert escape_latex(text) == expected


def test_wide_table_is_divided_and_repeats_the_first_column():
    table = format_latex_table(list("Mabcdef"), [list("m123456")], "Caption", [])
    rows = [line.strip(" \\") for line in table.splitlines() if line.startswith("    m")]
    assert rows == ["m & 1 & 2", "m & 3 & 4 & 5", "m & 6"]
