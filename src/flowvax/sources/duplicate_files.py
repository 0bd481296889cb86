"""Finding input files that would give the same rows twice."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from contextlib import closing
from itertools import zip_longest

from flowvax.files import is_url
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import detect_compression
from flowvax.sources.inputs import InputFile

_COMPARED_CHUNK_BYTES = 1 << 20


def get_file_identity(file: InputFile) -> Hashable:
    """Return a key that is equal for all names of one file, including symbolic and hard links."""
    if file.content is not None:
        return id(file)
    path = file.original_path or file.path
    if is_url(path):
        return str(path), file.member_name
    try:
        status = path.stat()
    except OSError:  # such as the temporary copy of a piped workbook, once it is converted
        return path, file.member_name
    if status.st_ino == 0:  # the file system has no inode numbers
        return path.resolve(), file.member_name
    return status.st_dev, status.st_ino, file.member_name


def find_duplicate_files(files: Sequence[InputFile]) -> dict[int, int]:
    """Map the index of each file that should not be read to the index of the one that it repeats.

    A duplicate is another name of an earlier file, or has the content of one, however each is
    compressed or archived. A truncated compressed file, such as one that log rotation is still
    writing, is a duplicate of the complete file that starts with its content.
    """
    originals: dict[int, int] = {}
    first_indices: dict[Hashable, int] = {}
    for index, file in enumerate(files):
        first_index = first_indices.setdefault(get_file_identity(file), index)
        if first_index != index:
            originals[index] = first_index
    distinct_files = {index: files[index] for index in first_indices.values()}
    for first, second in _find_possible_copies(distinct_files, originals):
        if _is_copy_of(files[second], files[first]):
            originals[second] = first
        elif _is_copy_of(files[first], files[second]):
            originals[first] = second
    return originals


def _find_possible_copies(
    files: dict[int, InputFile], excluded: Container[int]
) -> Iterator[tuple[int, int]]:
    """Yield the ordered index pairs of files that start alike, without the indices in `excluded`.

    Files that are stored in the same way must also have the same size. `excluded` may grow.
    """
    if len(files) < 2:
        return
    storages = {
        index: (detect_compression(file.read_stored_start()), file.member_name is None)
        for index, file in files.items()
    }
    sizes = {index: file.get_stored_size() for index, file in files.items()}
    if len(set(storages.values())) == 1:
        size_counts = Counter(sizes.values())
        files = {index: file for index, file in files.items() if size_counts[sizes[index]] > 1}
    # In sorted order, each start is directly followed by those of which it is a prefix.
    starts = sorted((file.read_start(), index) for index, file in files.items())
    for position, (start, index) in enumerate(starts):
        for later_position in range(position + 1, len(starts)):
            later_start, later_index = starts[later_position]
            if index in excluded or not later_start.startswith(start):
                break
            has_same_size = sizes[index] == sizes[later_index]
            may_be_copy = has_same_size or storages[index] != storages[later_index]
            if may_be_copy and later_index not in excluded:
                yield min(index, later_index), max(index, later_index)


def _is_copy_of(file: InputFile, original: InputFile) -> bool:
    """Return whether `file` has the content of `original`, or is truncated and has its start."""
    with (
        closing(file.read_chunks(_COMPARED_CHUNK_BYTES)) as chunks,
        closing(original.read_chunks(_COMPARED_CHUNK_BYTES)) as original_chunks,
    ):
        complete_original_chunks = _mark_truncation(original_chunks)
        try:
            for chunk, original_chunk in zip_longest(
                chunks, complete_original_chunks, fillvalue=b""
            ):
                if chunk == original_chunk:
                    continue
                if original_chunk is not None and original_chunk.startswith(chunk):
                    next(chunks, None)  # raises if `chunk` is short because `file` is truncated
                return False
        except TruncatedInputError:
            return True
    return True


def _mark_truncation(chunks: Iterator[bytes]) -> Iterator[bytes | None]:
    """Yield `chunks`, and then None instead of raising TruncatedInputError."""
    try:
        yield from chunks
    except TruncatedInputError:
        yield None
