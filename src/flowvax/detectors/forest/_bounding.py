"""The kernel that bounds a forest's output over boxes. `CompiledForest` validates its input."""

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_kernel


@compile_kernel()
def add_max_reachable_leaves(
    roots: NDArray,
    left: NDArray,
    right: NDArray,
    feature: NDArray,
    threshold: NDArray,
    subtree_maxima: NDArray,
    low: NDArray,
    high: NDArray,
    out: NDArray,
) -> None:
    """Add to `out[box]` each tree's highest leaf that a row from `low[box]` to `high[box]` reaches.

    A NaN limit reaches both children. Subtrees that cannot raise the maximum are skipped.
    """
    stack = np.empty(len(left) + 1, np.int32)
    for root in roots:
        for box in range(len(out)):
            max_value = 0.0
            stack[0] = root
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node = stack[stack_size]
                while subtree_maxima[node] > max_value:
                    if left[node] < 0:
                        max_value = subtree_maxima[node]
                    elif low[box, feature[node]] > threshold[node]:
                        node = right[node]
                    elif high[box, feature[node]] <= threshold[node]:
                        node = left[node]
                    else:
                        right_child = right[node]
                        node = left[node]
                        stack[stack_size] = right_child
                        stack_size += 1
            out[box] += max_value
