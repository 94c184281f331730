"""Says which network addresses an agent may reach."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from roost.core.settings.sandbox import Network, PrivateAddress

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
    """Says whether it is a public address in standard form, which `127.1` and names are not."""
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


def allows_name(network: Network, host: str) -> bool:
    """Says whether a host is allowed. A domain is only itself, and `*.domain` all below it."""
    if isinstance(network, str):
        return network == "public"
    name = host.lower().removesuffix(".")
    domains = [domain.lower() for domain in network]
    if "localhost" in domains:
        # A sandbox asks for a listed port by this address, whichever name its program used.
        domains.append("127.0.0.1")
    return any(name.endswith(one[1:]) if one[0] == "*" else name == one for one in domains)


def may_connect(host: str, address: str, port: int, listed: Sequence[str]) -> bool:
    """Says whether `address`, which `host` resolved to, is public or in `privateAddresses`."""
    return is_public(address) or is_listed(address, port, listed) or is_listed(host, port, listed)


def is_listed(host: str, port: int, listed: Sequence[str]) -> bool:
    """Says whether `listed` has `host`, which is a name or an address in standard form."""
    entries = [one.place for one in map(PrivateAddress.parse, listed) if one.port in (None, port)]
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".") in entries
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return any(not isinstance(place, str) and address in place for place in entries)


def loopback_ports(listed: Sequence[str]) -> set[int]:
    """Gives the ports of this machine's own 127.0.0.1 that are listed one by one."""
    ports = (one.port for one in map(PrivateAddress.parse, listed))
    return {port for port in ports if port and is_listed("127.0.0.1", port, listed)}
