"""The sensor's health."""

from datetime import UTC, datetime, time

from starlette.responses import Response

from flowvax.behavior.units import format_count, format_duration
from flowvax.report.charts import CountBin
from flowvax.report.finding_charts import CountPlot
from flowvax.report.formatting import format_incident_rate
from flowvax.storage.health import MAX_LISTED_DAYS
from flowvax.storage.outbox import list_sink_statuses
from flowvax.storage.records import Health, HealthSample
from flowvax.web.charts import ChartLayout, lay_out_chart
from flowvax.web.endpoint import PageRequest
from flowvax.web.sensor_status import MAX_INPUT_LAG_SECONDS

_DAY_SECONDS = 86_400
_MIN_CHART_DAYS = 7
_MIN_CHART_SECONDS = 1_800


def show_health(page: PageRequest) -> Response:
    health = page.store.get_health()
    budget = _get_incident_budget(health.latest)
    return page.render_page(
        "health.html",
        health=health,
        budget=budget,
        sinks=[sink for sink in list_sink_statuses(page.store.database) if sink.is_active],
        incident_chart=_lay_out_incident_chart(health, budget),
        lag_chart=_lay_out_lag_chart(health),
        max_lag_seconds=MAX_INPUT_LAG_SECONDS,
    )


def _get_incident_budget(sample: HealthSample | None) -> float | None:
    """A model without a site baseline has its budget only as `calibrate` recorded it."""
    if sample is None:
        return None
    calibrated = sample.site_budget.incidents if sample.site_budget else None
    return sample.incidents_per_day or (calibrated.incidents_per_day if calibrated else None)


def _lay_out_incident_chart(health: Health, budget: float | None) -> ChartLayout | None:
    """Each bar is centered on the tick of its day."""
    if not health.days:
        return None
    bins = []
    for count in health.days:
        if (health.days[-1].day - count.day).days < MAX_LISTED_DAYS:
            start = datetime.combine(count.day, time.min, UTC).timestamp() - _DAY_SECONDS / 2
            tooltip = (
                f"{count.day}: {format_count(count.incident_count, 'incident')}, and "
                f"{format_count(count.suppressed_count, 'finding')} under the budget"
            )
            bins.append(CountBin(start, start + _DAY_SECONDS, count.incident_count, tooltip))
    limits = _get_limits(bins, _MIN_CHART_DAYS * _DAY_SECONDS)
    x_title = "Day of the traffic (UTC)"
    plot = CountPlot("Incidents", bins, limits, x_title, "Opened per day", is_timeline=True)
    reference = (budget, f"Budget: {format_incident_rate(budget)}") if budget else None
    return lay_out_chart(plot, reference)


def _lay_out_lag_chart(health: Health) -> ChartLayout | None:
    """Each bar is one minute, so a gap shows when the sensor was not running."""
    bins = []
    for sample in health.history:
        if sample.input_lag_seconds is not None:
            start = sample.time.timestamp() // 60 * 60
            lag_seconds = max(1, round(sample.input_lag_seconds))  # 0 would leave a gap
            tooltip = f"{sample.time:%Y-%m-%d %H:%M}: {format_duration(sample.input_lag_seconds)}"
            bins.append(CountBin(start, start + 60, lag_seconds, tooltip))
    if not bins:
        return None
    limits = _get_limits(bins, _MIN_CHART_SECONDS)
    caption = "A gap is a time when the sensor was not running."
    return lay_out_chart(
        CountPlot("Input lag", bins, limits, "Time (UTC)", "Seconds", caption, is_timeline=True)
    )


def _get_limits(bins: list[CountBin], min_span_seconds: float) -> tuple[float, float]:
    end = bins[-1].high
    return min(bins[0].low, end - min_span_seconds), end
