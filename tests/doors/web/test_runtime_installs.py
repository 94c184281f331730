"""The page installs a coding agent that is missing."""

import os

import pytest
from playwright.sync_api import expect

from support.npm_registry import gemini_registry
from support.runtimes import forget_own_agents

pytestmark = pytest.mark.agents


def test_the_owner_installs_a_missing_coding_agent_and_chats(serve, visit, tmp_path, monkeypatch):
    forget_own_agents(monkeypatch)
    os.mkfifo(tmp_path / "go")
    with gemini_registry(tmp_path / "registry", monkeypatch) as publish:
        server = serve({"id": "coder", "runtime": "gemini"}, api="gemini")
        page = visit(server, "/agents/coder")
        expect(page.get_by_role("button", name="Install Gemini CLI")).to_be_visible()
        expect(page.get_by_text("roost runtimes install")).to_have_count(0)
        page = visit(server, "/chat")
        expect(page.get_by_text("Gemini CLI is not installed, so coder cannot run")).to_be_visible()

        publish("echo no room >&2; exit 1")
        page.get_by_role("button", name="Install Gemini CLI").click()
        expect(page.get_by_text("no room").first).to_be_visible()

        publish(f"cat {tmp_path}/go")
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("progressbar", name="Installing Gemini CLI")).to_be_visible()
        expect(page.get_by_text("download 2")).to_be_visible()
        (tmp_path / "go").write_text("")
        expect(page.get_by_text("What should coder do?")).to_be_visible()
    assert server.get("/v1/runtime-installs") == []
    assert server.get("/v1/audit")[0]["action"] == "install_runtime"
