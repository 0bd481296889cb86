"""A veth pair in its own network namespace: packets sent to `out` arrive at `tap`."""

# Runs the command that follows it. Without IPv6, the two interfaces send nothing of their own.
NAMESPACE_COMMAND = [
    *("unshare", "--user", "--map-root-user", "--net", "sh", "-c"),
    "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6; "
    "ip link add out type veth peer name tap && ip link set out up && ip link set tap up && "
    'exec "$@"',
    "sh",
]


def build_replay_command(pid, *arguments):
    """Return a tcpreplay command for the namespace of process `pid`."""
    enter_namespace = ["nsenter", "--target", pid, "--user", "--net", "--preserve-credentials"]
    return list(map(str, [*enter_namespace, "tcpreplay", "--intf1=out", *arguments]))
