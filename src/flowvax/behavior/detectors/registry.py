"""Every behavior detector. A new one is one module and one entry here."""

from flowvax.behavior.detectors import (
    beacon,
    confirmed_destination,
    connection_failures,
    dns_tunnel,
    generated_domains,
    inbound_noise,
    indicator,
    long_connection,
    new_service,
    password_guessing,
    scan,
    upload,
)

DETECTORS = (
    beacon.DETECTOR,
    connection_failures.DETECTOR,
    long_connection.DETECTOR,
    upload.DETECTOR,
    scan.DETECTOR,
    password_guessing.DETECTOR,
    new_service.DETECTOR,
    dns_tunnel.DETECTOR,
    generated_domains.DETECTOR,
    indicator.DETECTOR,
    indicator.QUERY_DETECTOR,
    inbound_noise.DETECTOR,
    confirmed_destination.DETECTOR,
    confirmed_destination.QUERY_DETECTOR,
)
