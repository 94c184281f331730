"""Pushes a commit and opens its pull request, as the GitHub App."""

import base64
import json
import os
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from roost.core.base import Json
from roost.core.errors import RoostError
from roost.engine.clones.git import Git, GitFailed
from roost.features.github.app import GitHubResponse, Tokens, failed, request
from roost.features.github.settings import GitHub
from roost.network import certificates, proxies


@dataclass(frozen=True)
class PullRequests:
    """Acts on one repository. Each method can be called again after a crash."""

    app: GitHub
    repository: str
    tokens: Tokens
    store: Git
    """Roost's own bare repository, whose settings no agent could write."""

    async def check_base(self, branch: str, commit: str) -> None:
        """Raises unless GitHub has the base, or the push would publish commits beside the work."""
        await self._git("fetch", "--no-tags", self._url, f"refs/heads/{branch}")
        if not await self.store.is_ancestor(commit, "FETCH_HEAD"):
            why = f"Your {branch} has commits that {branch} of {self.repository} lacks"
            advice = "and a pull request would publish them. Push them first."
            raise RoostError(f"{why}, {advice}", "base_not_pushed")

    async def push(self, commit: str, branch: str, earlier: str | None) -> None:
        """Sets the branch. It may replace `earlier`, which Roost pushed, and no one else's work."""
        ref = f"refs/heads/{branch}"
        there = (await self._git("ls-remote", self._url, ref)).partition("\t")[0]
        if there not in ("", commit, earlier):
            why = f"Someone else has pushed to {branch} of {self.repository}."
            raise RoostError(f"{why} Merge or delete that branch.", "branch_moved")
        if there != commit:
            lease = f"--force-with-lease={ref}:{there}"
            await self._git("push", lease, self._url, f"{commit}:{ref}")

    async def open(self, commit: str, branch: str, base: str, text: Json) -> str:
        """Gives the address of the branch's pull request, which it opens unless there is one."""
        if (found := await self._find(commit, branch)) is None:
            answer = await self._request("POST", "/pulls", text | {"head": branch, "base": base})
            if answer.status == 201:
                return str(answer.fields["html_url"])
            # A request that was sent just before a crash may have got through only now.
            if (found := await self._find(commit, branch)) is None:
                raise answer.failure()
        answer = await self._request("PATCH", f"/pulls/{found['number']}", {"body": text["body"]})
        if answer.status != 200:
            raise answer.failure()
        return str(found["html_url"])

    async def _find(self, commit: str, branch: str) -> Json | None:
        """Finds the branch's open pull request, or a closed one that had this very commit."""
        query = urlencode({"head": f"{self.repository.partition('/')[0]}:{branch}", "state": "all"})
        answer = await self._request("GET", f"/pulls?{query}")
        if answer.status != 200:
            raise answer.failure()
        listed: list[Json] = json.loads(answer.body)
        for one in listed:
            head = one.get("head", {})
            if head.get("ref") == branch and (one["state"] == "open" or head["sha"] == commit):
                return one
        return None

    async def _request(self, method: str, path: str, body: Json | None = None) -> GitHubResponse:
        token = await self.tokens.get(self.app, self.repository, "write")
        url = f"{self.app.api_url}/repos/{self.repository}{path}"
        return await request(method, url, token, body)

    @property
    def _url(self) -> str:
        return f"{self.app.url}/{self.repository}.git"

    async def _git(self, *arguments: str) -> str:
        token = await self.tokens.get(self.app, self.repository, "git")
        sign_in = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        names = (*proxies.VARIABLES, *certificates.VARIABLES)
        env = {name: os.environ[name] for name in names if name in os.environ}
        settings = {"http.extraHeader": f"Authorization: Basic {sign_in}"}
        settings["http.followRedirects"] = "false"
        if authorities := env.get("SSL_CERT_FILE") or env.get("CURL_CA_BUNDLE"):
            settings["http.sslCAInfo"] = authorities
        try:
            return await replace(self.store.with_env(env), settings=settings)(*arguments)
        except GitFailed as error:
            raise failed(f"`git {arguments[0]}` failed for {self.repository}. {error}") from None
