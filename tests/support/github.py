"""A stand-in for GitHub, as a process: git's smart HTTP, Git LFS, and the API under /api/v3.

It checks the App's JWT, and holds each token to its repositories and permissions. The App is
installed on every repository of `acme` but `acme/elsewhere`, and can only read `acme/readonly`.
Anyone can read `acme/shop-docs`, which was once called `acme/manual`.
"""

import base64
import gzip
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

APP_ID = 4242
HELD = {
    1: dict.fromkeys(("contents", "pull_requests", "actions", "administration"), "write"),
    2: {"contents": "read"},
}


def new_key():
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(*formats, serialization.NoEncryption()).decode()


app_key = cache(new_key)


def tip_of(folder, name, branch):
    show = ["git", "rev-parse", "-q", "--verify", f"refs/heads/{branch}"]
    found = subprocess.run(show, cwd=folder / f"acme/{name}.git", capture_output=True, text=True)
    return found.stdout.strip()


def pulls_of(folder, name):
    """The pull requests that were opened for a branch. Each follows its branch."""
    found = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}-*.pull"))]
    heads = ({"ref": one["head"], "sha": tip_of(folder, name, one["head"])} for one in found)
    return [one | {"head": head} for one, head in zip(found, heads, strict=True)]


class GitHub:
    def __init__(self, folder, enter=()):
        self.folder = Path(folder)
        for name in ("shop", "vault", "readonly", "shop-docs"):
            path = self.folder / "acme" / f"{name}.git"
            subprocess.run(["git", "init", "-q", "--bare", "-b", "main", path], check=True)
        (self.folder / "app.pem").write_text(app_key())
        (self.folder / "heard.jsonl").touch()
        self._process = subprocess.Popen(
            [*enter, sys.executable, __file__, self.folder], stdout=subprocess.PIPE
        )
        self.address = f"127.0.0.1:{int(self._process.stdout.readline())}"
        self.url = f"http://{self.address}"
        self.settings = {"appId": APP_ID, "privateKey": app_key(), "url": self.url}

    def heard(self):
        return list(map(json.loads, (self.folder / "heard.jsonl").read_text().splitlines()))

    def minted(self):
        return [entry["minted"] for entry in self.heard() if "minted" in entry]

    def pulls(self, repository="shop"):
        return pulls_of(self.folder, repository)

    def revoke(self):
        (self.folder / "revoked").write_text(" ".join(one["token"] for one in self.minted()))

    def authors(self, repository, branch):
        """The author and the committer of the branch's last commit."""
        show = ["git", "log", "-1", "--format=%an <%ae>%n%cn <%ce>", branch]
        found = subprocess.run(show, cwd=self.folder / f"{repository}.git", capture_output=True)
        return found.stdout.decode().splitlines()

    def seed(self, repository, *changes):
        """Commits to `main` what these shell commands make."""
        git = "git -c user.name=a -c user.email=a@x.test"
        steps = ["git init -q -b main", *changes, f"{git} commit -qm Seed"]
        steps.append(f"git push -qf {self.folder / repository}.git main")
        with tempfile.TemporaryDirectory() as work:
            subprocess.run(" && ".join(steps), shell=True, cwd=work, check=True)
        show = ["git", "rev-parse", "main"]
        return subprocess.check_output(show, cwd=self.folder / f"{repository}.git", text=True)[:-1]

    def push_script(self, repository, branch):
        return (
            f"git init -q {branch} && cd {branch} && git commit -q --allow-empty -m Work && "
            f"git push {self.url}/{repository} HEAD:refs/heads/{branch}"
        )

    def stop(self):
        self._process.kill()
        self._process.communicate()


class Handler(BaseHTTPRequestHandler):
    tokens = {}

    def handle_any(self):
        self.body = self.read_body()
        self.offered = self.headers.get("Authorization", "").partition(" ")[2]
        about = {"version": self.headers.get("X-GitHub-Api-Version"), "at": time.time()}
        self.note(method=self.command, path=self.path, signed=bool(self.offered), **about)
        path, _, query = self.path.partition("?")
        if path == "/blob":
            self.reply(200, b"first line\n" + b"." * 100_000 + b"\nFAILED test_till", "text/plain")
        elif path.startswith("/storage/"):
            self.storage(Path(path.removeprefix("/storage/")), query)
        elif path.startswith("/acme/manual"):
            moved = self.path.replace("/manual", "/shop-docs")
            self.reply(301, b"", Location=f"http://{self.headers['Host']}{moved}")
        elif path.startswith("/api/v3/app/") or path.endswith("/installation"):
            self.reply(*self.as_app(path) if self.is_the_app() else (401, {"message": "Bad JWT"}))
        elif path.startswith("/api/v3/"):
            self.api(*re.fullmatch(r"/api/v3/repos/acme/([^/]+)(.*)", path).groups())
        else:
            self.git(path, query)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def read_body(self):
        body = bytearray(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return gzip.decompress(body) if self.headers.get("Content-Encoding") else bytes(body)

    def is_the_app(self):
        key = serialization.load_pem_private_key(Path("app.pem").read_bytes(), None).public_key()
        head, claims, signature = (
            base64.urlsafe_b64decode(f"{part}==") for part in self.offered.split(".")
        )
        signed = self.offered.rpartition(".")[0].encode()
        try:
            key.verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        claims, now = json.loads(claims), time.time()
        is_fresh = claims["iat"] <= now < claims["exp"] <= now + 600
        return json.loads(head)["alg"] == "RS256" and str(claims["iss"]) == str(APP_ID) and is_fresh

    def as_app(self, path):
        if path.endswith("/elsewhere/installation"):
            return 404, {"message": "Not Found"}
        if path.endswith("/installation"):
            number = 2 if "/readonly/" in path else 1
            return 200, {"id": number, "permissions": HELD[number]}
        wish, held = json.loads(self.body), HELD[int(path.split("/")[-2])]
        if any(
            held.get(name) not in (level, "write") for name, level in wish["permissions"].items()
        ):
            return 422, {"message": "The permissions requested are not granted."}
        token = f"ghs_{APP_ID}_{secrets.token_urlsafe(60)}.{secrets.token_hex(100)}"
        self.tokens[token] = wish
        self.note(minted=wish | {"token": token})
        life = 200 if Path("brief").exists() else 3600
        expiry = datetime.fromtimestamp(time.time() + life, UTC)
        return 201, {"token": token, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}

    def permissions(self, token, name):
        revoked = Path("revoked").read_text().split() if Path("revoked").exists() else []
        grant = None if token in revoked else self.tokens.get(token)
        return grant["permissions"] if grant and name in grant["repositories"] else None

    def api(self, name, rest):
        if (permissions := self.permissions(self.offered, name)) is None:
            self.reply(401, {"message": "Bad credentials"})
        elif (planned := Path("refusals")).exists() and (left := json.loads(planned.read_text())):
            status, message, headers = left.pop(0)
            planned.write_text(json.dumps(left))
            self.reply(status, {"message": message}, **headers)
        elif self.command != "GET" and permissions.get("pull_requests") != "write":
            self.reply(403, {"message": "Resource not accessible by integration"})
        elif rest == "/pulls" and self.command == "POST" and b'"head"' in self.body:
            self.open_pull(name, json.loads(self.body))
        elif rest == "/pulls" and (head := parse_qs(self.path.partition("?")[2]).get("head")):
            listed = pulls_of(Path(), name)
            self.reply(200, [one for one in listed if [f"acme:{one['head']['ref']}"] == head])
        elif self.command == "PATCH" and (path := Path(f"{name}-{Path(rest).name}.pull")).exists():
            self.reply(200, self.keep_pull(path, json.loads(path.read_text())))
        elif rest == "/pulls" and self.command == "POST":
            self.reply(201, {"number": 7, "html_url": "https://x.test/7"} | json.loads(self.body))
        elif rest in ("/pulls", "/actions/runs"):
            self.listing(is_wrapped=rest != "/pulls")
        elif rest == "/actions/jobs/5/logs":
            self.reply(302, b"", Location=f"http://{self.headers['Host']}/blob?sig=SIGNED")
        elif rest == "/issues/9":
            self.reply(301, b"", Location="/api/v3/repos/acme/vault/issues/1")
        elif rest == "":
            files = [{"name": "a", "download_url": "https://x.test/a?token=SIGNED"}]
            self.reply(200, {"name": name, "temp_clone_token": "SIGNED", "files": files})
        else:
            self.reply(404, {"message": "Not Found"})

    def open_pull(self, name, asked):
        earlier = pulls_of(Path(), name)
        if not all(tip_of(Path(), name, asked.get(side)) for side in ("head", "base")):
            return self.reply(422, {"message": "Validation Failed"})
        if any(one["head"]["ref"] == asked["head"] for one in earlier):
            return self.reply(422, {"message": "A pull request already exists."})
        number = len(earlier) + 1
        own = {"number": number, "state": "open", "html_url": f"https://x.test/{number}"}
        pull = self.keep_pull(Path(f"{name}-{number}.pull"), own)
        if Path("hold").exists():
            self.rfile.read()  # Until the caller hangs up.
        else:
            self.reply(201, pull)

    def keep_pull(self, path, pull):
        pull |= json.loads(self.body)
        path.with_suffix(".draft").write_text(json.dumps(pull))
        path.with_suffix(".draft").replace(path)
        return pull

    def listing(self, is_wrapped):
        """Gives one page of 45 long items. Its link names the repository by number, as GitHub's."""
        path, _, query = self.path.partition("?")
        page = int(parse_qs(query).get("page", [1])[0])
        items = [{"number": n, "body": "word " * 600} for n in range(1, 46)]
        items = items[(page - 1) * 30 : page * 30]
        by_number = path.replace("repos/acme/shop", "repositories/1")
        following = f"http://{self.headers['Host']}{by_number}"
        link = {"Link": f'<{following}?page=2>; rel="next"'} if page == 1 else {}
        self.reply(
            200, {"total_count": 45, "workflow_runs": items} if is_wrapped else items, **link
        )

    def batch(self, permissions):
        wish = json.loads(self.body)
        if wish["operation"] == "upload" and permissions["contents"] != "write":
            return self.reply(403, {"message": "You need push access."})
        for entry in wish["objects"]:
            action = {"href": f"http://{self.headers['Host']}/storage/{entry['oid']}?sig=SIGNED"}
            if Path("echo").exists():  # Some other servers do this.
                action["header"] = {"Authorization": self.headers["Authorization"]}
            entry |= {"authenticated": True, "actions": {wish["operation"]: action}}
        self.reply(200, {"objects": wish["objects"]}, "application/vnd.git-lfs+json")

    def storage(self, file, query):
        if query != "sig=SIGNED" or self.offered:
            return self.reply(400, b"Only one way to authenticate is allowed.", "text/plain")
        if self.command == "PUT":
            file.write_bytes(self.body)
        self.reply(200, b"" if self.command == "PUT" else file.read_bytes(), "text/plain")

    def git(self, path, query):
        name, rest = re.fullmatch(r"/acme/([^/]+?)(?:\.git)?(/.*)", path.lower()).groups()
        token = base64.b64decode(self.offered).decode().removeprefix("x-access-token:")
        permissions = self.permissions(token, name)
        if name == "shop-docs" and not token and "receive-pack" not in self.path:
            permissions = {"contents": "read"}
        if permissions is None:
            return self.reply(401, b"", **{"WWW-Authenticate": 'Basic realm="GitHub"'})
        if rest == "/info/lfs/objects/batch":
            return self.batch(permissions)
        if rest == "/info/lfs/locks/verify":
            return self.reply(200, {"ours": [], "theirs": []}, "application/vnd.git-lfs+json")
        if "receive-pack" in self.path and permissions["contents"] != "write":
            return self.reply(403, b"Write access to repository not granted.", "text/plain")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "app",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": f"/acme/{name}.git{rest}",
            "QUERY_STRING": query,
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        made = subprocess.run(
            ["git", "http-backend"], env=env, input=self.body, capture_output=True
        )
        head, _, body = made.stdout.partition(b"\r\n\r\n")
        self.reply(200, body, re.search(r"Content-Type: (\S+)", head.decode())[1])

    def reply(self, status, body, kind="application/json", **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def note(self, **entry):
        with open("heard.jsonl", "a") as heard:
            heard.write(json.dumps(entry) + "\n")

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
