"""Implements `roost install`, `inspect` and `remove`, which act on ROOST_HOME with no server."""

import re
import sys
import termios
from pathlib import Path

from roost.cli.ui.output import one_line, out, print_fields, print_json, print_table, say
from roost.config.home import roost_home
from roost.config.loading.variables import NAME
from roost.core.errors import RoostError
from roost.core.settings.packages import Trust, is_community
from roost.packages.install import commit, consent
from roost.packages.install.sources import Candidate, Sources
from roost.packages.lockfile import find, installed
from roost.packages.manifest import Manifest

BINDING = re.compile(f"({NAME})=({NAME})?")


def install(
    source: str,
    trust: Trust | None,
    registry: str | None,
    secrets: list[str],
    yes: bool,
    packs: bool,
    config: Path | None,
) -> None:
    home = roost_home()
    with commit.locked(home, _say_waiting) as scratch:
        sources = Sources(home, scratch, trust, registry)
        package = sources.open(source)
        if not _offer(home, package, _bindings(secrets, package.manifest), yes, config):
            raise RoostError("Nothing was installed.", "declined")
        waiting, seen = [package], {package.manifest.package_id}
        while waiting:
            agent = waiting.pop()
            for name in agent.manifest.needs:
                if name in seen or name in installed(home):
                    continue
                seen.add(name)
                needs = f"{agent.manifest.package_id} may call {name}"
                if not packs:
                    say(f"{needs}, which is not installed.", "yellow")
                    continue
                try:
                    pack = sources.needed_by(agent, name)
                    say(f"\n{needs}.")
                    if _offer(home, pack, {}, yes, config):
                        waiting.append(pack)
                except RoostError as error:  # Many agents name packs that they can do without.
                    say(f"{needs}, which is not installed: {one_line(str(error))}", "yellow")
    if is_community(package.trust):
        say("A community package runs only in the sandbox, and only with `agentSandbox.enabled`.")


def remove(name: str) -> None:
    home = roost_home()
    with commit.locked(home, _say_waiting):
        commit.remove(home, name)
    out(f"Removed {name}.")
    if users := [one.name for one in installed(home).values() if name in one.manifest.needs]:
        say(f"It is named by {', '.join(users)}, whose calls to it now fail.", "yellow")


def inspect(name: str, config: Path | None, as_json: bool) -> None:
    from roost.config.loading.load import load
    from roost.packages.inspection import in_full

    package = find(roost_home(), name)
    found = in_full(package, load(config).config, installed(roost_home()))
    if as_json:
        print_json(found)
        return
    print_fields(
        consent.about(package.manifest, package.source, package.trust)
        | {"Hash": package.content_hash, "Files": found["problem"] or "as installed"}
        | consent.asks(package.manifest)
        | {"Secrets": ", ".join(f"{key} from {one}" for key, one in package.secrets.items())}
        | {
            "Unasked": ", ".join(found["preApprovedActions"]),
            "Model": found["model"],
            "Risk": "{level} ({score} of 100)".format(**found["risk"]),
            "Policy": found["refusal"] or "may run",
        }
    )
    if found["tools"]:
        rows = (
            (tool["name"], tool["decision"], tool["risk"], ", ".join(tool["actionTypes"]))
            for tool in found["tools"]
        )
        out()
        print_table(("TOOL", "DECISION", "RISK", "ACTION TYPES"), rows)


def _offer(
    home: Path, package: Candidate, chosen: dict[str, str], yes: bool, config: Path | None
) -> bool:
    manifest, name = package.manifest, package.manifest.package_id
    old = installed(home).get(name)
    secrets = consent.bindings(package, old)
    secrets = {key: one for key, one in (secrets | chosen).items() if one}
    wording = {
        key: f"{key} from the secret {one}" + ("" if manifest.variables[key] else " (optional)")
        for key, one in secrets.items()
    }
    print_fields(consent.facts(package, old) | {"Secrets": ", ".join(wording.values())})
    if not yes:
        if not _agrees(f"Install {name}?"):
            return False
        secrets = {key: one for key, one in secrets.items() if _agrees(f"Give it {wording[key]}?")}
    commit.install(home, package, secrets, config)
    out(f"Installed {name} {manifest.version}.", "green")
    for variable, required in manifest.variables.items():
        if required and variable not in secrets:
            say(f"It requires {variable}, which it will not get.", "yellow")
    return True


def _bindings(options: list[str], manifest: Manifest) -> dict[str, str]:
    chosen = {}
    for option in options:
        found = BINDING.fullmatch(option)
        if not found or found[1] not in manifest.variables:
            asked = ", ".join(manifest.variables) or "none"
            raise RoostError(f"--secret takes VARIABLE=NAME. This package's variables: {asked}.")
        chosen[found[1]] = found[2] or ""
    return chosen


def _agrees(question: str) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        why = "There is no terminal to ask for consent on, so nothing was installed. Add --yes."
        raise RoostError(why, "consent_needed")
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier must not decide this.
    say(f"{question} [y/N] ", "bold", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _say_waiting() -> None:
    say("Waiting for another command to finish with the packages.", "dim")
