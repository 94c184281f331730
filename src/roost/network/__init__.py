"""Makes all HTTP clients, with one rule for proxies, certificates and addresses."""

COMMAND_LINE = "roost-cli"
"""The User-Agent of Roost's commands, whose runs have the origin `cli`."""
