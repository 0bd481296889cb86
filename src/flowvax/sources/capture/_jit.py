"""Numba decorators for the meter: `kernel` for entry points, and `helper` for what they inline.

The kernels allocate nothing, so they are compiled without Numba's reference counting, which would
cost more than the work itself.
"""

from flowvax.kernels import compile_helper, compile_kernel

kernel = compile_kernel(_nrt=False, error_model="numpy")
helper = compile_helper
