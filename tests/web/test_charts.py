from hypothesis import given
from hypothesis import strategies as st

from flowvax.report.charts import CountBin
from flowvax.report.finding_charts import CountPlot
from flowvax.web.charts import lay_out_chart

DAY_SECONDS = 86_400


def make_plot(counts, limit, is_timeline=False):
    width = limit / len(counts)
    bins = [CountBin(i * width, (i + 1) * width, count, "") for i, count in enumerate(counts)]
    return CountPlot("", bins, (0, limit), "", "", is_timeline=is_timeline)


def test_bars_and_ticks_share_one_scale():
    layout = lay_out_chart(make_plot([10, 40], 100), reference=(20, "budget"))
    assert [(bar.x, bar.width, bar.height) for bar in layout.bars] == [(0, 50, 25), (50, 50, 100)]
    assert [(tick.position, tick.label) for tick in layout.y_ticks[:2]] == [(0, "0"), (25, "10")]
    assert [(tick.position, tick.label) for tick in layout.x_ticks[:2]] == [(0, "0"), (20, "20")]
    assert layout.reference.position == 50


def test_day_without_incidents_has_no_bar():
    assert len(lay_out_chart(make_plot([0, 3], 100)).bars) == 1


def test_narrow_timeline_keeps_the_dates():
    ticks = lay_out_chart(make_plot([1], 3 * DAY_SECONDS, is_timeline=True)).x_ticks
    assert [tick.label for tick in ticks if not tick.is_minor] == [f"Jan {n}" for n in range(1, 5)]


@given(
    st.lists(st.integers(0, 10**9), min_size=1, max_size=96), st.floats(1e-3, 1e9), st.booleans()
)
def test_bars_stay_inside_the_chart(counts, limit, is_timeline):
    for bar in lay_out_chart(make_plot(counts, limit, is_timeline)).bars:
        assert 0 <= bar.x < bar.x + bar.width <= 100.001
        assert 0 < bar.height <= 100.001
