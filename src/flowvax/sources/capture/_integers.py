"""Reading integers from a byte array inside kernels, in network byte order by default.

Indices are cast to unsigned, so that a negative offset is out of bounds rather than counted from
the end, and so that the compiler can merge adjacent loads.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.sources.capture._jit import helper


@helper
def read_u8(data: NDArray, offset: int) -> int:
    return np.int64(data[np.uint64(offset)])  # type: ignore[return-value]


@helper
def read_u16(data: NDArray, offset: int) -> int:
    return read_u8(data, offset) << 8 | read_u8(data, offset + 1)


@helper
def read_u32(data: NDArray, offset: int) -> int:
    return read_u16(data, offset) << 16 | read_u16(data, offset + 2)


@helper
def read_u64(data: NDArray, offset: int) -> int:
    return read_u32(data, offset) << 32 | read_u32(data, offset + 4)


@helper
def read_file_u32(data: NDArray, offset: int, is_big_endian: int) -> int:
    """Read 32 bits in the byte order of the capture file."""
    if is_big_endian:
        return read_u32(data, offset)
    return (
        read_u8(data, offset)
        | read_u8(data, offset + 1) << 8
        | read_u8(data, offset + 2) << 16
        | read_u8(data, offset + 3) << 24
    )
