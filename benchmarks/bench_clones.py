"""What a session's clone costs in disk and time, on a repository of 20,000 files.

Sessions have `workspace: clone`, on a repository with one commit and files of 3 kB. Disk is what
`du` counts in `clones/`.
"""

import random
import subprocess
import tempfile
import time
from pathlib import Path

from support.model import ScriptedModel
from support.repositories import CODER, Repository, Work
from support.server import Server

FILES, CHANGED = 20_000, 2_000


def make_repository(folder):
    repo, chance = Repository(folder), random.Random(1)
    for number in range(FILES):
        path = folder / f"part{number // 200}/file{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{chance.randbytes(24).hex()}\n" for _ in range(60)))
    repo("git add -A; git -c gc.auto=0 commit -qm first")


def megabytes(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


def timed(what, action):
    start = time.perf_counter()
    result = action()
    print(f"{what}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


def measure(server):
    clones = server.home / "clones"
    timed("A first session, with the mirror", lambda: Work(server, "true"))
    first = megabytes(clones)
    work = timed("A second session", lambda: Work(server, "true"))
    second, files = (
        megabytes(clones) - first,
        megabytes(work.clone) - megabytes(work.clone / ".git"),
    )
    print(
        f"Disk: {first:.0f} MB, then {second:.0f} MB a clone, of which {files:.0f} MB are its files"
    )
    timed("A later turn", lambda: work.run("true"))
    edit = f"git ls-files | sed -n 1,{CHANGED}p | xargs sed -i '1s/^/changed /'"
    timed(f"A turn that changes {CHANGED:,} files", lambda: work.run(edit))
    changes = timed("Its list of changes", work.changes)
    assert len(changes["files"]) == CHANGED
    timed("Its diff", lambda: server.get(f"{work.path}/diff?tree={changes['tree']}"))
    timed("Its merge", work.merge)
    print(f"Disk that it keeps after the merge: {megabytes(clones) - first:.0f} MB")


def main():
    model = ScriptedModel()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "folder")
        make_repository(folder / "shop")
        server = Server(folder, Path(name, "home"), ["--config", str(folder)])
        server.configure(model.config(CODER))
        try:
            measure(server.start())
        finally:
            server.close()
            model.stop()
