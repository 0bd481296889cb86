"""Synthetic Zeek logs in which connections are logged more than once."""

import polars as pl

import flowvax
from tests import factories

COUNT_COLUMNS = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")


def make_connections(flow_count, seed=0):
    flows = factories.drop_labels(flowvax.simulate(seed, 0.02)).head(flow_count)
    return factories.make_zeek_table(flows)


def copy_for_worker(connections, worker_index):
    """Return the records that another worker writes for the same packets."""
    return connections.with_columns(
        pl.col("ts") + 4e-6 * worker_index, pl.col("uid") + f"w{worker_index}"
    )


def take_snapshots(connections, fraction):
    """Return what `open_conn` logs of each connection when `fraction` of it has passed."""
    return connections.filter(pl.col("duration") > 0.1).with_columns(
        pl.col("duration") * fraction,
        (pl.col(COUNT_COLUMNS) * fraction).ceil().cast(pl.Int64),
        conn_state=pl.lit("S1"),
    )


def format_log(records, path="conn"):
    fields = "\t".join(records.columns)
    body = records.write_csv(
        separator="\t", include_header=False, null_value="-", float_precision=6
    )
    return f"#separator \\x09\n#unset_field\t-\n#path\t{path}\n#fields\t{fields}\n{body}"
