"""NetFlow v5, NetFlow v9 and IPFIX, from a UDP socket or from files."""
