"""Real git in agents' processes, and the `github` tool, against a stand-in for GitHub."""

import base64
import json
import re
import uuid
from pathlib import Path

import pytest

from support.agents import agent, offline, shell
from support.github import GitHub, app_key, new_key
from support.model import call
from support.server import Server, tool_results, until
from support.system import need

pytestmark = pytest.mark.slow

FREE = {"permissionMode": "bypassPermissions"}
GRANT = {"repositories": ["acme/shop", "acme/readonly", "acme/elsewhere"]}
FETCH = "service=git-upload-pack"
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
        {"id": "listed", "sandbox": "required", "network": ["pypi.org"], **keeper},
        {"id": "offline", "sandbox": "required", "network": "none", **keeper},
        {"id": "careful", **GRANT},
        {"id": "plain", **FREE},
        github={"appId": 4242, "privateKeyFile": "app.pem", "url": "${SITE}/"},
        server={"publicUrl": "https://agents.example.com:8443"},
        privateAddresses=[github.address],
    )
    # The owner's own sign-in must not take the place of the App's.
    (folder / "netrc").write_text("default login owner password hush\n")
    env = {"SITE": github.url, "NETRC": str(folder / "netrc")}
    server = Server(folder, tmp_path_factory.mktemp("state") / "roost", env=env)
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


def ls_remote(server, github, path, who="keeper"):
    return bash(server, f"git ls-remote {github.url}/{path} >/dev/null && echo read", who)


def branch():
    return f"b{uuid.uuid4().hex}"


@pytest.mark.fast
@pytest.mark.parametrize("who", ["keeper", "boxed", "script", "boxed-script", "listed"])
def test_an_agent_pushes_a_commit_of_its_own(server, github, who):
    said = bash(server, github.push_script("acme/shop.git", name := branch()), who)
    assert "new branch" in said
    author, committer = github.authors("acme/shop", name)
    assert re.fullmatch(AUTHOR, author) and committer == author


@pytest.mark.agents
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
    "path",
    [
        "acme/shop/../vault/info/refs",
        "acme/shop%2F..%2Fvault/info/refs",
        "acme/shop.git.git/info/refs",
        "acme/shop2/info/refs",
        "acme/shop.git/info/refs/../../../vault.git/info/refs",
        "acme/shop/settings",
        "api/v3/repos/acme/shop/info/refs",
    ],
)
def test_a_path_that_only_resembles_the_grant_gets_no_token(server, github, path):
    before = len(github.heard())
    relay = f"$(git ls-remote --get-url {github.url}/)"
    header = f"$(git config --get-urlmatch http.extraHeader {relay})"
    said = bash(server, f'{need("curl")} -s --path-as-is -H "{header}" {relay}{path}?{FETCH}')
    assert said.startswith("roost: ")
    assert not any(entry["signed"] for entry in github.heard()[before:])


def test_one_token_with_the_fewest_permissions_serves_every_spelling(server, github):
    assert ls_remote(server, github, "acme/shop") == "read"
    before = github.minted()
    assert ls_remote(server, github, "ACME/Shop.git/") == "read"
    assert github.minted() == before
    assert before[0]["repositories"] == ["shop"]
    assert before[0]["permissions"] == {"contents": "write"}


def test_a_token_that_github_refuses_or_that_ends_soon_is_replaced(server, github):
    ls_remote(server, github, "acme/shop")
    github.revoke()
    (github.folder / "brief").touch()
    assert ls_remote(server, github, "acme/shop") == "read"
    (github.folder / "brief").unlink()
    count = len(github.minted())
    assert [ls_remote(server, github, "acme/shop") for _ in range(2)] == ["read"] * 2
    assert len(github.minted()) == count + 1


def test_an_app_that_can_only_read_clones_and_one_that_is_not_installed_says_so(server, github):
    assert ls_remote(server, github, "acme/readonly") == "read"
    assert "not installed on acme/elsewhere" in ls_remote(server, github, "acme/elsewhere")


def test_without_a_grant_an_agent_reads_what_is_public_and_its_network_allows(server, github):
    assert ls_remote(server, github, "acme/shop-docs", "boxed") == "read"
    assert ls_remote(server, github, "acme/manual", "boxed").endswith("read")
    assert "reads only what is public" in ls_remote(server, github, "acme/vault", "boxed")
    assert "not in the agent's `network`" in ls_remote(server, github, "acme/shop-docs", "listed")
    assert "`network: none`" in ls_remote(server, github, "acme/shop", "offline")
    assert "roost: This agent" in bash(server, github.push_script("acme/shop-docs", branch()))
    assert not any(one["signed"] for one in github.heard() if "-docs" in one.get("path", ""))


def test_a_clone_brings_its_submodules_however_they_are_addressed(server, github):
    docs, lib = (
        github.seed(f"acme/{name}", f"echo {name} > name", "git add name")
        for name in ("shop-docs", "readonly")
    )
    modules = {
        "a": (docs, f"{github.url}/acme/shop-docs.git"),
        "b": (lib, "../readonly.git"),
        "c": (lib, "git@127.0.0.1:acme/readonly.git"),
    }
    steps = []
    for path, (commit, url) in modules.items():
        steps += [
            f"git update-index --add --cacheinfo 160000,{commit},{path}",
            f"git config -f .gitmodules submodule.{path}.path {path}",
            f"git config -f .gitmodules submodule.{path}.url {url}",
        ]
    github.seed("acme/shop", *steps, "git add .gitmodules")
    clone = f"git clone -q --recurse-submodules {github.url}/acme/shop {(name := branch())}"
    said = bash(
        server, f"{clone} && cd {name} && cat ?/name; git config remote.origin.url", "boxed"
    )
    assert said.split() == ["shop-docs", "readonly", "readonly", f"{github.url}/acme/shop"]


def round_trip(github, name, size, prepare="true"):
    """A script that pushes a file of random bytes, clones it again and compares the two."""
    url = f"{github.url}/acme/shop.git"
    return (
        f"git init -q {name} && cd {name} && {prepare} && head -c {size} /dev/urandom > data && "
        f"git add . && git commit -qm Data && git push -q {url} HEAD:refs/heads/{name} && "
        f"git clone -q --single-branch -b {name} {url} copy && cmp data copy/data && echo same"
    )


@pytest.mark.slow
def test_a_pack_larger_than_any_model_call_goes_both_ways(server, github):
    quick = "git config core.compression 0"
    assert bash(server, round_trip(github, branch(), "34M", quick), "boxed") == "same"


@pytest.mark.programs("git-lfs")
def test_lfs_files_go_both_ways_and_an_answer_with_the_token_is_withheld(server, github):
    need("git-lfs")
    track = "git lfs install >/dev/null && git lfs track data >/dev/null"
    assert bash(server, round_trip(github, branch(), 5000, track), "boxed").endswith("same")
    stored = [one["method"] for one in github.heard() if "/storage/" in one.get("path", "")]
    assert stored == ["PUT", "GET"]
    (github.folder / "echo").touch()
    said = bash(server, round_trip(github, branch(), 5000, track), "boxed")
    (github.folder / "echo").unlink()
    assert "holds the token" in said


def test_a_grant_that_is_withdrawn_ends_in_the_middle_of_a_run(serve, github, model):
    keeper = {"id": "keeper", "cwd": ".", **FREE}
    server = serve(keeper | GRANT, github=github.settings)
    read = f"git ls-remote {github.url}/acme/readonly >/dev/null; echo status=$?"
    wait = "touch waiting; until [ -e go ]; do sleep 0.05; done"
    wishes = (
        call("Bash", command=f"{read}; {wait}; {read}"),
        call("github", path="/repos/acme/shop"),
    )
    run = server.submit("keeper", " ".join(wishes))
    until((server.folder / "waiting").exists)
    server.configure(model.config(keeper | {"name": "Changed"}, github=github.settings))
    until(lambda: server.get("/v1/agents/keeper")["name"] == "Changed")
    (server.folder / "go").touch()
    git, tool = (result["output"] for result in tool_results(server.events(run)))
    assert re.findall(r"status=(\d+)", git) == ["0", "128"]
    assert "granted no repositories" in git and "granted no repositories" in tool


def test_the_apps_key_is_hidden_from_an_agent_that_works_beside_it(server):
    assert "PRIVATE KEY" not in bash(server, "cat app.pem; env", "boxed")
    assert use(server, "boxed", "Read", file_path="app.pem")["is_error"]
    assert "agents.example.com" in bash(server, "env", "boxed")


def test_the_way_to_a_token_is_not_a_tool(server):
    result = use(server, "keeper", "git_token", repository="acme/shop", renew=False)
    assert result["is_error"] and "There is no tool named" in result["output"]
    assert "github" not in server.stream("plain", "hi")[0].data["tools"]


@pytest.mark.parametrize("who", ["boxed", "boxed-script"])
def test_the_token_is_nowhere_that_an_agent_or_a_log_could_show_it(server, github, who):
    looks = [
        "git config --global credential.helper store",
        f"echo url={github.url}/acme/shop | git credential fill",
        f"GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git ls-remote {github.url}/acme/shop && echo worked",
        "env",
    ]
    # It is written to a file, since an event would mask a token.
    said = bash(server, f"({'; '.join(looks)}) > {(name := branch())} 2>&1; pwd", who)
    seen = (Path(said.strip()) / name).read_bytes()
    assert b"worked" in seen
    files = [path.read_bytes() for path in server.home.rglob("*") if path.is_file()]
    for token in (minted["token"] for minted in github.minted()):
        basic = base64.b64encode(f"x-access-token:{token}".encode())
        assert token not in server.output
        assert not any(token.encode() in data or basic in data for data in [seen, *files])


@pytest.mark.parametrize("area", ["pulls", "actions/runs"])
def test_a_long_list_comes_in_whole_items_with_the_way_to_the_rest(server, area):
    numbers, asked = [], {"path": f"/repos/acme/shop/{area}"}
    while asked:
        shown, _, note = use(server, "keeper", "github", **asked)["output"].partition("\n")
        items = json.loads(shown) if area == "pulls" else json.loads(shown)["workflow_runs"]
        numbers += [item["number"] for item in items]
        if found := re.fullmatch(r"\[Items \d+ to (\d+) of (?:30|15)\. .* offset \1\]", note):
            asked["offset"] = int(found[1])
        else:
            asked = note and {"path": re.fullmatch(r"\[.* the path (\S+)\]", note)[1]}
    assert numbers == list(range(1, 46))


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
    github.revoke()
    assert use(server, "keeper", "github", path="repos/acme/shop/")["output"] == result["output"]
    assert set(github.minted()[-1]["permissions"].values()) == {"read"}


def test_a_jobs_log_is_fetched_without_the_token_and_cut_in_the_middle(server, github):
    path = "/repos/acme/shop/actions/jobs/5/logs"
    log = use(server, "keeper", "github", path=path)["output"]
    assert log.startswith("first line") and log.endswith("FAILED test_till")
    assert "[80,028 characters left out. For them, call again with offset 10000]" in log
    rest = use(server, "keeper", "github", path=path, offset=100_000)["output"]
    assert rest == "." * 11 + "\nFAILED test_till"
    fetched = github.heard()[-1]
    assert (fetched["path"], fetched["signed"]) == ("/blob?sig=SIGNED", False)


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
    assert "401. Bad JWT Check `github.appId`, the key" in ls_remote(server, github, "acme/shop")
