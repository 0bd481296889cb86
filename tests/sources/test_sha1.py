import hashlib

import numpy as np
import pytest

from flowvax.sources import sha1


@pytest.mark.parametrize("min_kernel_messages", [0, 1_000])
def test_digests_equal_those_of_hashlib(min_kernel_messages, monkeypatch):
    monkeypatch.setattr(sha1, "_MIN_KERNEL_MESSAGES", min_kernel_messages)
    rng = np.random.default_rng(0)
    messages = [rng.bytes(length) for length in [*range(56)] * 3]
    padded = [(each + b"\x80").ljust(56, b"\0") + (8 * len(each)).to_bytes(8) for each in messages]
    blocks = np.frombuffer(b"".join(padded), ">u4").reshape(-1, 16).T.astype(np.uint32, order="C")
    digests = sha1.hash_single_blocks(blocks)
    assert [row.tobytes() for row in digests] == [hashlib.sha1(each).digest() for each in messages]
