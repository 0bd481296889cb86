"""The options of `flowvax.read`, declared once for every command that takes INPUT."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import flowvax
from flowvax.cli.option_groups import Command, add_option_group

_ANNOTATIONS = {
    "format": Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME|TOML",
            help="Read the input as this format instead of detecting it. Give a name such as "
            "zeek, suricata, netflow or table, or the file of your own definition, which "
            "`inspect --print-format` drafts.",
        ),
    ],
    "label": Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The name of the label column. By default, it is detected."
        ),
    ],
    "benign": Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE", help="A label value that means benign. Repeat the option for several."
        ),
    ],
    "rules": Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A file of rules that label flows by address, port and time. Repeat the option "
            "for several.",
        ),
    ],
    "time_zone": Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="The time zone of timestamps that have no offset, such as Europe/Prague or "
            "+02:00. The default is UTC.",
        ),
    ],
    "profile": Annotated[
        Path | None,
        typer.Option(
            "--profile",
            metavar="TOML",
            help="A profile that says what each column means. `inspect --print-profile` prints "
            "one to edit.",
        ),
    ],
    "active_timeout": Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="For packets: split flows that last longer than this. The default is 3600.",
        ),
    ],
    "idle_timeout": Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="For packets: end a flow after this long without a packet. By default, Zeek's "
            "timeout for each protocol applies.",
        ),
    ],
    "max_flows": Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="For packets: the maximum number of open flows. The default is 1000000.",
        ),
    ],
}
_LABEL_OPTIONS = ("label", "benign", "rules")
# The options that `flowvax.read` takes together as `limits`, and the keyword of `Limits` for each.
_LIMIT_KEYWORDS = {"active_timeout": "active", "idle_timeout": "idle", "max_flows": "max_flows"}


@dataclass(frozen=True)
class Reader:
    """Calls `flowvax.read` with the `keywords` that the reading options set."""

    keywords: dict[str, Any]

    def __call__(self, sources: str | list[str]) -> flowvax.Flows:
        return flowvax.read(sources, **self.keywords)

    def list_option_paths(self) -> list[Path]:
        """Return the files of `--rules`, `--profile` and `--format`, which are inputs too."""
        values = [
            *(self.keywords.get("rules") or ()),
            self.keywords["profile"],
            self.keywords["format"],
        ]
        return [Path(value) for value in values if value and Path(value).is_file()]

    def list_paths(self, *inputs: flowvax.Flows) -> list[Path]:
        """Return the files of `inputs`, and then those of the options."""
        return [*(path for flows in inputs for path in flows.paths), *self.list_option_paths()]


def add_read_options(include_labels: bool = True) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `read` parameter with the reading options.

    The command receives a `Reader` of those options as `read`. If `include_labels` is False, it
    gets no options for labels.
    """
    option_names = [name for name in _ANNOTATIONS if include_labels or name not in _LABEL_OPTIONS]
    options = {
        name: inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_ANNOTATIONS[name]
        )
        for name in option_names
    }
    return add_option_group("read", options, _bind_reader)


def _bind_reader(**arguments: Any) -> Reader:
    keywords = {name: value for name, value in arguments.items() if name not in _LIMIT_KEYWORDS}
    limits = {
        keyword: arguments[name]
        for name, keyword in _LIMIT_KEYWORDS.items()
        if arguments[name] is not None
    }
    if limits:
        keywords["limits"] = flowvax.Limits(**limits)
    return Reader(keywords)
