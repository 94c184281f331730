"""Real git in agents' processes, and the `github` tool, against a stand-in for GitHub."""

import json
import re
import sys
import uuid

import pytest

from support.agents import agent, offline, shell
from support.github import GitHub, app_key, new_key
from support.model import call
from support.server import Server, tool_results

FREE = {"permissionMode": "bypassPermissions"}
GRANT = {"repositories": ["acme/shop", "acme/readonly", "acme/elsewhere"]}
AUTHOR = r"Shop Keeper <z6Mk\w{44}@agents\.example\.com>"


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    github = GitHub(tmp_path_factory.mktemp("github"))
    yield github
    github.stop()


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model, github):
    folder = tmp_path_factory.mktemp("node")
    (folder / "app.pem").write_bytes(b"\xef\xbb\xbf" + app_key().replace("\n", "\r\n").encode())
    keeper = {"name": "Shop Keeper", **FREE, **GRANT}
    script = {"runtime": "command", "command": "bash", "provider": None, "model": None}
    config = scripted_model.config(
        {"id": "keeper", **keeper},
        {"id": "boxed", "sandbox": "required", "cwd": ".", **keeper},
        {"id": "script", **keeper, **script},
        {"id": "boxed-script", "sandbox": "required", **keeper, **script},
        {"id": "careful", **GRANT},
        {"id": "plain", **FREE},
        github={"appId": 4242, "privateKeyFile": "app.pem", "url": "${SITE}/"},
        server={"publicUrl": "https://agents.example.com:8443"},
        privateAddresses=[github.address],
    )
    server = Server(folder, tmp_path_factory.mktemp("state") / "roost", env={"SITE": github.url})
    server.configure(config)
    yield server.start()
    server.close()


def use(server, who, tool, **arguments):
    (result,) = tool_results(server.stream(who, call(tool, **arguments)))
    return result


def bash(server, command, who="keeper"):
    if who.endswith("script"):
        return server.run(who, f"{{ {command}; }} 2>&1")["text"]
    return use(server, who, "Bash", command=command)["output"]


def fill(server, github, path, who="keeper"):
    return bash(server, f"echo url={github.url}/{path} | git credential fill", who)


def branch():
    return f"b{uuid.uuid4().hex}"


@pytest.mark.parametrize("who", ["keeper", "boxed", "script", "boxed-script"])
def test_an_agent_pushes_a_commit_of_its_own(server, github, who):
    said = bash(server, github.push_script("acme/shop.git", name := branch()), who)
    assert "new branch" in said
    author, committer = github.authors("acme/shop", name)
    assert re.fullmatch(AUTHOR, author) and committer == author


def test_claude_code_pushes_a_commit_of_its_own(tmp_path):
    with offline() as network:
        github = GitHub(tmp_path / "github", network.enter)
        config = network.model.config(agent("claude", **FREE, **GRANT), github=github.settings)
        server = network.serve(tmp_path, config, "claude")
        push, other = (github.push_script(f"acme/{name}", name) for name in ("shop", "vault"))
        events = server.stream("claude", shell("claude", f"({push}); ({other})"))
        github.stop()
    assert "and not 'acme/vault'" in tool_results(events)[0]["output"]
    assert re.fullmatch(r"claude <z6Mk\w+@localhost>", github.authors("acme/shop", "shop")[0])
    assert not github.authors("acme/vault", "vault")


def test_an_agent_with_no_repositories_commits_as_its_did_and_cannot_push(server, github):
    said = bash(server, f"{github.push_script('acme/shop', name := branch())}; git log", "plain")
    did = server.get("/v1/agents/plain")["did"]
    assert f"plain <{did.removeprefix('did:key:')}@agents.example.com>" in said
    assert not github.authors("acme/shop", name)


def test_another_repository_is_refused_before_github_is_asked(server, github):
    said = bash(server, github.push_script("acme/vault.git", name := branch()))
    assert "roost: This agent is granted acme/shop" in said and "Exit code 128" in said
    assert not github.authors("acme/vault", name)
    assert not [one for one in github.heard() if "repos/acme/vault" in one.get("path", "")]


@pytest.mark.parametrize(
    "path", ["acme/shop/../vault", "acme/shop%2F..%2Fvault", "acme/shop.git.git", "acme/shop2", ""]
)
def test_a_path_that_only_resembles_the_grant_gets_no_token(server, github, path):
    said = fill(server, github, path)
    assert "roost: This agent is granted" in said and "password" not in said


def test_another_host_gets_no_token_even_from_the_helper_itself(server):
    asked = r"printf 'protocol=https\nhost=other.test\npath=acme/shop\n'"
    said = bash(server, f'{asked} | {sys.executable} -c "$ROOST_GIT_HELPER" get')
    assert "This agent's repositories are at" in said and "password" not in said


def test_one_token_with_the_fewest_permissions_serves_every_spelling(server, github):
    fill(server, github, "acme/shop")
    before = github.minted()
    assert "password=ghs_" in fill(server, github, "ACME/Shop.git/")
    assert github.minted() == before
    assert before[0]["repositories"] == ["shop"]
    assert before[0]["permissions"] == {"contents": "write"}


def test_a_token_that_github_refuses_or_that_ends_soon_is_replaced(server, github):
    fill(server, github, "acme/shop")
    github.revoke()
    (github.folder / "brief").touch()
    count, clone = len(github.minted()), f"git ls-remote {github.url}/acme/shop; echo status=$?"
    assert re.findall(r"status=(\d+)", bash(server, "; ".join([clone] * 3))) == ["128", "0", "0"]
    (github.folder / "brief").unlink()
    assert len(github.minted()) == count + 2


def test_an_app_that_can_only_read_clones_and_one_that_is_not_installed_says_so(server, github):
    assert bash(server, f"git ls-remote {github.url}/acme/readonly && echo read") == "read"
    assert "not installed on acme/elsewhere" in fill(server, github, "acme/elsewhere")


def test_an_inherited_helper_is_not_handed_the_token(server, github):
    push = github.push_script("acme/shop", branch())
    said = bash(server, f"git config --global credential.helper store && ({push}); ls -a ~")
    assert "new branch" in said and ".git-credentials" not in said


def test_the_apps_key_is_hidden_from_an_agent_that_works_beside_it(server):
    assert "PRIVATE KEY" not in bash(server, "cat app.pem; env", "boxed")
    assert use(server, "boxed", "Read", file_path="app.pem")["is_error"]
    assert "agents.example.com" in bash(server, "env", "boxed")


def test_the_way_to_a_token_is_not_a_tool(server):
    result = use(server, "keeper", "git_credential", path="acme/shop")
    assert result["is_error"] and "There is no tool named" in result["output"]
    assert "github" not in server.stream("plain", "hi")[0].data["tools"]


@pytest.mark.parametrize("who", ["keeper", "script"])
def test_a_token_that_the_agent_prints_is_in_no_event_file_or_log(server, github, who):
    assert "password=ghs_" in (said := fill(server, github, "acme/shop", who))
    files = [path.read_bytes() for path in server.home.rglob("*") if path.is_file()]
    for token in (minted["token"][-40:] for minted in github.minted()):
        assert token not in said and token not in server.output
        assert not any(token.encode() in data for data in files)


def test_the_github_tool_opens_a_pull_request_once_a_person_allows_it(server, github):
    wish = call("github", method="POST", path="/repos/Acme/shop/pulls", body={"title": "Mend"})
    run = server.submit("careful", wish)
    approval = server.approval(run)
    assert approval["toolName"] == "github"
    server.decide(approval, "allow_once")
    (result,) = tool_results(server.events(run))
    expected = {"number": 7, "html_url": "https://x.test/7", "title": "Mend"}
    assert json.loads(result["output"]) == expected
    permissions = {"contents": "write", "pull_requests": "write", "actions": "read"}
    assert github.minted()[-1]["permissions"] == permissions


def test_a_get_has_a_token_that_only_reads_and_shows_no_credential(server, github):
    result = use(server, "keeper", "github", path="/repos/acme/shop")
    assert json.loads(result["output"]) == {"name": "shop", "files": [{"name": "a"}]}
    assert set(github.minted()[-1]["permissions"].values()) == {"read"}
    github.revoke()
    assert use(server, "keeper", "github", path="repos/acme/shop/")["output"] == result["output"]


def test_a_jobs_log_is_fetched_without_the_token_and_cut_in_the_middle(server, github):
    log = use(server, "keeper", "github", path="/repos/acme/shop/actions/jobs/5/logs")["output"]
    assert log.startswith("first line") and log.endswith("FAILED test_till") and len(log) < 31_000
    assert github.heard()[-1] == {"method": "GET", "path": "/blob?sig=SIGNED", "signed": False}


def test_no_other_redirect_is_followed_and_an_error_is_told(server, github):
    moved = use(server, "keeper", "github", path="/repos/acme/shop/issues/9")
    assert moved["is_error"] and "not followed" in moved["output"]
    assert github.heard()[-1]["path"].endswith("/shop/issues/9")
    missing = use(server, "keeper", "github", path="/repos/acme/shop/pulls/1?a=b c#d")
    assert missing["is_error"] and "404" in missing["output"]
    assert github.heard()[-1]["path"].endswith("/pulls/1?a=b+c%23d")


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /repos/acme/vault/pulls",
        "GET /repos/acme/shop/pulls/../../vault/pulls",
        "GET /repos/acme/shop/pulls/%2e%2e/%2E%2E/vault",
        "GET /repos/acme/shop/pulls/..%2F..%2Fvault",
        "GET /repos/acme/shop/pulls/%252e%252e/keys",
        "GET /repos/acme/shop/pulls/..\\keys",
        "GET //other.test/repos/acme/shop",
        "GET https://other.test/repos/acme/shop",
        "GET /repos/acme/shop/actions/secrets",
        "GET /repos/acme/shop/tarball/main",
        "GET /repos/acme/shop/hooks",
        "POST /graphql",
        "POST /app/installations/1/access_tokens",
        "POST /repos/acme/shop/actions/runners/registration-token",
        "POST /repos/acme/shop/keys",
        "PUT /repos/acme/shop/collaborators/eve",
        "PUT /repos/acme/shop/branches/main/protection",
        "PATCH /repos/acme/shop",
    ],
)
def test_the_github_tool_stays_within_the_work_of_its_repositories(server, github, request_line):
    (method, path), before = request_line.split(), github.heard()
    result = use(server, "keeper", "github", method=method, path=path)
    assert result["is_error"] and re.search("granted|path m|reaches only", result["output"])
    assert github.heard() == before


def test_a_key_that_is_not_the_apps_is_named_as_the_cause(serve, github):
    settings = github.settings | {"privateKey": "${APP_KEY}"}
    env = {"APP_KEY": new_key().replace("\n", "\\n")}
    server = serve({"id": "keeper", **FREE, **GRANT}, github=settings, env=env)
    assert "401. Bad JWT Check `github.appId`, the key" in fill(server, github, "acme/shop")
