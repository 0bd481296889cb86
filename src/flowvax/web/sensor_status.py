"""Whether the sensor is running, in words."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from flowvax.behavior.units import format_duration
from flowvax.report.blocks import Tone
from flowvax.storage.records import HealthSample

MAX_HEARTBEAT_AGE = timedelta(minutes=5)
MAX_INPUT_LAG_SECONDS = 900


@dataclass(frozen=True)
class SensorStatus:
    label: str
    tone: Tone
    explanation: str


def describe_sensor(is_running: bool, sample: HealthSample | None) -> SensorStatus:
    """Describe a sensor that holds the state directory's lock, or not, and last wrote `sample`."""
    if sample is None:
        if is_running:
            return SensorStatus("Sensor starting", "plain", "It has not saved its state yet.")
        return SensorStatus("Sensor not running", "plain", "None has run on this state directory.")
    age = max(datetime.now(UTC) - sample.time, timedelta(0))
    age_text = f"{format_duration(round(age.total_seconds()))} ago"
    if not is_running and sample.origin == "hunt":
        explanation = f"`flowvax hunt` wrote these findings {age_text}. No sensor is running."
        return SensorStatus("Hunt results", "plain", explanation)
    if not is_running:
        # A sensor that reads files, as under cron, is expected to exit.
        tone: Tone = "plain" if sample.input_lag_seconds is None else "bad"
        explanation = f"It last saved its state {age_text}. No new traffic is being checked."
        return SensorStatus("Sensor not running", tone, explanation)
    if age > MAX_HEARTBEAT_AGE:
        explanation = f"Its process exists, but it last saved its state {age_text}. See its log."
        return SensorStatus("Sensor stalled", "bad", explanation)
    lag_seconds = sample.input_lag_seconds or 0
    if lag_seconds > MAX_INPUT_LAG_SECONDS:
        explanation = (
            f"It is running, but its latest flow is {format_duration(lag_seconds)} old. "
            "It is reading a backlog, or its input has stopped."
        )
        return SensorStatus("Sensor behind", "warning", explanation)
    return SensorStatus("Sensor running", "good", f"It saved its state {age_text}.")
