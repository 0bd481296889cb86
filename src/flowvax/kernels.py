"""Compilation of Numba kernels.

Compiling a kernel is logged at level DEBUG to the logger `flowvax.compilation`. Each record has the
attribute `kernel`, the name of the kernel that is being compiled, or None once it is finished.

Numba compiles its own implementation of each NumPy function and container that a kernel uses.
Sorting, `searchsorted`, dicts and the assignment of an array to a slice each add a second or two to
a first run, so kernels leave those to their callers, or use loops.

Numba's cache detects a change only in a kernel's own file. After changing a constant or a helper
that a kernel imports, delete `__pycache__`.
"""

import logging
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import NDArray

log = logging.getLogger("flowvax.compilation")

# Decorates a function that only kernels call, and that neither allocates nor returns an array. LLVM
# inlines it, which compiles faster than `inline="always"`, and it counts no references.
compile_helper = register_jitable(
    _nrt=False, no_cfunc_wrapper=True, forceinline=True, error_model="numpy"
)


def compile_kernel(**njit_options: Any) -> Callable[[Callable], Any]:
    """Return an `njit` decorator that releases the GIL and caches the machine code on disk.

    The kernel is compiled on its first call. If no cache directory is writable, each process
    compiles it again.
    """
    options = {"nogil": True, "no_cfunc_wrapper": True, **njit_options}

    def compile_function(function: Callable) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # both the installation and the home directory are read-only
            return njit(**options)(function)

    return compile_function


@compile_helper
def count_values_below(sorted_values: NDArray, limit: float) -> int:
    """Return `np.searchsorted(sorted_values, limit)`, for values that are not NaN."""
    low = 0
    high = len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


class _CompilationLogger(event.Listener):
    """Logs this package's outermost compilations. Numba's compiler lock serializes the events."""

    def __init__(self) -> None:
        self._depth = 0

    def on_start(self, compilation: event.Event) -> None:
        self._depth += 1
        function = compilation.data["dispatcher"].py_func
        if self._depth == 1 and str(function.__module__).startswith("flowvax."):
            log.debug("Compiling %s", function.__name__, extra={"kernel": function.__name__})

    def on_end(self, compilation: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            log.debug("Compilation finished", extra={"kernel": None})


event.register("numba:compile", _CompilationLogger())
