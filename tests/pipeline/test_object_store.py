"""Input, output and checkpoints on a MinIO server on loopback."""

import gzip
import json
import os
import shutil
import socket
import subprocess
import time

import botocore.session
import polars as pl
import pytest
from aiobotocore.client import AioBaseClient
from polars.testing import assert_frame_equal
from s3fs import S3FileSystem
from upath import UPath

import flowvax
from flowvax.cli.app import app
from flowvax.files import write_atomically
from tests import factories
from tests.external_dependencies import skip_or_fail_in_ci


def wait_for_server(server, port):
    for _ in range(300):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert server.poll() is None
        time.sleep(0.1)


@pytest.fixture(scope="module")
def bucket(s3_port, ugr_path, tmp_path_factory):
    """s3://bucket, which holds `logs/day.gz`."""
    if not shutil.which("minio"):
        skip_or_fail_in_ci("needs MinIO's server")
    directory = tmp_path_factory.mktemp("s3")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": "dummy",
        "MINIO_ROOT_PASSWORD": "dummy-secret",
    }
    command = ["minio", "server", directory / "data", "--quiet", f"--address=127.0.0.1:{s3_port}"]
    with subprocess.Popen(command, env=environment) as server:
        try:
            wait_for_server(server, s3_port)
            bucket = UPath("s3://bucket", use_listings_cache=False)
            bucket.fs.mkdir("bucket")
            factories.write_file(bucket, gzip.compress(ugr_path.read_bytes()), "logs/day.gz")
            yield bucket
        finally:
            server.kill()


@pytest.fixture
def scoped_credentials(bucket, s3_port, ugr_path, monkeypatch):
    """Allow reading and listing only under team/, and writing only under team/out/."""
    for name in ("team/logs/day.csv", "team/logs/.hidden"):
        factories.write_file(bucket, ugr_path.read_bytes(), name)
    statements = [
        {"Action": "s3:GetObject", "Resource": "arn:aws:s3:::bucket/team/*"},
        {"Action": "s3:PutObject", "Resource": "arn:aws:s3:::bucket/team/out/*"},
        {
            "Action": "s3:ListBucket",
            "Resource": "arn:aws:s3:::bucket",
            "Condition": {"StringLike": {"s3:prefix": "team/*"}},
        },
    ]
    policy = {"Version": "2012-10-17", "Statement": [s | {"Effect": "Allow"} for s in statements]}
    endpoint = f"http://127.0.0.1:{s3_port}"
    client = botocore.session.Session().create_client("sts", endpoint_url=endpoint)
    credentials = client.assume_role(
        RoleArn="arn:aws:iam::0:role/unused", RoleSessionName="test", Policy=json.dumps(policy)
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials["SessionToken"])
    S3FileSystem.clear_instance_cache()
    yield
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def requests(monkeypatch):
    """The name of each S3 operation that is called."""
    names = []
    make_api_call = AioBaseClient._make_api_call

    async def record_call(client, name, parameters):
        names.append(name)
        return await make_api_call(client, name, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", record_call)
    return names


def run_command(command_line):
    app(command_line.split(), standalone_mode=False)


def export_flows(data):
    return pl.concat(flowvax.export(data))


def test_score_reads_and_writes_objects(bucket, ugr_model, ugr_path):
    ugr_model.save("s3://bucket/model.fvx")
    run_command("score s3://bucket/model.fvx s3://bucket/logs -o s3://bucket/out/scores.parquet")
    scores = pl.read_parquet((bucket / "out/scores.parquet").read_bytes())
    assert_frame_equal(scores, ugr_model.score(ugr_path))


def test_flows_expands_object_glob(bucket, ugr_path):
    run_command("flows s3://bucket/logs/*.gz -o s3://bucket/flows.parquet")
    expected = export_flows(export_flows(ugr_path))
    assert_frame_equal(export_flows("s3://bucket/flows.parquet"), expected)


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("flows s3://bucket/same.csv -o s3://bucket/same.csv", "is also an input"),
        ("flows s3://bucket/nothing.csv", "no such file"),
        ("flows s3://bucket/logs -o s3://other/flows.csv", "the bucket does not exist"),
    ],
)
def test_bad_object_path_is_refused(command_line, cause, bucket, ugr_path):
    factories.write_file(bucket, ugr_path.read_bytes(), "same.csv")
    with pytest.raises(flowvax.InputError, match=cause):
        run_command(command_line)


@pytest.mark.parametrize(
    "source", ["team/logs/day.csv", "team/logs", "team/logs/*.csv", "team/lo*"]
)
def test_policy_scoped_to_a_prefix_allows_input_and_output(source, scoped_credentials, ugr_path):
    run_command(f"flows s3://bucket/{source} -o s3://bucket/team/out/flows.csv")
    assert export_flows("s3://bucket/team/out/flows.csv").height == export_flows(ugr_path).height


def test_denied_write_is_found_before_any_input_is_read(scoped_credentials, requests):
    with pytest.raises(flowvax.InputError, match=r"team/model\.fvx: access is denied"):
        run_command("train s3://bucket/team/logs -o s3://bucket/team/model.fvx")
    assert "GetObject" not in requests


def test_denied_read_names_the_object(scoped_credentials):
    with pytest.raises(flowvax.InputError, match=r"logs/day\.gz: access is denied"):
        flowvax.read("s3://bucket/logs/day.gz")


def test_named_object_costs_two_requests(bucket, ugr_model, requests):
    ugr_model.score("s3://bucket/logs/day.gz")
    assert requests == ["HeadObject", "GetObject"]


def test_listed_object_costs_one_request(bucket, ugr_model, requests):
    for seed in range(5):
        factories.write_file(bucket, factories.make_ugr_log(20, seed), f"many/{seed}.csv")
    requests.clear()
    ugr_model.score("s3://bucket/many")
    assert requests.count("GetObject") == 5
    assert len(requests) <= 5 + 3


def test_object_larger_than_one_request_is_read_whole(bucket, ugr_path, monkeypatch):
    monkeypatch.setattr("flowvax.object_store._FIRST_REQUEST_BYTES", 1_000)
    assert_frame_equal(export_flows("s3://bucket/logs/day.gz"), export_flows(ugr_path))


def test_failed_write_leaves_object_unchanged(bucket):
    factories.write_file(bucket, "old", "existing")
    with pytest.raises(KeyError), write_atomically("s3://bucket/existing") as file:
        file.write(b"new")
        raise KeyError
    assert (bucket / "existing").read_text() == "old"


def test_cluster_splits_text_object(bucket, scheduler_address, ugr_model, ugr_path):
    factories.write_file(bucket, ugr_path.read_bytes(), "day.csv")
    cluster = flowvax.Cluster(scheduler_address, "s3://bucket/work", part_rows=400)
    assert_frame_equal(ugr_model.score("s3://bucket/day.csv", cluster), ugr_model.score(ugr_path))


def test_evaluate_command_uses_and_deletes_object_checkpoints(
    bucket, scheduler_address, ugr_model, ugr_path, tmp_path, capsys
):
    run_command(f"flows {ugr_path} -o s3://bucket/pairs.parquet")
    ugr_model.save(tmp_path / "model")
    run_command(
        f"evaluate {tmp_path}/model s3://bucket/pairs.parquet --json "
        f"--cluster {scheduler_address} --work s3://bucket/work"
    )
    expected = ugr_model.evaluate(export_flows(ugr_path)).to_dict()
    assert json.loads(capsys.readouterr().out) == expected
    assert not bucket.fs.find("bucket/work")
