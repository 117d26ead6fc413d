"""Classification of host names and IP addresses."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or a `localhost` name, without a DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")
