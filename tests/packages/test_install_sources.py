"""Git repositories, downloads and registries."""

import json
import shutil
import subprocess
import threading
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from roost.config.home import roost_home
from roost.core.errors import RoostError
from roost.packages.install import git
from roost.packages.lockfile import installed
from roost.packages.registry import client, index, publishing
from support.command import roost
from support.indexes import Site, tar_gz
from support.packages import EXAMPLES, agent, install, refusal, toolpack

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path / "site")) as site:
        yield site


@pytest.fixture
def publish(tmp_path, site):
    def publish(*folders, trust="unverified", max_trust="verified", name="main"):
        _, key = publishing.build(folders, site.folder, tmp_path / "key", {"": trust}, None)
        client.add(roost_home(), name, site.url, key, max_trust)
        return key

    return publish


def run_git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *who, *arguments], text=True).strip()


def commit(folder, tag):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", tag], ["tag", tag]):
        run_git(folder, *arguments)
    return run_git(folder, "rev-parse", "HEAD")


def test_a_git_url_takes_a_ref_and_a_folder_and_brings_siblings(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "repo" / "packs")
    first = commit(tmp_path / "repo", "v1")
    toolpack(tmp_path / "repo" / "packs", "text-stats", version="2.0.0")
    commit(tmp_path / "repo", "v2")
    roost("install", f"git+file://{tmp_path}/repo@v1#subdirectory=packs/plain-editor", "--yes")
    pack = installed(roost_home())["text-stats"]
    assert pack.source == f"file://{tmp_path}/repo@{first}#packs/text-stats"
    assert pack.content_hash == install(EXAMPLES / "text-stats").content_hash
    assert install(pack.source).content_hash == pack.content_hash
    assert install(f"file://{tmp_path}/repo#packs/text-stats").manifest.version == "2.0.0"
    assert "no folder lost" in refusal(f"file://{tmp_path}/repo#lost")
    assert "Check the address and the ref" in refusal(f"file://{tmp_path}/repo@v3")


def test_git_runs_no_filter_or_hook_and_takes_no_link_or_submodule(tmp_path):
    folder = toolpack(tmp_path, "a-pack", files={".gitattributes": "* filter=mark"})
    head = commit(folder, "v1")
    for hook in ("post-checkout", "reference-transaction"):
        (tmp_path / hook).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
        (tmp_path / hook).chmod(0o755)
    (folder / "link").symlink_to("..")
    commit(folder, "link")
    run_git(folder, "rm", "-q", "link")
    run_git(folder, "update-index", "--add", "--cacheinfo", f"160000,{head},inner")
    run_git(folder, "commit", "-qm", "submodule")
    run_git(folder, "config", "--global", "filter.mark.smudge", f"touch {tmp_path}/ran")
    run_git(folder, "config", "--global", "core.hooksPath", str(tmp_path))
    install(f"file://{folder}@v1")
    assert "link is a link" in refusal(f"file://{folder}@link")
    assert "inner is a submodule" in refusal(f"file://{folder}")
    assert not (tmp_path / "ran").exists()


def test_git_addresses_are_read_as_people_write_them():
    url = "https://example.com/me/repo"
    assert git.parse(f"{url}/tree/main/packs/a") == (url, "main", "packs/a")
    assert git.parse(f"{url}/-/tree/v1") == (url, "v1", "")
    assert git.parse("git@example.com:me/r.git@fix/x#a") == (
        "git@example.com:me/r.git",
        "fix/x",
        "a",
    )
    for hostile in (f"{url}@--upload-pack=x", f"{url}#../a", "ext://sh", "ftp://example.com/a"):
        with pytest.raises(RoostError, match="not a git address"):
            git.parse(hostile)


def test_an_archive_is_downloaded(site):
    site.put(
        "a.tar.gz",
        tar_gz({"agentnode.yaml": (EXAMPLES / "text-report/agentnode.yaml").read_text()}),
    )
    assert install(f"{site.url}/a.tar.gz?token=canary").source == f"{site.url}/a.tar.gz"
    assert "Could not fetch" in refusal(f"{site.url}/b.zip")


def test_a_registry_is_built_added_searched_and_installed_from(tmp_path, site):
    trust = ["--trust", "curated", "--trust", "text-stats=unverified"]
    key = roost(
        "registry", "build", EXAMPLES, "--out", site.folder, "--key", tmp_path / "key", *trust
    )
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
    roost("registry", "add", "main", site.url, "--key", key.stdout.strip())
    assert site.url in roost("registry").stdout
    found = json.loads(roost("search", "WRITING", "rewrites", "--json").stdout)
    assert [(one["name"], one["trust"]) for one in found] == [("plain-editor", "verified")]
    roost("install", "plain-editor", "--yes", "--trust", "trusted")
    trusts = {name: one.trust for name, one in installed(roost_home()).items()}
    assert trusts == {"plain-editor": "trusted", "text-stats": "unverified"}
    roost("registry", "remove", "main")
    assert "in no registry" in refusal("text-report")


def test_a_folder_is_a_registry_too(tmp_path):
    folder = tmp_path / "100% café #1?"
    _, key = publishing.build([EXAMPLES / "text-stats"], folder, tmp_path / "key", {}, None)
    roost("registry", "add", "near", folder, "--key", key)
    assert client.registries(roost_home())["near"].url == folder.as_uri()
    assert [one["name"] for one in json.loads(roost("search", "--json").stdout)] == ["text-stats"]
    assert install("text-stats").source.endswith(f"in near ({folder.as_uri()})")
    path = folder.as_uri().removeprefix("file://")
    client.add(roost_home(), "near", f"file://localhost{path}/index.json", key, "verified")
    with pytest.raises(RoostError, match="three slashes"):
        client.add(roost_home(), "near", f"file:/{path}", key, "verified")
    (folder / "index.json").write_bytes(bytes(index.MAX_BYTES + 1))
    assert "is larger than" in refusal("text-stats")
    shutil.rmtree(folder)
    assert "No such file" in refusal("text-stats")


def test_a_registry_on_the_network_cannot_lead_to_a_local_file(tmp_path):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", folder.as_uri() + self.path)
            self.end_headers()

    folder = tmp_path / "local"
    built, key = publishing.build([EXAMPLES / "text-stats"], folder, tmp_path / "key", {}, None)
    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(RoostError, match=r"Could not fetch.*Redirect"):
            client.add(
                roost_home(), "far", f"http://127.0.0.1:{server.server_port}", key, "curated"
            )
    # An index gives only these two parts of an archive's address.
    for part in ("name", "sha256"):
        with pytest.raises(ValueError, match=part):
            index.Release.model_validate(dict(built.releases[0]) | {part: folder.as_uri()})


def test_a_registry_confers_no_more_than_the_operator_allows(tmp_path, publish):
    publish(toolpack(tmp_path, "a-pack"), trust="curated", max_trust="trusted")
    assert install("a-pack").trust == "trusted"


def test_a_local_agent_gets_its_packs_from_a_registry_without_lending_its_trust(tmp_path, publish):
    publish(EXAMPLES)
    folder = agent(tmp_path, "an-agent", tool_access={"allowed_packages": ["text-stats"]})
    roost("install", folder, "--yes", "--trust", "curated")
    assert installed(roost_home())["text-stats"].trust == "unverified"


def test_the_newest_release_is_chosen_unless_a_version_is_named(tmp_path, publish):
    versions = ["1.9.0", "1.10.0", "2.0.0-rc.1"]
    publish(*(toolpack(tmp_path / one, "a-pack", version=one) for one in versions))
    assert install("a-pack").manifest.version == "1.10.0"
    assert install("a-pack@1.9.0").manifest.version == "1.9.0"
    assert "It has 1.10.0, 1.9.0, 2.0.0-rc.1" in refusal("a-pack@3.0.0")


def test_a_name_in_two_registries_is_not_guessed(publish):
    publish(EXAMPLES, name="one")
    publish(EXAMPLES, name="two")
    assert "in one and two. Choose with --registry" in refusal("text-stats")
    assert "in two" in roost("install", "text-stats", "--registry", "two", "--yes").stdout


def test_a_changed_index_or_another_key_is_a_bad_signature(site, publish):
    publish(EXAMPLES)
    with pytest.raises(RoostError, match="bad signature"):
        client.add(roost_home(), "other", site.url, "ab" * 32, "curated")
    path = site.folder / "index.json"
    path.write_text(path.read_text().replace("unverified", "curated"))
    assert "bad signature" in refusal("text-stats")
    assert list(client.registries(roost_home())) == ["main"]


def test_a_changed_artifact_has_the_wrong_hash(site, publish):
    publish(EXAMPLES / "text-stats")
    next(site.folder.glob("artifacts/*")).write_bytes(tar_gz({"agentnode.yaml": ""}))
    assert "does not have the hash" in refusal("text-stats")


def test_a_rolled_back_index_is_refused_even_when_added_again(tmp_path, site, publish):
    key = publish(EXAMPLES)
    old = (site.folder / "index.json").read_bytes()
    publishing.build([EXAMPLES / "text-report"], site.folder, tmp_path / "key", {}, None)
    assert "in no registry" in refusal("text-stats")
    site.put("index.json", old)
    assert "rolled back" in refusal("text-stats")
    with pytest.raises(RoostError, match="rolled back"):
        client.add(roost_home(), "main", site.url, key, "verified")


def test_an_expired_index_is_refused(tmp_path, site, publish):
    publish(EXAMPLES)
    built, _ = publishing.build([EXAMPLES], site.folder, tmp_path / "key", {}, days=1)
    install("text-stats")
    stale = built.model_copy(update={"expires_at": datetime(2020, 1, 1, tzinfo=UTC)})
    key = load_pem_private_key((tmp_path / "key").read_bytes(), None)
    site.put("index.json", index.sign(stale, key).encode())
    assert "expired on 2020-01-01" in refusal("text-stats")


def test_a_build_never_publishes_its_key_or_changes_it_by_accident(tmp_path, site, publish):
    with pytest.raises(RoostError, match="which is published"):
        publishing.build([EXAMPLES], site.folder, site.folder / "key", {}, None)
    publish(EXAMPLES)
    with pytest.raises(RoostError, match="not signed with this key"):
        publishing.build([EXAMPLES], site.folder, tmp_path / "other", {}, None)


def test_a_build_publishes_no_file_that_holds_credentials(tmp_path):
    options = ["--out", str(tmp_path / "out"), "--key", str(tmp_path / "key")]
    harmless = {".env.example": "KEY=", "ca.pem": "-----BEGIN CERTIFICATE-----"}
    folder = toolpack(tmp_path, "a-pack", files=harmless)
    for name, text in {".env.local": "KEY=1", "src/app.pem": "-----BEGIN PRIVATE KEY-----"}.items():
        (folder / name).write_text(text)
        assert name in roost("registry", "build", str(folder), *options, code=1).stderr
        assert not (tmp_path / "out").exists()
        (folder / name).unlink()
    roost("registry", "build", str(folder), *options)
