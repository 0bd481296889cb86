"""SHA-1 of many short messages at once."""

import hashlib

import numpy as np
from numpy.typing import NDArray

lazy from flowvax.sources._sha1 import hash_blocks

_MIN_KERNEL_MESSAGES = 30_000  # fewer take hashlib less time than loading Numba does
_DIGEST_BYTES = 20


def hash_single_blocks(blocks: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Hash n messages that each pad to one block: (16, n) 32-bit words in, (n, 20) bytes out."""
    message_count = blocks.shape[1]
    if message_count >= _MIN_KERNEL_MESSAGES:
        words = np.empty((message_count, _DIGEST_BYTES // 4), np.uint32)
        hash_blocks(blocks, words)
        return words.astype(">u4").view(np.uint8)
    padded_messages = blocks.T.astype(">u4", order="C").view("V64").ravel().tolist()
    byte_counts = (blocks[-1] // 8).tolist()
    digests = b"".join(
        hashlib.sha1(message[:byte_count], usedforsecurity=False).digest()
        for message, byte_count in zip(padded_messages, byte_counts, strict=True)
    )
    return np.frombuffer(digests, np.uint8).reshape(-1, _DIGEST_BYTES)
