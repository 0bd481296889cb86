"""Many independent fits on a cluster, whose results survive an interruption."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from flowvax.pipeline.cluster.checkpoints import CheckpointStore, compute_digest

type TaskRunner = Callable[[str, Callable[..., Any], Sequence[tuple]], Iterator[tuple[int, Any]]]


@dataclass(frozen=True)
class Sweep:
    """The client stores each result as it arrives, so workers need not see the work directory."""

    run_tasks: TaskRunner
    store: CheckpointStore

    def __call__(
        self, description: str, function: Callable[..., Any], arguments: Sequence[tuple]
    ) -> list[Any]:
        """Return `function(*a)` for each `a` in `arguments`, as JSON values and data frames."""
        arguments_by_name = {
            f"fit-{compute_digest(description, index)}": task_arguments
            for index, task_arguments in enumerate(arguments)
        }
        missing = self.store.find_missing(list(arguments_by_name))
        missing_arguments = [arguments_by_name[name] for name in missing]
        for index, result in self.run_tasks(description, function, missing_arguments):
            self._store_result(missing[index], result)
        return [self.store.read(name) for name in arguments_by_name]

    def _store_result(self, name: str, result: Any) -> None:
        self.store.write(name, lambda _write_frame: result)
