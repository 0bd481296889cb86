"""Download of public data sets, with checksum verification."""

from pathlib import Path
from urllib.parse import quote, urlsplit

import pooch
lazy import requests

from flowvax.datasets.catalogue import DataSet, RemoteFile
from flowvax.errors import InputError

_TIMEOUT_SECONDS = 20
_CHUNK_BYTES = 1 << 16


def download_data_sets(
    data_sets: list[DataSet], output_directory: Path, mirror: str | None = None
) -> list[Path]:
    """Download the files of `data_sets` that are not present yet, and return all their paths.

    Parameters
    ----------
    data_sets
        The catalogue entries to download.
    output_directory
        Gets one subdirectory for each data set.
    mirror
        The base URL of a served copy of an earlier `output_directory`. It replaces all URLs in the
        catalogue.

    Raises
    ------
    InputError
        A data set has no URL, an existing file has another checksum, or every URL of a file failed.
        The first two are checked before any download starts.
    """
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise InputError(f"mirror must start with http:// or https://, got {mirror!r}")
    files_by_path = {}
    for data_set in data_sets:
        if not data_set.files:
            raise InputError(
                f"{data_set.title} has no direct URL. {data_set.download_instructions}"
            )
        for file in data_set.files:
            files_by_path[output_directory / data_set.name / file.name] = file
    for path, file in files_by_path.items():
        # Pooch would overwrite such a file.
        if path.exists() and pooch.file_hash(str(path)) != file.sha256:
            raise InputError(f"{path}: exists, but has another checksum; move or delete it")
    for path, file in files_by_path.items():
        urls = file.urls
        if mirror is not None:
            urls = (f"{mirror.rstrip('/')}/{path.parent.name}/{quote(file.name)}",)
        _download_file(file, urls, path.parent)
    return list(files_by_path)


def _download_file(file: RemoteFile, urls: tuple[str, ...], directory: Path) -> None:
    """Try each of `urls` in order, until one gives a file with the expected checksum."""
    downloader = pooch.HTTPDownloader(chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
    failures = []
    for url in urls:
        try:
            pooch.retrieve(url, file.sha256, file.name, directory, downloader=downloader)
            return
        except requests.HTTPError as error:
            reason = f"answered {error.response.status_code}"
        except requests.RequestException:
            reason = "could not be reached, or closed the connection; check the network and proxy"
        except ValueError:
            reason = "sent a file with the wrong checksum, which was deleted"
        failures.append(f"{urlsplit(url).hostname} {reason}")
    raise InputError(f"{file.name}: could not be downloaded. {'. '.join(failures)}.")
