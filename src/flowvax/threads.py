"""Thread pools for functions that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def get_thread_count(n_jobs: int | None) -> int:
    """Convert scikit-learn's `n_jobs` to a thread count: None is 1, and -1 is every core."""
    if n_jobs is None:
        return 1
    if n_jobs > 0:
        return n_jobs
    core_count = os.process_cpu_count() or 1
    return max(1, core_count + 1 + n_jobs)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = -1
) -> list[Result]:
    """Call `function` on each item in `n_jobs` threads, and return the results in input order."""
    items = list(items)
    thread_count = min(get_thread_count(n_jobs), len(items))
    if thread_count <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(thread_count)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_background[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prepare: Callable[[], object] | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` in order, computed in a worker thread while the next item is read.

    The worker first calls `prepare`. It must only warm up caches for `function`, because its
    exceptions are ignored.
    """
    with ThreadPoolExecutor(1) as pool:
        if prepare is not None:
            pool.submit(prepare)
        pending: Future[Result] | None = None
        for item in items:
            previous = pending
            pending = pool.submit(function, item)
            if previous is not None:
                yield previous.result()
        if pending is not None:
            yield pending.result()


def make_row_slices(n_rows: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` rows that cover `range(n_rows)`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
