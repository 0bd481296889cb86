"""Decompressing streams, with a limit on their expansion and with errors that name the input."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import Any

from isal import igzip, isal_zlib

from flowvax.errors import InputError
from flowvax.sources.detection import SIGNATURE_BYTES, Compression, detect_compression

# Logs compress by a factor of some tens. A small file may exceed the ratio, which is harmless.
MAX_EXPANSION_RATIO = 1_000
MIN_EXPANSION_LIMIT_BYTES = 256 << 20

_OPENERS: dict[Compression, Callable[[Any], Any]] = {
    Compression.GZIP: igzip.open,
    Compression.ZSTD: zstd.open,
    Compression.BZIP2: bz2.open,
    Compression.XZ: lzma.open,
}
_CORRUPTION_ERRORS: Any = (
    isal_zlib.error,
    zlib.error,
    zstd.ZstdError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,  # zipfile raises it for an unsupported compression method
    UnicodeDecodeError,  # zipfile raises it for a corrupt member name
)


class TruncatedInputError(InputError):
    """Compressed data is valid up to its last byte, but lacks its end-of-stream marker."""


class ExpansionLimiter(io.RawIOBase):
    """Reads `stream`, and raises InputError when it expands too far for `stored_size` bytes."""

    def __init__(self, name: str, stream: io.BufferedIOBase, stored_size: int) -> None:
        self._name = name
        self._stream = stream
        self._remaining_bytes = max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * stored_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto1(buffer)
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise InputError(
                f"{self._name}: expands past the limit of {MAX_EXPANSION_RATIO:,} times its size; "
                "if that is expected, decompress it first"
            )
        return size


@contextmanager
def open_decompressed(
    name: str, stream: Any, allow_truncated: bool = False
) -> Iterator[io.BufferedReader]:
    """Yield the decompressed content of `stream`, which must support `peek`.

    Errors that occur while it is read become InputErrors. With `allow_truncated`, a slower gzip
    decoder is used, which returns every decodable byte before it reports a truncation.
    """
    with translate_read_errors(name):
        compression = detect_compression(stream.peek(SIGNATURE_BYTES))
        if compression is None:
            yield stream
            return
        open_stream = _OPENERS[compression]
        if allow_truncated and compression is Compression.GZIP:
            open_stream = gzip.open
        with open_stream(stream) as decompressed_stream:
            yield decompressed_stream


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors to InputErrors whose messages start with `name`."""
    try:
        yield
    except EOFError:
        raise TruncatedInputError(f"{name}: is truncated: the compressed data ends early") from None
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{name}: the compressed data is damaged or truncated ({error})") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
