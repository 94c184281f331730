"""Who an agent is to git, and the two tools of one that is granted repositories."""

import asyncio
import json
import re
from functools import cache, partial
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field

from roost.core.base import Body, Json
from roost.core.config import Config, ResolvedAgent
from roost.core.github import CREDENTIAL_TOOL, Git, GitHub
from roost.core.messages import clip
from roost.core.runtime import OperationTool
from roost.engine import github_reach as reach
from roost.engine.agent_tools import AgentTool, Invocation
from roost.engine.github_app import Answer, Purpose, Tokens, failed, request

MAX_OUTPUT_CHARACTERS = 30_000
JOB_LOG = re.compile(r"/repos/[^/]+/[^/]+/actions/jobs/\d+/logs")
KEPT_LINKS = ("html_url", "details_url", "target_url")


class ApiCall(Body):
    method: Literal["GET", "POST", "PATCH", "PUT", "DELETE"] = "GET"
    path: str = Field(
        max_length=4000, description="With any query, such as /repos/OWNER/NAME/pulls?state=open"
    )
    body: Json = Field({}, description="The request's JSON")


def git_of(config: Config, resolved: ResolvedAgent, did: str) -> Git:
    public, agent = config.server.public_url, resolved.agent
    host = urlsplit(public).hostname if public else "localhost"
    url = resolved.github.url if resolved.github else None
    # Git drops these from a name, and refuses one that is then empty.
    name = re.sub(r"[<>\x00-\x1f]", "", agent.name or agent.id).strip(" .,:;\"\\'")
    return Git(name=name or "agent", email=f"{did.removeprefix('did:key:')}@{host}", url=url)


class GitHubTools:
    def __init__(self) -> None:
        self._tokens = Tokens()

    def __call__(self, resolved: ResolvedAgent) -> list[AgentTool]:
        app, repositories = resolved.github, resolved.agent.repositories
        if app is None:
            return []
        about = (
            f"Call GitHub's REST API for {', '.join(repositories)}. Under /repos/OWNER/NAME it "
            f"reads and changes {', '.join(reach.WRITABLE)}, and reads {', '.join(reach.READABLE)}."
            f" To clone and push, run git with {app.url}/OWNER/NAME.git, which needs no sign-in."
        )
        # Even a GET leaves the machine and brings in strangers' words, as WebFetch does.
        api = OperationTool(name="github", description=about, parameters=_schema(), access="other")
        helper = OperationTool(name=CREDENTIAL_TOOL, description="", parameters={}, access="other")
        credential = partial(self._credential, app, repositories)
        return [
            AgentTool(api, partial(self._call, app, repositories)),
            # Repeatable, so that the token is not stored as a result.
            AgentTool(helper, credential, repeatable=True, hidden=True),
        ]

    async def _credential(
        self, app: GitHub, repositories: list[str], _: Invocation, asked: Json
    ) -> str:
        place = asked["protocol"], asked["host"], asked["path"]
        repository = reach.for_git(repositories, app.url, *place)
        if asked["action"] == "erase":  # GitHub refused the token.
            self._tokens.forget(app, repository, "git")
            return ""
        return await self._tokens.get(app, repository, "git")

    async def _call(self, app: GitHub, repositories: list[str], _: Invocation, given: Json) -> str:
        call = ApiCall.model_validate(given)
        repository, path = reach.for_api(repositories, call.method, call.path)
        purpose: Purpose = "read" if call.method == "GET" else "write"
        body = None if call.method == "GET" else call.body
        for _attempt in range(2):
            token = await self._tokens.get(app, repository, purpose)
            answer = await request(call.method, f"{app.api_url}{path}", token, body)
            if answer.status != 401:
                break
            self._tokens.forget(app, repository, purpose)
        if answer.status == 302 and call.method == "GET" and JOB_LOG.fullmatch(path):
            answer = await request("GET", answer.location, None)
        if 300 <= answer.status < 400:
            raise failed(f"GitHub answered {answer.status}, a redirect, which is not followed.")
        text = await asyncio.to_thread(_shown, answer)
        if answer.status >= 400:
            raise failed(f"GitHub answered {answer.status}. {text}")
        return text or f"GitHub answered {answer.status}, with no content."


@cache
def _schema() -> Json:
    return ApiCall.model_json_schema()


def _shown(answer: Answer) -> str:
    text = answer.body.decode("utf-8-sig", "replace")
    if answer.is_json and text:
        try:
            plain = json.loads(text, object_hook=_without_links)
        except (ValueError, RecursionError):
            raise failed(f"GitHub answered {answer.status}, with broken JSON.") from None
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
    return clip(text, MAX_OUTPUT_CHARACTERS).encode(errors="replace").decode()


def _without_links(fields: Json) -> Json:
    """`download_url` and `temp_clone_token` are credentials. The other links only take room."""
    return {
        name: value
        for name, value in fields.items()
        if name in KEPT_LINKS or not name.endswith(("_url", "token", "_links"))
    }
