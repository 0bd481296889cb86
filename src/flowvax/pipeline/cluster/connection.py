"""A Dask cluster, and running tasks on it."""

import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any, Self

lazy import dask
lazy import distributed

from flowvax.errors import InputError, make_missing_extra_error
from flowvax.files import PathLike
from flowvax.pipeline.cluster.checkpoints import DEFAULT_WORK_DIRECTORY, CheckpointStore
from flowvax.pipeline.cluster.sweeps import Sweep
from flowvax.threads import get_thread_count
lazy from flowvax.pipeline.cluster.serialization import run_task, serialize_task

log = logging.getLogger("flowvax")

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 300
_CORES_PER_WORKER = 4
_DASK_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "4GB",  # a model is one large task
    # Dask always opens HTTP ports. Those of a local cluster serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class Cluster:
    """A Dask cluster, for the keyword `cluster`. In a `with` block, calls share one connection.

    Parameters
    ----------
    address
        A scheduler's address, a `distributed.Client`, or "local" for this machine.
    work
        A directory or object-store URL that every machine sees. It holds a job's checkpoints until
        the job ends.
    part_rows
        The approximate number of rows in one task.
    """

    def __init__(
        self,
        address: Any = "local",
        work: PathLike = DEFAULT_WORK_DIRECTORY,
        part_rows: int = 2_000_000,
    ) -> None:
        if not find_spec("distributed"):
            raise make_missing_extra_error("a cluster", "cluster")
        if part_rows < 1:
            raise InputError(f"part_rows must be at least 1, got {part_rows}")
        self.address = address
        self.work = work
        self.part_rows = part_rows
        self.client: Any = None
        self._exit_stacks: list[ExitStack] = []

    @classmethod
    def from_argument(cls, cluster: Any) -> Self:
        """Convert the value of a `cluster` keyword."""
        return cluster if isinstance(cluster, cls) else cls(cluster)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if not self._exit_stacks:
                self.client = self._connect_client(stack)
            self._exit_stacks.append(stack.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stacks.pop().close()

    @contextmanager
    def open_sweep(self, cache_key: Any) -> Iterator[Sweep]:
        """Yield a `Sweep`, which resumes after an interruption if `cache_key` is the same."""
        store = CheckpointStore(self.work, cache_key)
        with self, store:
            yield Sweep(self.run_tasks, store)
        store.remove()

    def run_tasks[Result](
        self, description: str, function: Callable[..., Result], arguments: Sequence[tuple]
    ) -> Iterator[tuple[int, Result]]:
        """Yield the index and the result of `function(*a)` for each `a`, as the tasks finish.

        A task whose worker dies is run again. `function` is sent once, without the tables of any
        flows that it refers to.
        """
        with self:
            submit = self.client.submit
            # As a task and not as scattered data, so that it outlives the workers that hold it.
            shared = submit(bytes, serialize_task(function, include_tables=False), pure=False)
            futures = [
                submit(run_task, shared, serialize_task(task_arguments), pure=False)
                for task_arguments in arguments
            ]
            try:
                indices = {future.key: index for index, future in enumerate(futures)}
                completed = distributed.as_completed(futures, self.client.loop)
                for completed_count, future in enumerate(completed, 1):
                    yield indices[future.key], future.result()
                    progress = (completed_count, len(futures))
                    log.info("%s: %d of %d", description, *progress, extra={"progress": progress})
            except distributed.KilledWorker:
                raise InputError(
                    f"{description} killed one worker after another; they may need more memory"
                ) from None
            except CancelledError, ConnectionError:
                raise InputError(f"{description} stopped, as the scheduler was lost") from None
            finally:
                for future in (*futures, shared):
                    future.release()

    def _connect_client(self, stack: ExitStack) -> Any:
        is_client = isinstance(self.address, distributed.Client)  # also loads Dask's defaults
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        if is_client:
            return self.address
        address = self.address
        if address == "local":
            address = stack.enter_context(_start_local_cluster())
        try:
            client = stack.enter_context(
                distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{self.address}: no Dask scheduler answers there ({error})") from None
        log.info("Waiting for a worker")
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"{self.address}: the scheduler has no workers") from None
        return client


def _start_local_cluster() -> Any:
    """Workers run whatever they are sent, so even on loopback they require a temporary TLS key."""
    core_count = get_thread_count(-1)
    worker_count = max(2, core_count // _CORES_PER_WORKER)
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        env={"POLARS_MAX_THREADS": str(max(1, core_count // worker_count))},
        preload=[__name__],
        memory_limit=0,
        host="127.0.0.1",
        security=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker. On Ctrl-C the client stops it, with no traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
