"""The README's defender commands, on a real Zeek archive as it lies on disk."""

import gzip

import flowvax


def count_distinct_uids(directory):
    """Count connections without flowvax: the distinct uids of the `conn` and `open_conn` logs."""
    uids = set()
    for path in (*directory.glob("conn.*"), *directory.glob("open_conn.*")):
        with gzip.open(path, "rt") as file:
            lines = [line.strip().split("\t") for line in file]
        field_names = next(fields[1:] for fields in lines if fields[0] == "#fields")
        uid_index = field_names.index("uid")
        uids.update(fields[uid_index] for fields in lines if not fields[0].startswith("#"))
    return len(uids)


def test_archive_gives_one_flow_per_connection(shared):
    directory = shared / "data/sites/rita-server/2024-04-19"
    flows = flowvax.read(directory, next(directory.glob("conn.00*")))
    assert len(flows) == count_distinct_uids(directory)


def test_model_of_one_day_detects_on_the_next(run, shared):
    site = shared / "data/sites/rita-server"
    training = run(f"train {site}/2024-04-19 -o site.fvx")
    assert training.status == 0
    assert "conn-summary" in training.err
    detection = run(f"detect site.fvx {site}/2024-04-20 --alerts table")
    assert detection.status == 0
    assert f"Flows: {count_distinct_uids(site / '2024-04-20'):,}." in detection.err
