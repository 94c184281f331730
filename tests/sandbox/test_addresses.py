import pytest

from roost.core.settings.sandbox import PrivateAddress
from roost.sandbox.addresses import allows_name, loopback_ports, may_connect

LISTED = [
    "10.1.0.0/16",
    "192.168.1.5",
    "127.0.0.1:5432",
    "Git.Corp:8443",
    "[fd00::1]:80",
    "fd01::/16",
]


@pytest.mark.parametrize(
    ("host", "address", "port", "allowed"),
    [
        ("a.example", "8.8.8.8", 25, True),
        ("a.example", "10.1.2.3", 80, True),
        ("a.example", "10.2.0.1", 80, False),
        ("a.example", "::ffff:192.168.1.5", 80, True),
        ("a.example", "192.168.1.6", 80, False),
        ("localhost", "127.0.0.1", 5432, True),
        ("localhost", "127.0.0.1", 3000, False),
        ("localhost", "::1", 5432, False),
        ("git.corp.", "172.16.0.9", 8443, True),
        ("git.corp", "172.16.0.9", 22, False),
        ("x.git.corp", "172.16.0.9", 8443, False),
        ("a.example", "fd00::1", 80, True),
        ("a.example", "fd00::1", 81, False),
        ("a.example", "fd01::7", 81, True),
        ("a.example", "169.254.1.1", 80, False),
        ("a.example", "fe80::1%1", 80, False),
    ],
)
def test_a_private_address_is_dialled_only_as_it_is_listed(host, address, port, allowed):
    assert may_connect(host, address, port, LISTED) == allowed


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("pypi.example", True),
        ("PyPI.example.", True),
        ("files.pypi.example", False),
        ("a.b.git.example", True),
        ("git.example", False),
        ("evilgit.example", False),
        ("pypi.example.evil.example", False),
    ],
)
def test_a_list_of_domains_matches_whole_names(host, allowed):
    assert allows_name(["pypi.example", "*.Git.example"], host) == allowed
    assert allows_name("public", host) and not allows_name("none", host)


def test_localhost_in_a_list_of_domains_covers_its_own_address_alone():
    hosts = ["localhost", "127.0.0.1", "127.0.0.2", "::1", "0.0.0.0", "a.localhost"]
    assert [host for host in hosts if allows_name(["LocalHost"], host)] == hosts[:2]
    assert not allows_name(["*.localhost"], "127.0.0.1")


def test_ports_of_this_machine_are_picked_out():
    assert loopback_ports([*LISTED, "localhost:11434"]) == {5432, 11434}


@pytest.mark.parametrize("entry", ["", "http://a", "10.0.0.0/33", "a:0", "a:70000", "*.a", "10.1"])
def test_an_entry_that_is_no_address_is_refused(entry):
    with pytest.raises(ValueError, match="HOST:PORT"):
        PrivateAddress.parse(entry)
