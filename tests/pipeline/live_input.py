"""Driving the live pipeline without a source."""

import polars as pl

import flowvax
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.live_driver import LiveDriver
from flowvax.sources.live.decoding import TextStreamDecoder


class ManualPipe:
    """Feeds bytes through the line decoder and the live driver."""

    def __init__(self, windows=None):
        self.windows = windows
        self.decoder = TextStreamDecoder("pipe")
        self.driver = self.create_driver()

    def create_driver(self):
        return LiveDriver(lambda table: FeatureStream(flowvax.read(table), self.windows))

    def write_bytes(self, data):
        return self.push_chunks(self.decoder.feed(data))

    def push_chunks(self, chunks):
        return [batch for chunk in chunks for batch in self.driver.push_chunk(chunk)]

    def close(self):
        return self.push_chunks(self.decoder.flush(is_complete=True)) + self.driver.flush()


def concatenate_batches(batches):
    frames = [batch.rows for batch in batches if batch.rows.height]
    return pl.concat(frames) if frames else pl.DataFrame()
