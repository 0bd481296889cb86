"""The manual's commands and examples produce their output, and the names in it exist.

Each page runs in its own directory, with inputs that are generated from their file names. A comment
before a code block changes that: `<!-- file: NAME -->` saves it, and `<!-- not run: WHY -->` skips
it. A new command or example needs a check in `documented_outputs`.
"""

import gzip
import re
import shlex
from functools import cache, partial
from itertools import groupby, pairwise
from pathlib import Path

import polars as pl
import pytest
import typer
from markdown_it import MarkdownIt

import flowvax
from flowvax.cli.app import app
from flowvax.sources.capture.simulated import write_capture
from scripts import generate_command_reference
from tests import factories
from tests.cli.runner import run_command
from tests.documented_outputs import COMMAND_CHECKS, EXAMPLE_CHECKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAM = typer.main.get_command(app)
# Appended to a command to shorten its run time.
FAST_OPTIONS = {
    "audit": ["--rows=20", "--queries=20", "--no-gan", "--no-poisoning"],
    "demo": ["--scale=0.05"],
    "synth": ["--steps=20"],
}

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def find_inline_tokens(page, *token_types):
    children = (child for token in parse_page(page) for child in token.children or ())
    return [child for child in children if child.type in token_types]


def list_anchors(page):
    token_pairs = pairwise(parse_page(page))
    titles = (token.content for previous, token in token_pairs if previous.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def list_code_words(page):
    spans = (span.content for span in find_inline_tokens(page, "code_inline"))
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def iter_code_blocks(page):
    """Yield the comment before each code block, its language and its text."""
    for previous, token in pairwise(parse_page(page)):
        if token.type in ("fence", "code_block"):
            comment = re.fullmatch(r"<!-- (.*) -->\s*", previous.content, re.DOTALL)
            yield comment[1] if comment else "", token.info, token.content


def iter_commands(script):
    """Yield the arguments of each `flowvax` in `script`, and the target of its `>` or None."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"(^|\| )flowvax ", line.strip()):
            continue
        for _, words in groupby(shlex.split(line, comments=True), lambda word: word == "|"):
            match list(words):
                case ["flowvax", *arguments, ">", redirect_path]:
                    yield arguments, redirect_path
                case ["flowvax", *arguments]:
                    yield arguments, None


def list_option_names(command):
    """Return the option names of `command` and of its subcommands."""
    names = {"--help"}
    for parameter in command.params:
        spellings = (*parameter.opts, *parameter.secondary_opts)
        names.update(name for name in spellings if name.startswith("-"))
    if isinstance(command, typer.core.TyperGroup):
        for subcommand in command.commands.values():
            names |= list_option_names(subcommand)
    return names


@cache
def simulate_day():
    return flowvax.simulate(1, 0.05)


def create_input(name, model):
    """Create the file `name` in the format of its suffix, unless it exists or is no file name."""
    path = Path(name.replace("*", "1"))
    if path.exists() or path.is_absolute():
        return
    if name.endswith("/"):
        path /= "conn.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    day = simulate_day()
    if path.suffix == ".fvx":
        model.save(path)
    elif path.suffix == ".parquet":
        day.write_parquet(path)
    elif ".pcap" in path.suffixes:
        write_capture(day.filter(pl.col("src_packets") + pl.col("dst_packets") < 100), path)
    elif {".log", ".csv", ".txt"} & set(path.suffixes):
        text = factories.make_zeek_log(day) if ".log" in path.suffixes else day.write_csv()
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def run_documented_command(words, model):
    """Create the command's inputs, run it, check its output, and return what it printed."""
    for previous, word in pairwise(words):
        if previous not in ("-o", "--output", "--save"):
            create_input(word, model)
    name, *arguments = [*words, *FAST_OPTIONS.get(words[0], ())]
    result = run_command(shlex.join([name, *arguments]))
    allowed_statuses = (0, 1) if "--fail-under" in arguments else (0,)
    assert result.status in allowed_statuses, (words, result.err)
    parsed_arguments = PROGRAM.commands[name].make_context(name, arguments).params
    COMMAND_CHECKS[name](parsed_arguments, result)
    return result.out


@for_each_page
def test_commands_and_examples_produce_their_output(page, tmp_path, monkeypatch, capsys, log_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(flowvax, "train", partial(flowvax.train, **factories.FAST_TRAINING_OPTIONS))
    example_variables = {}
    for comment, language, text in iter_code_blocks(page):
        if comment.startswith("file: "):
            Path(comment.removeprefix("file: ")).write_text(text, "utf-8")
        elif comment.startswith("not run: ") or language == "text":
            continue
        elif language == "python":
            for name in re.findall(r'(?:read|load)\("([^"]+)"', text):
                create_input(name, log_model)
            exec(compile(text, page.name, "exec"), example_variables)
        else:
            for words, redirect_path in iter_commands(text):
                output = run_documented_command(words, log_model)
                if redirect_path:
                    Path(redirect_path).write_text(output, "utf-8")
    if example_variables or page.name in EXAMPLE_CHECKS:
        EXAMPLE_CHECKS[page.name](example_variables, capsys.readouterr().out)


@for_each_page
def test_documented_commands_and_options_exist(page):
    scripts = (text for _, language, text in iter_code_blocks(page) if language != "text")
    command_lines = [words for script in scripts for words, _ in iter_commands(script)]
    for span in find_inline_tokens(page, "code_inline"):
        words = re.split(r"[\s\[\]/]+", span.content)
        if words[0] == "flowvax" and len(words) > 1 and not words[1].isupper():
            command_lines.append(words[1:])
        elif words[0] in PROGRAM.commands or words[0].startswith("--"):
            command_lines.append(words)
    for words in command_lines:
        command = PROGRAM if words[0].startswith("--") else PROGRAM.commands[words[0]]
        options = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert options <= list_option_names(command), words


def test_reference_lists_every_python_name():
    assert set(flowvax.__all__) - list_code_words(ROOT / "docs/reference.md") == set()


def test_command_reference_is_current():
    page_text = generate_command_reference.PAGE_PATH.read_text("utf-8")
    assert page_text == generate_command_reference.render_page(), "run `make docs`"


def test_command_reference_lists_every_command_and_option():
    documented_words = list_code_words(generate_command_reference.PAGE_PATH)
    assert {*PROGRAM.commands, *list_option_names(PROGRAM)} - documented_words == set()


def test_readme_links_every_page():
    targets = {link.attrs["href"] for link in find_inline_tokens(PAGES[0], "link_open")}
    assert {f"docs/{page.name}" for page in PAGES[1:]} - targets == set()


@for_each_page
def test_relative_links_resolve(page):
    for link in find_inline_tokens(page, "link_open", "image"):
        target, _, anchor = (link.attrs.get("href") or link.attrs["src"]).partition("#")
        if "://" in target:
            continue
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), (target, anchor)
