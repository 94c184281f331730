"""A pytest plugin that marks tests by what they need, and so selects, orders and equips them."""

import fcntl
import gc
import sys
from collections import Counter
from pathlib import Path

import pytest

CACHE = Path(__file__).resolve().parents[2] / ".cache"
NEEDS = {
    "agents": "it runs a real coding agent",
    "axe": "it runs axe-core, from npm",
    "browser": "it drives Chromium",
    "clients": "it runs other people's client libraries, from PyPI and npm",
    "emulators": "it runs an emulator of a chat service, from npm",
    "firefox": "it is a main browser test, which runs in Firefox too",
    "local_model": "it runs the starter model",
    "local_servers": "it runs Ollama or llama.cpp's server",
    "postgres": "it runs PostgreSQL",
    "programs": "it runs the system programs that the mark names",
}
SPEEDS = {
    "slow": "--fast leaves it out, as it does a test that starts its own server with `serve`",
    "fast": "--fast runs it, although it or its file is slow",
}
# The system programs that any test may use, and those that a mark stands for.
COMMON_PROGRAMS = {"bwrap", "curl", "git", "openssl", "rg"}
PROGRAM_OF_MARK = {"browser": "chromium", "firefox": "firefox-esr", "postgres": "pg_ctlcluster"}

_running = None


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only quick tests that need nothing")
    parser.addoption("--install", action="store_true", help="first install what the tests need")


def pytest_configure(config):
    for name, meaning in (NEEDS | SPEEDS).items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the rewritten tests for the next run, and spares the collector what is imported."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    gc.disable()
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = before
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    """Adds the marks that a test's fixtures imply."""
    fixtures = item.fixturenames
    if "browser" in fixtures:
        item.add_marker("browser")
    if "postgres" in fixtures or _database(item) == "postgresql":
        item.add_marker("postgres")
    if "serve" in fixtures or _is_system_test(item):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_fast(item)])
        items[:] = filter(_is_fast, items)
    # The longest files start first, so that no worker is left with one at the end.
    costs = Counter()
    for item in items:
        costs[item.path] += _cost(item)
    items.sort(key=lambda item: (-costs[item.path], item.path))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    if session.config.getoption("--install") and session.items:
        CACHE.mkdir(exist_ok=True)
        with open(CACHE / ".install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Every worker comes here.
            _install(session.items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _running
    _running = item
    return (yield)


def check_mark(name):
    """Fails a test that uses something without its mark, since a new machine would lack it."""
    if _running and not _running.get_closest_marker(name):
        pytest.fail(f"This test needs @pytest.mark.{name}")


def check_program(program):
    """Fails a test that uses a system program which its marks do not name."""
    if _running and program not in _programs(_running):
        pytest.fail(f"This test needs a mark for {program}: see tests/support/needs.py")


def _install(items):
    # They import this module.
    from support import axe, clients, emulators, local_servers, runtimes, system

    system.install(set().union(*map(_programs, items)))
    marks = set().union(*map(_marks, items))
    if "agents" in marks:
        runtimes.install_all()
    if "axe" in marks:
        axe.install()
    if "clients" in marks:
        clients.install_all()
    if "emulators" in marks:
        emulators.install_all()
    if "local_servers" in marks:
        local_servers.install_all()


def _marks(item):
    return {mark.name for mark in item.iter_markers()}


def _programs(item):
    named = {program for mark in item.iter_markers("programs") for program in mark.args}
    implied = {PROGRAM_OF_MARK[name] for name in _marks(item) & PROGRAM_OF_MARK.keys()}
    return COMMON_PROGRAMS | named | implied


def _database(item):
    chosen = item.config.getoption("--database")
    if chosen == "sqlite" and hasattr(item, "callspec"):
        return item.callspec.params.get("database")
    return chosen


def _is_system_test(item):
    return item.path.is_relative_to(item.config.rootpath / "tests" / "system")


def _is_fast(item):
    marks = _marks(item)
    return marks.isdisjoint(NEEDS) and ("fast" in marks or "slow" not in marks)


def _cost(item):
    """Gives a rough guess at the test's seconds."""
    if _is_system_test(item) or item.get_closest_marker("local_servers"):
        return 20
    if not _marks(item).isdisjoint({"agents", "browser"}):
        return 4
    return 0.05 if _is_fast(item) else 1
