"""A user's git repository, and sessions that work in clones of it."""

import subprocess

from support.model import call
from support.server import tool_results
from support.system import need

SANDBOXED = {"sandbox": "required", "permissionMode": "bypassPermissions"}
CODER = SANDBOXED | {"id": "coder", "cwd": "shop", "workspace": "clone"}
USER = (
    "export GIT_AUTHOR_NAME=Ann GIT_AUTHOR_EMAIL=ann@example.com "
    "GIT_COMMITTER_NAME=Ann GIT_COMMITTER_EMAIL=ann@example.com\n"
)


class Repository:
    """Calling it runs a shell script there, as its user, and gives what that prints."""

    def __init__(self, folder, script=""):
        need("git")
        self.folder = folder
        folder.mkdir(parents=True)
        self("git init -q -b main")
        if script:
            self(f"{script}\ngit add -A; git commit -qm first")

    def __call__(self, script, given=None):
        done = subprocess.run(
            ["bash", "-ec", USER + script], cwd=self.folder, input=given, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().rstrip("\n")

    def picture(self):
        """All that its user would miss: refs, the index, and every file."""
        files = "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cksum"
        return self(f"git for-each-ref; git ls-files -s; {files}")


def shop(folder):
    files = (
        "seq 30 > cart; echo 1 > price; echo old > notes; printf '*.log\\nbuild/\\n' > .gitignore"
    )
    return Repository(folder / "shop", files)


class Work:
    """A session whose agent has run `script` in its sandbox."""

    def __init__(self, server, script, agent="coder"):
        self.server, self.agent, self.id = server, agent, None
        self.output = self.run(script)
        self.branch, self.path = f"roost/{self.id}", f"/v1/sessions/{self.id}"

    @property
    def clone(self):
        return self.server.home / "clones" / self.id

    def run(self, script):
        session = {"sessionId": self.id} if self.id else {}
        events = self.server.stream(
            self.agent, call("Bash", command=f"set -e; {script}"), **session
        )
        self.id, results = events[0].data["session_id"], tool_results(events)
        assert results and not results[0]["is_error"], (results, events[-2])
        return results[0]["output"]

    def changes(self):
        return self.server.get(f"{self.path}/changes")

    def files(self):
        return {one["path"]: one["status"] for one in self.changes()["files"]}

    def take(self, **body):
        return self.server.post(f"{self.path}/take", body)

    def merge(self):
        reply = self.take(merge=True)
        assert reply.status == 200, reply.body
        return reply.body

    def refusal(self):
        """Why a merge is refused, and the files that are the cause."""
        reply = self.take(merge=True)
        assert reply.status == 409, reply.body
        return reply.body["code"], reply.body.get("files")

    def command(self, text):
        return self.server.post(f"{self.path}/commands", {"text": text}).body
