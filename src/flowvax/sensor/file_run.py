"""Detection on finite input."""

from collections.abc import Iterator

from flowvax.files import PathLike
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.stage import Batch
from flowvax.sensor.config import SensorConfig
from flowvax.sensor.run import Run
from flowvax.sensor.state import SensorState


class FileRun(Run):
    def __init__(
        self, model: Model | PathLike, config: SensorConfig, state: SensorState | None, flows: Flows
    ) -> None:
        super().__init__(model, config, state)
        self.paths = flows.paths
        fallback = self._detector.model.select_for_input(flows)
        if fallback is not self._detector.model:
            self._engine.switch_detector(config.create_detector(fallback))
        self._set_stream(self._detector.open_stream(flows))

    def _read_selected_batches(self) -> Iterator[Batch]:
        assert self._stream
        for batch in self._engine.select_batches(self._stream):
            self._advance_event_time(batch.rows)
            yield batch
