"""Says which hosts a package may reach, and which setting would allow one that it was refused."""

from roost.core.settings.packages import Guard
from roost.core.settings.sandbox import Network
from roost.gateway.egress import Refusals
from roost.gateway.egress_proxy import ProxyRefused
from roost.packages.guard.inputs import has_network
from roost.packages.lockfile import Installed
from roost.sandbox.addresses import allows_name

MAX_NAMED = 3


def granted(package: Installed, guard: Guard) -> Network:
    """Gives the package's own network, before its caller's narrows it."""
    declared, server = package.manifest.permissions.network, package.manifest.mcp_server
    # Guard has judged it as a package that sends nothing, so no setting opens a host to it.
    if not has_network(package.manifest):
        return "none"
    named = declared.allowed_domains if declared.level != "none" else []
    # Published packages name a site's domain, and use the hosts below it.
    domains = [*named, *(f"*.{name}" for name in named if not name.startswith("*"))]
    domains += server.allowed_domains if server else []
    if declared.level == "unrestricted":
        return "public"
    # Most published packages say `restricted` and name no domain.
    if not domains and not package.is_community:
        return "public"
    return [*domains, *guard.allowed_domains.get(package.name, [])] or "none"


def within(asked: Network, outer: Network) -> Network:
    if "public" in (asked, outer):
        return outer if asked == "public" else asked
    if isinstance(asked, str) or isinstance(outer, str):
        return "none"
    both = [name for name in asked if allows_name(outer, name)]
    return [*both, *(name for name in outer if allows_name(asked, name))] or "none"


class PackageRefusals(Refusals):
    """Reports the refusals of one process, and keeps the first few for its error."""

    def __init__(self, package: Installed, guard: Guard) -> None:
        super().__init__()
        self._package = package
        self._granted = granted(package, guard)
        self._first: dict[str, str] = {}

    def report(self, refusal: ProxyRefused) -> None:
        if not allows_name(self._granted, refusal.host):
            refusal = ProxyRefused(refusal.host, self._advice())
        if len(self._first) < MAX_NAMED:
            self._first[refusal.host] = str(refusal)
        super().report(refusal)

    def added_to(self, error: str) -> str:
        return "\n".join([error, *self._first.values()])

    def _advice(self) -> str:
        name = self._package.name
        if not has_network(self._package.manifest):
            return f"{name} declares no network. Its manifest needs `permissions.network`."
        return f"{name} does not declare it. To allow it, list it in `guard.allowedDomains.{name}`."
