"""Finding the nesting depth and the object boundaries of JSON text without parsing it."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.sources.detection import is_search_response
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import text

MAX_DEPTH = 64

_RESULT_LIST = re.compile(rb'"(hits|results)"\s*:\s*\[')
_RESPONSE_CHUNK_BYTES = 256 << 10  # each response scans the rest of its chunk
_OPEN_BRACE, _CLOSE_BRACE, _QUOTE, _LF = b'{}"\n'
_BRACKET_TO_BRACE_BIT = 0x20  # setting it turns [ and ] into { and }


def check_depth(name: str, lines: bytes) -> None:
    """Raise InputError for JSON Lines that are nested deeply enough to overflow a parser."""
    codes = np.frombuffer(lines, np.uint8)
    line_bounds = np.concatenate([[0], np.flatnonzero(codes == _LF), [len(lines)]])
    opening_offsets = np.flatnonzero((codes | _BRACKET_TO_BRACE_BIT) == _OPEN_BRACE)
    opening_counts = np.diff(opening_offsets.searchsorted(line_bounds))
    for index in np.flatnonzero(opening_counts > MAX_DEPTH):
        _scan_brackets(name, lines[line_bounds[index] : line_bounds[index + 1]])


def read_as_json_lines(file: InputFile, size: int | None = None) -> Iterator[bytes]:
    """Convert an array of objects, or multi-line objects, to blocks of about `size` bytes."""
    if is_search_response(file.read_start()):
        yield from _read_search_results(file)
        return
    pending = b""
    is_array = None
    last_character = b""
    for chunk in text.read_text_chunks(file, size):
        block = pending + chunk
        if is_array is None and block.strip():
            is_array = block.lstrip().startswith(b"[")
            block = block.lstrip().removeprefix(b"[")
        objects, pending = _split_objects(file.name, block)
        last_character = chunk.rstrip()[-1:] or last_character
        if objects:
            yield b"\n".join(objects) + b"\n"
    if pending.strip(b" \t\r\n,]") or (is_array and last_character != b"]"):
        raise InputError(f"{file.name}: is truncated: the JSON ends early")


def _read_search_results(file: InputFile) -> Iterator[bytes]:
    """Yield the objects in the list of results of each response in `file`."""
    pending = b""
    is_in_list = False
    for chunk in text.read_text_chunks(file, _RESPONSE_CHUNK_BYTES):
        pending += chunk
        objects = []
        while True:
            if not is_in_list:
                list_start = _RESULT_LIST.search(pending)
                if not list_start:
                    pending = pending[-_RESPONSE_CHUNK_BYTES:]
                    break
                pending = pending[list_start.end() :]
            offsets, depths = _scan_brackets(file.name, pending)
            list_end = int(offsets[depths < 0].min(initial=len(pending)))
            new_objects, remainder = _split_objects(file.name, pending[:list_end])
            objects += new_objects
            is_in_list = list_end == len(pending)
            pending = remainder if is_in_list else pending[list_end:]
            if is_in_list:
                break
        if objects:
            yield b"\n".join(objects) + b"\n"
    if is_in_list:
        raise InputError(f"{file.name}: is truncated: the JSON ends early")


def _split_objects(name: str, block: bytes) -> tuple[list[bytes], bytes]:
    """Return the complete top-level objects of `block` as single lines, and the remainder."""
    offsets, depths = _scan_brackets(name, block)
    is_object_end = (depths == 0) & (np.frombuffer(block, np.uint8)[offsets] == _CLOSE_BRACE)
    bounds = [0, *(offsets[is_object_end] + 1).tolist()]
    single_line = block.replace(b"\n", b" ")
    objects = [single_line[start:end].lstrip(b" \t\r,") for start, end in pairwise(bounds)]
    remainder = block[bounds[-1] :]
    if max(map(len, (remainder, *objects))) > text.MAX_LINE_BYTES:
        raise InputError(
            f"{name}: has a JSON record past the limit of {text.MAX_LINE_BYTES:,} bytes"
        )
    return objects, remainder


def _scan_brackets(name: str, block: bytes) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the offset of each bracket or brace outside strings, and the depth after it.

    Raises InputError if a depth exceeds `MAX_DEPTH`.
    """
    if b"\\" in block:
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(block, np.uint8)
    braces = codes | _BRACKET_TO_BRACE_BIT
    offsets = np.flatnonzero((braces == _OPEN_BRACE) | (braces == _CLOSE_BRACE))
    preceding_quote_counts = np.flatnonzero(codes == _QUOTE).searchsorted(offsets)
    offsets = offsets[preceding_quote_counts % 2 == 0]
    depths = np.where(braces[offsets] == _OPEN_BRACE, 1, -1).cumsum()
    if depths.max(initial=0) > MAX_DEPTH:
        raise InputError(f"{name}: has JSON nested past the limit of {MAX_DEPTH} levels")
    return offsets, depths
