"""Loading compiled kernels before they are needed, so that the first alert is as quick as any."""

from collections.abc import Callable, Sequence

from flowvax.model.input_stream import ModelInputStream
from flowvax.model.model import Model
from flowvax.pipeline.reading import read
from flowvax.sources.readers.table import Table
lazy from flowvax.datasets.simulator import simulate
lazy from flowvax.detectors.immune.distance import minkowski
lazy from flowvax.features.context.tracker import HostContextTracker
lazy from flowvax.pipeline.live_driver import LiveDriver
lazy from flowvax.sources.live.decoding import Chunk

_CONTEXT_CAPACITY = 256


def warm_up_kernels(
    model: Model, sample_chunks: Sequence[Chunk], open_stream: Callable[[Table], ModelInputStream]
) -> None:
    """Run every step of live detection. Raises InputError if `model` cannot score the sample."""
    model.warm_up_scorer()
    examples = model.baseline.examples
    model.scorer(examples)
    model.scorer(examples[:1])  # forests have a kernel for a single row
    minkowski(examples[:2], examples[:2], 1)
    if model.windows:
        for flows in read(simulate(scale=0)).batches(by_end_time=True):
            HostContextTracker(model.windows, _CONTEXT_CAPACITY).add_context_columns(flows)
    driver = LiveDriver(open_stream)
    for chunk in sample_chunks:
        driver.push_chunk(chunk)
    for batch in driver.flush():
        if batch.rows.height:
            model.predict_rows(batch.rows)
