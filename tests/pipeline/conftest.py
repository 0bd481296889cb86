"""A real Dask scheduler with two worker processes, on loopback."""

import logging
import os
import socket

import pytest
from distributed import LocalCluster

import flowvax
from tests import factories


@pytest.fixture(scope="module")
def s3_port():
    """Set before any worker starts, so that no S3 client can connect anywhere else."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        yield port


@pytest.fixture(scope="module")
def scheduler_address(s3_port):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        memory_limit=0,
    ) as local_cluster:
        yield local_cluster.scheduler_address


@pytest.fixture(scope="module")
def cluster(scheduler_address, tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("cluster") / ".flowvax-work"
    with flowvax.Cluster(scheduler_address, work_directory, part_rows=230) as connection:
        yield connection


@pytest.fixture(scope="session")
def ugr_path(tmp_path_factory):
    """Shuffled one-way records, some of them twice, and a connection that is always active."""
    lines = factories.make_ugr_log(500).splitlines(keepends=True)
    client = ("10.0.0.3", 999)
    server = ("10.0.1.1", 22)
    for index in range(90):
        endpoints = (*client, *server) if index % 3 else (*server, *client)
        lines.append(factories.make_ugr_line(7 * index, *endpoints, size=300 + index))
    return factories.write_file(tmp_path_factory.mktemp("ugr"), "".join(lines + lines[:40]))


@pytest.fixture(scope="session")
def ugr_model(ugr_path):
    return flowvax.train(ugr_path, 0.05, method="tree", harden=False, hold_out=False)


@pytest.fixture
def advance_clock(monkeypatch):
    """Replace wall time. Call the result to let that many seconds pass."""
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def add_seconds(seconds):
        now[0] += seconds

    return add_seconds
