"""The options that run a command on a Dask cluster."""

from typing import Annotated

import typer

import flowvax
from flowvax.errors import InputError

ClusterAddress = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Run on a Dask cluster. Give the scheduler's address, or `local` for worker "
        "processes on this machine.",
    ),
]
WorkDirectory = Annotated[
    str | None,
    typer.Option(
        "--work",
        metavar="DIR",
        help="A directory or URL for checkpoints, which the whole cluster must be able to "
        "access. The default is .flowvax-work.",
    ),
]


def create_cluster(address: str | None, work_directory: str | None) -> flowvax.Cluster | None:
    """Create the cluster for `--cluster` and `--work`, or return None if there is no `address`."""
    if address is None:
        if work_directory:
            raise InputError(f"--work {work_directory!r} requires --cluster")
        return None
    if work_directory:
        return flowvax.Cluster(address, work=work_directory)
    return flowvax.Cluster(address)
