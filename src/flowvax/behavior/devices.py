"""Following a device across address changes by its MAC address."""

import polars as pl

from flowvax.behavior.frames import collect

_INTERFACE = ("sensor", "src_mac", "is_ipv6")
DEVICE_MAP_KEYS = ("host_key", "src_mac")


def find_moved_devices(conversations: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """Return `device_ip`, the first address, for each host whose MAC address has had several.

    Behind a router all hosts have its MAC address. So a MAC address identifies a device only if no
    two of its addresses were in use at the same time. IPv4 and IPv6 are considered separately.
    """
    is_sequential = pl.col("first_seen") > pl.col("last_seen").shift()
    return (
        conversations.lazy()
        .filter(pl.col("src_mac").is_not_null(), "is_src_home")
        .group_by(DEVICE_MAP_KEYS)
        .agg(
            pl.col("sensor", "src_ip").first(),
            pl.col("first_seen").min(),
            pl.col("last_seen").max(),
        )
        .filter(~pl.col("src_ip").str.contains(r"^(169\.254\.|fe80:)"))
        .with_columns(is_ipv6=pl.col("src_ip").str.contains(":"))
        .sort("first_seen")
        .filter(pl.len().over(_INTERFACE) > 1, is_sequential.all().over(_INTERFACE))
        .select(*DEVICE_MAP_KEYS, device_ip=pl.col("src_ip").first().over(_INTERFACE))
        .sort(DEVICE_MAP_KEYS)
        .pipe(collect)
    )


def compute_device_columns(
    conversations: pl.DataFrame, moved_devices: pl.DataFrame | None
) -> pl.DataFrame:
    """Return the device of each of `conversations`, and the keys of the groups that depend on it.

    `device_name` is its first address, with its MAC address if it has moved. `service_key` groups
    by device, protocol and port, `peer_key` by device and destination, `conversation_key` by both,
    and `address_pair_key` by device and destination address.
    """
    name = pl.col("src_ip")
    device = pl.col("host_key")
    if moved_devices is not None and not moved_devices.is_empty():
        conversations = conversations.join(
            moved_devices, on=DEVICE_MAP_KEYS, how="left", maintain_order="left"
        )
        moved_name = pl.concat_str("device_ip", "src_mac", separator="/")
        name = pl.coalesce(moved_name, name)
        moved_key = pl.struct("sensor", moved_name).hash()
        device = pl.when(moved_name.is_not_null()).then(moved_key).otherwise(device)
    device_hash = pl.col("device_key").hash()
    return conversations.with_columns(device_name=name, device_key=device).select(
        "device_name",
        "device_key",
        service_key=device_hash ^ pl.col("port_key"),
        peer_key=device_hash ^ pl.col("destination_key"),
        address_pair_key=device_hash ^ pl.col("address_key"),
        conversation_key=device_hash ^ pl.col("endpoint_key"),
    )
