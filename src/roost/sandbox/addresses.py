"""Which network addresses an agent may reach."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# Listed here because `is_global` gives different answers from one patch of Python to the next.
_SPECIAL = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",  # carrier NAT, and Tailscale
    "127.0.0.0/8",
    "168.63.129.16/32",  # Azure's host, which looks public
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",  # multicast, reserved and broadcast
    "2001::/23",  # Teredo and other protocols
    "2001:db8::/32",
    "2002::/16",  # 6to4
    "3fff::/20",
]
SPECIAL = [ip_network(network) for network in _SPECIAL]
HOLDS_IPV4 = [ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")]
GLOBAL_IPV6 = ip_network("2000::/3")


def is_public(text: str) -> bool:
    """False for anything but a public address in standard form: `127.1` and names are false."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if any(address in network for network in HOLDS_IPV4):
            address = IPv4Address(address.packed[-4:])
        elif address not in GLOBAL_IPV6:
            return False
    return not any(address in network for network in SPECIAL)
