"""Writes a table as LaTeX, in which all text is escaped."""

import re
from collections.abc import Sequence
from itertools import batched

from flowvax.errors import CONTROL_CHARACTER_ESCAPES

_CONTROL_ESCAPES = str.maketrans(CONTROL_CHARACTER_ESCAPES | {"\n": " "})
_MATH_COMMANDS = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≈∞",
        re.findall(
            r"\w+",
            "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
            "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi "
            "Omega leq geq approx infty",
        ),
        strict=True,
    )
)
# pdfLaTeX stops at most characters beyond the Latin alphabets.
_NON_LATIN_PATTERN = re.compile(r"[^\x00-\u017f\u2013\u2014]")
_LIGATURE_PATTERN = re.compile(r"([-`'!?,])(?=[-`',])")
# More columns than these would not fit the width of a page.
_MAIN_COLUMN_COUNT = 2
_MAX_OTHER_COLUMN_COUNT = 3
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After `\\` or a rule, these would be read as arguments.
        **{character: f"{{{character}}}" for character in "[]*"},
        **{each: rf"\ensuremath{{\{name}}}" for each, name in _MATH_COMMANDS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def escape_latex(text: str) -> str:
    r"""Return LaTeX that prints `text`.

    >>> print(escape_latex(r"50% of \input{a_b}"))
    50\% of \textbackslash{}input\{a\_b\}
    """
    text = text.translate(_CONTROL_ESCAPES).translate(_LATEX_ESCAPES)
    return _NON_LATIN_PATTERN.sub(_format_non_latin, _LIGATURE_PATTERN.sub(r"\1{}", text))


def _format_non_latin(match: re.Match[str]) -> str:
    """Print the character with XeLaTeX and LuaLaTeX, and its code point with pdfLaTeX."""
    return rf"\ifdefined\Umathcode {match[0]}\else(U+{ord(match[0]):04X})\fi{{}}"


def format_latex_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], caption: str, comments: Sequence[str]
) -> str:
    """Return a floating table in the style of booktabs, followed by a line for each comment.

    A wide table is divided into parts, each of which repeats the first column.
    """
    other_columns = range(1 + _MAIN_COLUMN_COUNT, len(header))
    parts = [
        range(1, 1 + _MAIN_COLUMN_COUNT),
        *batched(other_columns, _MAX_OTHER_COLUMN_COUNT, strict=False),
    ]
    tabulars = (
        _format_tabular([[row[index] for index in (0, *part)] for row in (header, *rows)])
        for part in parts
    )
    lines = [
        r"\begin{table}",
        r"  \centering\small",
        rf"  \caption{{{escape_latex(caption)}}}",
        "\n  \\par\\medskip\n".join(tabulars),
        r"\end{table}",
        *(f"% {escape_latex(comment)}" for comment in comments),
    ]
    return "\n".join(lines) + "\n"


def _format_tabular(cells: Sequence[Sequence[str]]) -> str:
    header, *rows = (f"    {' & '.join(map(escape_latex, row))} \\\\" for row in cells)
    lines = [
        rf"  \begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        r"    \toprule",
        header,
        r"    \midrule",
        *rows,
        r"    \bottomrule",
        r"  \end{tabular}",
    ]
    return "\n".join(lines)
