"""Extends the intervals of a held-out evaluation to the model that is then fitted on all rows."""

from copy import replace

from flowvax.evaluation.results import Evaluation, GroupRecall


def extend_intervals(held_out: Evaluation, before: Evaluation, after: Evaluation) -> Evaluation:
    """Extend each interval of `held_out` by the change in its metric from `before` to `after`.

    `held_out` measures a first model on rows that it was not fitted on. The final model has other
    detectors and another threshold, and no rows are left to test it on. `before` and `after`
    measure the two models on their out-of-fold scores, each at its own threshold.
    """
    intervals = {
        name: _extend_interval(
            interval, getattr(before, name), getattr(after, name), -1 if name == "mcc" else 0
        )
        for name, interval in held_out.intervals.items()
        if interval is not None
    }
    return replace(
        held_out,
        intervals=held_out.intervals | intervals,
        families=_extend_group_intervals(held_out.families, before.families, after.families),
        attacks=_extend_group_intervals(held_out.attacks, before.attacks, after.attacks),
    )


def _extend_interval(
    interval: tuple[float, ...], before: float | None, after: float | None, min_value: float = 0
) -> tuple[float, ...]:
    if before is None or after is None:
        return interval
    low, high = interval
    change = after - before
    return max(low + min(change, 0), float(min_value)), min(high + max(change, 0), 1.0)


def _extend_group_intervals(
    groups: dict[str, GroupRecall], before: dict[str, GroupRecall], after: dict[str, GroupRecall]
) -> dict[str, GroupRecall]:
    extended = dict(groups)
    for name in groups.keys() & before.keys() & after.keys():
        interval = _extend_interval(groups[name].interval, before[name].recall, after[name].recall)
        extended[name] = replace(groups[name], interval=interval)
    return extended
