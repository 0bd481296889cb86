"""Runs the jobs of a comparison, here or on a cluster, and stores each result for resuming."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import msgspec

from flowvax.auditing.poisoning import suppress_progress_messages
from flowvax.comparison.candidates import Candidate
from flowvax.comparison.fingerprints import Fingerprint, list_local_modules
from flowvax.comparison.jobs import JobResult, JobRunner, call_isolated
from flowvax.comparison.protocols import Split
from flowvax.errors import InputError
from flowvax.files import PathLike, is_url, parse_path, write_atomically
from flowvax.pipeline.cluster.checkpoints import DEFAULT_WORK_DIRECTORY
from flowvax.pipeline.cluster.connection import Cluster

log = logging.getLogger("flowvax")


class _Job(NamedTuple):
    """`key` identifies all that decides the result. It is None if the model has no fingerprint."""

    candidate: Candidate
    split: Split
    key: str | None


class _ResultStore:
    """A directory with one file for each finished job. Without a directory, it stores nothing."""

    def __init__(self, work_directory: PathLike | None) -> None:
        self.directory = None if work_directory is None else parse_path(work_directory)
        if self.directory is not None and not is_url(self.directory):
            try:
                self.directory.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"{error}; name another directory with --work") from None

    def read_result(self, job: _Job) -> JobResult | None:
        """Return the stored result of `job`, or None if it is missing or damaged."""
        if path := self._get_path(job):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                return msgspec.json.decode(path.read_bytes(), type=JobResult)
        return None

    def write_result(self, job: _Job, result: JobResult) -> None:
        if path := self._get_path(job):
            with write_atomically(path) as file:
                file.write(msgspec.json.encode(result))

    def remove_temporary_results(self, jobs: Sequence[_Job]) -> None:
        """Delete the results of `jobs`, unless the user named the directory."""
        if self.directory is None or self.directory.name != DEFAULT_WORK_DIRECTORY:
            return
        for path in filter(None, map(self._get_path, jobs)):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it holds other jobs
            self.directory.rmdir()

    def _get_path(self, job: _Job) -> Any:
        if self.directory is None or job.key is None:
            return None
        return self.directory / f"compare-{job.key}.json"


def run_jobs(
    runner: JobRunner,
    candidates: Sequence[Candidate],
    fingerprints: Mapping[str, Fingerprint],
    splits: Sequence[Split],
    cluster: Cluster | None,
    work_directory: PathLike | None,
    has_all_models: bool,
) -> dict[str, list[JobResult]]:
    """Return the result of each candidate on each split. A failed job is never stored.

    Temporary results are kept for the next attempt if a job fails, or without `has_all_models`.
    """
    store = _ResultStore(work_directory)
    jobs = []
    for split in splits:
        split_digest = _compute_split_digest(runner, split)
        for candidate in candidates:
            key = None
            if fingerprint := fingerprints.get(candidate.name):
                key = hashlib.sha256(f"{split_digest} {fingerprint.digest}".encode()).hexdigest()
            jobs.append(_Job(candidate, split, key))
    results = {
        index: result for index, job in enumerate(jobs) if (result := store.read_result(job))
    }
    if results:
        log.warning("Resumed %d of %d fits from %s.", len(results), len(jobs), store.directory)
    pending_jobs = {index: job for index, job in enumerate(jobs) if index not in results}
    if cluster is None:
        new_results = _run_locally(runner, pending_jobs)
    else:
        new_results = _run_on_cluster(runner, pending_jobs, fingerprints, cluster)
    for index, result in new_results:
        results[index] = result
        if not result.error:
            store.write_result(jobs[index], result)
    if has_all_models and not any(result.error for result in results.values()):
        store.remove_temporary_results(jobs)
    return {
        candidate.name: [results[i] for i, job in enumerate(jobs) if job.candidate is candidate]
        for candidate in candidates
    }


def _compute_split_digest(runner: JobRunner, split: Split) -> str:
    """Digest the rows, the features and the settings of a job, which other seeds do not affect."""
    config = msgspec.structs.replace(runner.config, seeds=(split.seed,), families=())
    descriptions = [(data.description.digest, data.windows) for data in runner.datasets]
    test_names = [test_set.name for test_set in split.test_sets]
    digest = hashlib.sha256(repr((config, descriptions, split.profile, test_names)).encode())
    for mask in (split.is_training, *(test_set.is_test for test_set in split.test_sets)):
        digest.update(mask.tobytes())
    return digest.hexdigest()


def _run_locally(runner: JobRunner, jobs: Mapping[int, _Job]) -> Iterator[tuple[int, JobResult]]:
    for finished_count, (index, job) in enumerate(jobs.items()):
        log.info(
            "Fit %d of %d: %s, %s, seed %d",
            finished_count + 1,
            len(jobs),
            job.candidate.name,
            job.split.name,
            job.split.seed,
            extra={"progress": (finished_count, len(jobs))},
        )
        with suppress_progress_messages():
            result = runner.run_job(job.candidate, job.split)
        yield index, result


def _run_on_cluster(
    runner: JobRunner,
    jobs: Mapping[int, _Job],
    fingerprints: Mapping[str, Fingerprint],
    cluster: Cluster,
) -> Iterator[tuple[int, JobResult]]:
    """Each task unpickles its own model, so one that a worker cannot load fails alone."""
    indices = []
    arguments = []
    for index, job in jobs.items():
        fingerprint = fingerprints.get(job.candidate.name)
        packages = fingerprint.packages if fingerprint else set()
        serialized, error = call_isolated(partial(_serialize_candidate, job.candidate, packages))
        if error:
            yield index, JobResult(error=error)
        else:
            indices.append(index)
            arguments.append((serialized, job.split))
    for task_index, result in cluster.run_tasks("Fitting", runner.run_job, arguments):
        yield indices[task_index], result


def _serialize_candidate(candidate: Candidate, packages: set[str]) -> bytes:
    """Pickle `candidate` with the code of the user's own modules."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in list_local_modules(packages - registered_names):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(candidate)
