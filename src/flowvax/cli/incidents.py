"""`flowvax incidents` and its subcommands."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from flowvax.cli import options
from flowvax.cli.state_options import StateDirectory
from flowvax.errors import InputError, quote_name
lazy from flowvax.behavior.units import format_count
lazy from flowvax.cli import console
lazy from flowvax.pipeline.writers import write_table
lazy from flowvax.report.sections import incidents as sections
lazy from flowvax.schema.records import to_builtins
lazy from flowvax.storage.export import tabulate_incidents
lazy from flowvax.storage.records import QUEUE_STATUSES, IncidentFilter
lazy from flowvax.storage.store import StateStore

_DEFAULT_TABLE_ROWS = 20
_DURATION = re.compile(r"(?P<count>\d+(\.\d+)?) ?(?P<unit>[smhdw])")
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_VERSIONED_ID = re.compile(r"(?P<id>.+)@(?P<version>\d{1,18})")

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="List the incidents of a state directory, and record verdicts.",
)


@app.command("list")
def list_incidents(
    state_directory: StateDirectory,
    statuses: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="Select by status: open, closed, suppressed (under the budget), standing, "
            "silenced or all. The default is open and closed.",
        ),
    ] = None,
    verdicts: Annotated[
        list[str] | None,
        typer.Option(
            "--verdict",
            metavar="VERDICT",
            help="Select by verdict: unreviewed, benign, attack or unknown.",
        ),
    ] = None,
    min_severity: Annotated[
        options.Severity | None,
        typer.Option(help="Select this severity and above."),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="Select a kind of finding, such as beacon, or flow for flow incidents.",
        ),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Select incidents with this address or name at either end."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Select traffic after this UTC time, such as 2025-03-03T08:00, or within this "
            "age, such as 24h.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Select traffic before this time or age.")
    ] = None,
    search: Annotated[
        str,
        typer.Option(
            metavar="WORDS",
            help="Select incidents that have every word in their ID, summary, addresses, names "
            "or ports.",
        ),
    ] = "",
    order: Annotated[
        Literal["rank", "newest", "oldest"],
        typer.Option(help="The sort order. `rank` sorts by severity, and then by score."),
    ] = "rank",
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The maximum number of incidents. The default is 20 in a terminal table, and "
            "all for --json and --output.",
        ),
    ] = None,
    output_path: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write a .csv, .tsv, .jsonl or .parquet file, or - for CSV on standard output.",
        ),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Show the queue, the most severe first. Repeat --status, --verdict or --kind for several."""
    if as_json and output_path:
        raise InputError("give --json or --output, not both")
    selected_statuses: Any = tuple(statuses) if statuses else QUEUE_STATUSES
    incident_filter = IncidentFilter(
        statuses=() if "all" in selected_statuses else selected_statuses,
        verdicts=tuple(verdicts or ()),
        min_severity=min_severity,
        kinds=tuple(kinds or ()),
        host=host,
        since=_parse_time(since, "--since", direction=-1),
        until=_parse_time(until, "--until", direction=-1),
        search=search,
    )
    with StateStore(state_directory) as store:
        if not (as_json or output_path):
            page = store.list_incidents(incident_filter, order, limit or _DEFAULT_TABLE_ROWS)
            section = sections.build_queue_section(page, store.count_incidents())
            console.print_sections([section], wrap=False)
            return
        total_count = store.list_incidents(incident_filter, limit=0).total_count
        incidents = islice(store.iter_incidents(incident_filter, order), limit)
        if output_path:
            row_count = write_table(tabulate_incidents(incidents), output_path)
            if output_path != "-":
                console.print_messages(f"Wrote {format_count(row_count, 'row')} to {output_path}.")
        else:
            console.print_json(to_builtins({"incidents": [*incidents], "total_count": total_count}))


@app.command("show")
def show_incident(
    incident_id: Annotated[
        str, typer.Argument(metavar="ID", help="An incident ID from `list`.", show_default=False)
    ],
    state_directory: StateDirectory,
    as_json: options.JsonFlag = False,
) -> None:
    """Show one incident: its evidence, flows, history and the other users of its destination."""
    with StateStore(state_directory) as store:
        detail = store.get_incident(_split_version(incident_id)[0])
    if as_json:
        console.print_json(to_builtins(detail))
    else:
        console.print_sections(sections.build_incident_sections(detail), wrap=False)


@app.command("verdict")
def add_verdicts(
    incident_ids: Annotated[
        list[str],
        typer.Argument(
            metavar="ID",
            help="Incident IDs. With ID@VERSION, the verdict covers only that version of the "
            "incident, and nothing that was added since.",
            show_default=False,
        ),
    ],
    verdict: Annotated[
        str,
        typer.Argument(
            metavar="VERDICT", help="benign, attack, attack:FAMILY or unknown.", show_default=False
        ),
    ],
    state_directory: StateDirectory,
    comment: Annotated[
        str, typer.Option(metavar="TEXT", help="A comment to store with the verdict.")
    ] = "",
    expires: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When the verdict expires: a time, or a duration such as 30d. By default, it "
            "never does.",
        ),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Record a verdict. `benign` silences what the incident showed, from now on."""
    versions = dict(map(_split_version, incident_ids))
    with StateStore(state_directory) as store:
        added = store.add_verdicts(
            list(versions),
            verdict,
            comment=comment,
            expires_at=_parse_time(expires, "--expires", direction=1),
            versions={key: version for key, version in versions.items() if version is not None},
        )
    if as_json:
        console.print_json(to_builtins({"verdicts": added}))
    else:
        console.print_sections([sections.build_verdict_section(added)], wrap=False)


@app.command("undo")
def undo_verdicts(
    state_directory: StateDirectory,
    incident_ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID", help="The incidents whose verdicts to undo.", show_default=False
        ),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Undo the current verdict of each incident or, without IDs, the latest verdict command."""
    with StateStore(state_directory) as store:
        if incident_ids:
            undone = store.undo_incident_verdicts(_split_version(text)[0] for text in incident_ids)
        else:
            undone = store.undo_batch()
    if not undone:
        raise InputError(f"{state_directory}: there is no verdict to undo")
    if as_json:
        console.print_json(to_builtins({"verdicts": undone}))
    else:
        console.print_sections([sections.build_verdict_section(undone)], wrap=False)


@app.command("suppressions")
def list_suppressions(state_directory: StateDirectory, as_json: options.JsonFlag = False) -> None:
    """List the benign verdicts that are in force, and what each silences."""
    with StateStore(state_directory) as store:
        suppressions = store.list_suppressions()
    if as_json:
        console.print_json(to_builtins({"suppressions": suppressions}))
    elif suppressions:
        console.print_sections([sections.build_verdict_section(suppressions)], wrap=False)
    else:
        print("No benign verdict is in force.")


def _split_version(text: str) -> tuple[str, int | None]:
    match = _VERSIONED_ID.fullmatch(text)
    return (match["id"], int(match["version"])) if match else (text, None)


def _parse_time(text: str | None, option: str, direction: Literal[-1, 1]) -> datetime | None:
    """Parse an ISO 8601 time, or a duration before (-1) or after (1) the present."""
    if text is None:
        return None
    try:
        if match := _DURATION.fullmatch(text.strip().lower()):
            duration = timedelta(**{_DURATION_UNITS[match["unit"]]: float(match["count"])})
            return datetime.now(UTC) + direction * duration
        return datetime.fromisoformat(text.strip())
    except ValueError, OverflowError:
        raise InputError(
            f"{option} must be a time in UTC such as 2025-03-03T08:00, or a duration such as "
            f"12h or 30d, got {quote_name(text)}"
        ) from None
