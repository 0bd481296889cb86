"""Download tests replace the catalogue first, so they contact only a loopback server."""

import gzip
import hashlib
import json
import socket
from copy import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest

from flowvax.datasets import catalogue

CONTENT = b"0,tcp,http,SF,normal\n"


@pytest.fixture
def server(tmp_path_factory):
    """An HTTP server with the files /valid and /corrupt, which records the requested paths."""
    directory = tmp_path_factory.mktemp("server")
    (directory / "valid").write_bytes(CONTENT)
    (directory / "corrupt").write_bytes(CONTENT[:-3])
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as http_server:
        Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{http_server.server_port}"
        yield SimpleNamespace(url=url, directory=directory, requested_paths=requested_paths)
        http_server.shutdown()


def patch_catalogue(monkeypatch, *urls):
    """Replace the catalogue with "tiny", which has one file at `urls`, and "manual", with none."""
    monkeypatch.setenv("no_proxy", "*")
    file = catalogue.RemoteFile("Test+.txt", hashlib.sha256(CONTENT).hexdigest(), urls)
    tiny = replace(catalogue.DATA_SETS[0], name="tiny", files=(file,))
    monkeypatch.setattr(catalogue, "DATA_SETS", (tiny, replace(tiny, name="manual", files=())))


@pytest.mark.parametrize("key", ["publisher", "citation", "terms", "faults"])
def test_list_has_the_field_for_every_data_set(run, key):
    data_sets = json.loads(run("datasets list --json").out)["datasets"]
    assert data_sets
    assert all(data_set[key] for data_set in data_sets)


def test_list_has_files_for_the_kdd_data_sets(run):
    data_sets = json.loads(run("datasets list --json").out)["datasets"]
    assert {data_set["name"] for data_set in data_sets if data_set["files"]} >= {"nsl-kdd", "kdd99"}


def test_default_subcommand_is_list(run):
    assert run("datasets").out == run("datasets list").out != ""


def test_list_prints_only_the_named_data_set(run):
    output = run("datasets list UGR16").unwrapped_out
    assert "University of Granada" in output
    assert "KDD" not in output


def test_unknown_name_lists_the_valid_names(run):
    assert "use one of 'nsl-kdd'" in run("datasets list nothing").err


def test_checksums_match_the_real_files(shared):
    for data_set in catalogue.DATA_SETS:
        for file in data_set.files:
            path = shared / "data" / data_set.name / file.name
            if path.exists():
                content = path.read_bytes()
            else:
                content = gzip.decompress(Path(f"{path}.gz").read_bytes())
            assert hashlib.sha256(content).hexdigest() == file.sha256


def test_get_writes_the_file_and_prints_its_path(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/valid")
    result = run("datasets get tiny -o sets")
    assert result.status == 0
    assert result.out == "sets/tiny/Test+.txt\n"
    assert Path("sets/tiny/Test+.txt").read_bytes() == CONTENT


def test_get_tries_each_url_in_order(run, server, monkeypatch):
    paths = ["/absent", "/corrupt", "/valid"]
    patch_catalogue(monkeypatch, *(server.url + path for path in paths))
    assert run("datasets get tiny").status == 0
    assert server.requested_paths == paths


def test_get_does_not_download_a_file_twice(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/valid")
    run("datasets get tiny")
    assert json.loads(run("datasets get tiny --json").out)["files"] == ["data/tiny/Test+.txt"]
    assert server.requested_paths == ["/valid"]


def test_failed_download_reports_the_error_of_each_url(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/absent", f"{server.url}/corrupt")
    result = run("datasets get tiny")
    assert result.status == 2
    assert "answered 404" in result.err
    assert "wrong checksum" in result.err


def test_wrong_checksum_leaves_no_file(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/corrupt")
    run("datasets get tiny")
    assert list(Path("data/tiny").iterdir()) == []


def test_existing_file_with_another_checksum_is_not_replaced(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/valid")
    Path("data/tiny").mkdir(parents=True)
    Path("data/tiny/Test+.txt").write_text("edited")
    assert "has another checksum" in run("datasets get tiny").err
    assert Path("data/tiny/Test+.txt").read_text() == "edited"


def test_mirror_replaces_every_url(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/corrupt")
    (server.directory / "tiny").mkdir()
    (server.directory / "tiny/Test+.txt").write_bytes(CONTENT)
    assert run(f"datasets get tiny --mirror {server.url}/").status == 0
    assert server.requested_paths == ["/tiny/Test%2B.txt"]


def test_unreachable_host_exits_2(run, monkeypatch):
    # A socket that is bound but not listening refuses connections.
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        patch_catalogue(monkeypatch, f"http://127.0.0.1:{port}/valid")
        result = run("datasets get tiny")
    assert result.status == 2
    assert "Test+.txt: could not be downloaded. 127.0.0.1 could not be reached" in result.err


def test_data_set_without_a_url_fails_before_any_download(run, server, monkeypatch):
    patch_catalogue(monkeypatch, f"{server.url}/valid")
    result = run("datasets get tiny manual")
    assert "has no direct URL. Download it from https://" in result.err
    assert server.requested_paths == []
