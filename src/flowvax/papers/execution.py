"""Execution of an experiment's independent jobs, in threads or on a cluster."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import flowvax

logger = logging.getLogger("flowvax")

_MAX_THREADS = 4  # each thread holds a copy of the training rows
_CLUSTER_RUNNER: ContextVar[Callable[..., list] | None] = ContextVar("cluster_runner", default=None)


@contextmanager
def configure_jobs(
    cluster: flowvax.Cluster | str | None = None, cache_key: Any = None
) -> Iterator[None]:
    """Set the thread limits and warning filters for fitting, and route `run_jobs` to `cluster`.

    `cache_key` identifies the checkpoints from which an interrupted cluster run resumes.
    """
    # One BLAS thread for each fit keeps the summation order, and so the results, deterministic.
    with threadpool_limits(1), warnings.catch_warnings(), ExitStack() as stack:
        # The solvers' iteration limits are deliberate.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # A generated value can lie outside the range of the power transform. Its row is invalid.
        warnings.filterwarnings("ignore", "Some values in column .* inverse-transformed")
        if cluster is not None:
            sweep = flowvax.Cluster.from_argument(cluster).open_sweep(cache_key)
            token = _CLUSTER_RUNNER.set(stack.enter_context(sweep))
            stack.callback(_CLUSTER_RUNNER.reset, token)
        yield


def run_jobs[T](description: str, function: Callable[..., T], jobs: Sequence[tuple]) -> list[T]:
    """Return `function(*job)` for each of `jobs`, in order, logging progress under `description`.

    A cluster checkpoints the return values, so they must be JSON values or Polars frames, nested
    in any way. Without a cluster the jobs run in threads, because the fits release the GIL.
    """
    cluster_runner = _CLUSTER_RUNNER.get()
    if cluster_runner is not None:
        return cluster_runner(description, partial(_run_on_worker, function), jobs)
    outputs = []
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS))
    try:
        for output in pool.map(lambda job: function(*job), jobs):
            outputs.append(output)
            logger.info("%s: %d of %d", description, len(outputs), len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return outputs


def _run_on_worker[T](function: Callable[..., T], *job: Any) -> T:
    with configure_jobs():
        return function(*job)
