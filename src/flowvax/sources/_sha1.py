"""The Numba kernel of SHA-1. The names a to e and t are those of FIPS 180-4."""

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_helper, compile_kernel

_INITIAL_HASH = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0], np.uint32)
_ROUND_CONSTANTS = np.array([0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6], np.uint32)
_ROUND_COUNT = 80
# The messages that are hashed together. Arrays are flat, with rows of this length, because LLVM
# vectorizes a loop over a row only if it knows the distance to the other rows.
_LANES = 64


@compile_helper
def _rotate_left(word: np.uint32, bit_count: int) -> np.uint32:
    return np.uint32(np.uint32(word << bit_count) | np.uint32(word >> (32 - bit_count)))


@compile_helper
def _mix_words(t: int, b: np.uint32, c: np.uint32, d: np.uint32) -> np.uint32:
    if t < 20:
        return np.uint32(d ^ (b & (c ^ d)))
    if 40 <= t < 60:
        return np.uint32((b & c) | (d & (b | c)))
    return np.uint32(b ^ c ^ d)


@compile_helper
def _extend_schedule(schedule: NDArray[np.uint32]) -> None:
    for i in range((_ROUND_COUNT - 16) * _LANES):
        word = schedule[i + 13 * _LANES] ^ schedule[i + 8 * _LANES]
        word ^= schedule[i + 2 * _LANES] ^ schedule[i]
        schedule[i + 16 * _LANES] = _rotate_left(np.uint32(word), 1)


@compile_helper
def _run_rounds(schedule: NDArray[np.uint32], history: NDArray[np.uint32], first_t: int) -> None:
    """Run the 20 rounds from `first_t`, which share their function and constant."""
    constant = _ROUND_CONSTANTS[first_t // 20]
    for i in range(first_t * _LANES, (first_t + 20) * _LANES):
        a = history[i + 4 * _LANES]
        b = history[i + 3 * _LANES]
        c = _rotate_left(history[i + 2 * _LANES], 30)
        d = _rotate_left(history[i + _LANES], 30)
        e = _rotate_left(history[i], 30)
        total = _rotate_left(a, 5) + _mix_words(first_t, b, c, d) + e
        history[i + 5 * _LANES] = total + constant + schedule[i]


@compile_kernel()
def hash_blocks(blocks: NDArray[np.uint32], digests: NDArray[np.uint32]) -> None:
    """Hash `blocks`, of shape (16, n), into `digests`, of shape (n, 5)."""
    schedule = np.zeros(_ROUND_COUNT * _LANES, np.uint32)
    # Row t + 4 is the variable a before round t. The four rows before it give b to e.
    history = np.zeros((_ROUND_COUNT + 5) * _LANES, np.uint32)
    for word_index in range(5):
        word = _INITIAL_HASH[word_index]
        word = word if word_index < 2 else _rotate_left(word, 2)
        for lane in range(_LANES):
            history[(4 - word_index) * _LANES + lane] = word

    for start in range(0, len(digests), _LANES):
        lane_count = min(_LANES, len(digests) - start)
        for t in range(16):
            for lane in range(lane_count):
                schedule[t * _LANES + lane] = blocks[t, start + lane]
        _extend_schedule(schedule)
        _run_rounds(schedule, history, 0)
        _run_rounds(schedule, history, 20)
        _run_rounds(schedule, history, 40)
        _run_rounds(schedule, history, 60)
        for word_index in range(5):
            for lane in range(lane_count):
                word = history[(_ROUND_COUNT + 4 - word_index) * _LANES + lane]
                word = word if word_index < 2 else _rotate_left(word, 30)
                digests[start + lane, word_index] = word + _INITIAL_HASH[word_index]
