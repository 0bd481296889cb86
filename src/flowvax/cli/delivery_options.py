"""The options that say where alerts go."""

import inspect
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from flowvax.cli.option_groups import add_option_group
from flowvax.cli.options import Severity
from flowvax.errors import InputError
lazy from flowvax.report.alerts import create_alert_formatter
lazy from flowvax.sensor import sinks
lazy from flowvax.storage.database import Database

_ENVIRONMENT_PREFIX = "env:"


@dataclass(frozen=True)
class DeliveryOptions:
    """Each field is an option of the commands that `add_delivery_options` decorates."""

    alerts: Annotated[
        Literal["eve", "ecs", "table"] | None,
        typer.Option(
            help="The format of alerts. The default is a table on a terminal, and Suricata's EVE "
            "JSON elsewhere."
        ),
    ] = None
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Append the alerts to this file instead of printing them.",
        ),
    ] = None
    syslog: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="Also send alerts to a syslog server at udp://HOST[:PORT], tcp://HOST[:PORT] or "
            "a socket such as /dev/log. Repeat the option for several.",
        ),
    ] = None
    syslog_severity: Annotated[Severity, typer.Option(help="The minimum severity for syslog.")] = (
        "low"
    )
    syslog_rate: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="The maximum number of alerts a minute for each syslog server, or 0 for no "
            "limit. The rest are summarized in one message.",
        ),
    ] = 600
    webhook: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Also post alerts to the URL in this file. env:NAME reads the URL from an "
            "environment variable. Repeat the option for several.",
        ),
    ] = None
    webhook_severity: Annotated[
        Severity, typer.Option(help="The minimum severity for webhooks.")
    ] = "low"
    webhook_rate: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="The maximum number of alerts a minute for each webhook, or 0 for no limit. The "
            "rest are summarized in one message.",
        ),
    ] = 20
    webhook_text_only: Annotated[
        bool,
        typer.Option(
            "--webhook-text-only",
            help="Post only the `text` field, for services that refuse other fields.",
        ),
    ] = False
    exit_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="At exit, wait this long for undelivered alerts."),
    ] = 10

    @property
    def output_path(self) -> Path | None:
        """The file of `--output`, or None for standard output."""
        return None if self.output == Path("-") else self.output

    def create_dispatcher(
        self, model_name: str, is_live: bool, database: Database | None = None
    ) -> sinks.Dispatcher:
        """Start delivery to every output. With `database`, the outbox outlasts the run."""
        all_sinks = [self._create_output_sink(model_name, is_live or database is not None)]
        document_format = "ecs" if self.alerts == "ecs" else "eve"
        for address in self.syslog or ():
            syslog_sink = sinks.SyslogSink(
                address,
                min_severity=self.syslog_severity,
                max_per_minute=self.syslog_rate,
                format=document_format,
                model_name=model_name,
            )
            all_sinks.append(syslog_sink)
        for source in self.webhook or ():
            url, headers = _read_webhook_secrets(source)
            webhook_sink = sinks.WebhookSink(
                url,
                name=f"webhook {source}",
                headers=headers,
                min_severity=self.webhook_severity,
                max_per_minute=self.webhook_rate,
                format="text" if self.webhook_text_only else document_format,
                model_name=model_name,
            )
            all_sinks.append(webhook_sink)
        return sinks.Dispatcher(all_sinks, database, exit_timeout_seconds=self.exit_timeout)

    def _create_output_sink(self, model_name: str, is_incremental: bool) -> sinks.Sink:
        path = self.output_path
        style = self.alerts or ("table" if sys.stdout.isatty() and not path else "eve")
        format_alerts = create_alert_formatter(style, model_name, is_incremental)
        sink: sinks.Sink = sinks.StreamSink(sys.stdout, format_alerts)
        if path:
            sink = sinks.FileSink(path, format_alerts)
        if style == "table" and not is_incremental:
            return sinks.SeveritySortedSink(sink)
        return sink


add_delivery_options = add_option_group(
    "delivery", inspect.signature(DeliveryOptions).parameters, DeliveryOptions
)


def _read_webhook_secrets(source: str) -> tuple[str, dict[str, str]]:
    """Return the URL on the first line of `source`, and the headers on the other lines."""
    if "://" in source:
        raise InputError(
            "--webhook takes a FILE that holds the URL, or env:NAME, because every user of this "
            "host can read a command line"
        )
    if source.startswith(_ENVIRONMENT_PREFIX):
        text = os.environ.get(source.removeprefix(_ENVIRONMENT_PREFIX), "")
    else:
        text = Path(source).read_text("utf-8-sig", errors="replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    if not lines:
        raise InputError(f"webhook {source}: holds no URL")
    url, *header_lines = lines
    headers = (line.partition(":") for line in header_lines)
    return url, {name.strip(): value.strip() for name, _, value in headers}
