"""What must hold after the faults. Each check yields what it finds wrong."""

import itertools
from collections import Counter, defaultdict

from roost.core.errors import RoostError
from roost.identity.verify import verify
from support.server import ENDED, notices, of_type, tool_results

# What each kill must have left in its victim's log.
SCARS = {
    "server": "Roost restarted",
    "freeze": "Roost restarted",
    "host": "the run carries on",
    "joined host": "the run carries on",
}


class Checks:
    def __init__(self, server, work, shops):
        self._server, self._work, self._shops = server, work, shops
        columns = "id, session_id, parent_run_id, idempotency_key"
        self._rows = server.sql(f"SELECT {columns} FROM runs ORDER BY number")
        self.stored = {id: server.get(f"/v1/runs/{id}") for id, *_ in self._rows}
        ended = (run for run in self.stored.values() if run["state"] in ENDED)
        self._logs = defaultdict(list, {run["runId"]: server.events(run) for run in ended})
        self._children, self._sessions = defaultdict(list), defaultdict(list)
        for id, session, parent, _ in self._rows:
            self._children[parent].append(id)
            self._sessions[session].append(id)

    def problems(self):
        checks = [self._ended_once, self._effects, self._streams, self._outcomes, self._scars]
        checks += [self._no_overlap, self._records, self._landings]
        return [problem for check in checks for problem in check()]

    def _ended_once(self):
        keys = Counter(key for _, _, parent, key in self._rows if not parent)
        if keys != Counter(run.name for run in self._work.runs):
            yield "lost or doubled: the stored runs are not those that were accepted"
        for id, run in self.stored.items():
            results = [data["state"] for data in of_type(self._logs[id], "result")]
            if results != [run["state"]] or len(of_type(self._logs[id], "done")) != 1:
                yield f"ended once: {id} is {run['state']}, and its log says {results}"
            if len(self._children[id]) > 1:
                yield f"doubled: {id} sent its task more than once"

    def _effects(self):
        counts = Counter(name for name, _ in self._work.noted())
        for run in self._work.runs:
            id = run.ids["runId"]
            doer = next(iter(self._children[id]), id)
            results = tool_results(self._logs[doer])
            most = run.kind not in ("stream", "refused", "denied")
            is_sure = results and not any(result["is_error"] for result in results)
            if run.kind == "acp":  # Its call has a result before the effect, and the words after.
                is_sure = "w0" in self.stored[id]["text"]
            if not bool(is_sure) <= counts[run.name] <= most:
                yield f"side effect: that of {run.name} ({run.kind}) ran {counts[run.name]} times"

    def _streams(self):
        for id, log in self._logs.items():
            if [frame.id for frame in log] != list(range(1, len(log) + 1)):
                yield f"stream: the log of {id} has a gap"
        for run in self._work.runs:
            if run.heard != self._logs[run.ids["runId"]]:
                yield f"stream: what the client of {run.name} heard is not its log"

    def _outcomes(self):
        """No fault may fail a run, but for a killed agent and the third crash."""
        named = {run.ids["runId"]: run for run in self._work.runs}
        for id, stored in self.stored.items():
            run, error = named.get(id), stored.get("error") or ""
            if run and (run.kind == "refused" or run.victim_of == "agent"):
                is_right = stored["state"] == "failed"
            elif stored["state"] == "completed":
                is_right = not (run and run.text) or stored["text"].endswith(run.text)
            else:
                is_right = "went down 3 times" in error
            if not is_right:
                yield f"outcome: {id} is {stored['state']}: {error or stored['text']}"

    def _scars(self):
        for run in self._work.runs:
            scar = SCARS.get(run.victim_of)
            if scar and not any(scar in said for said in notices(run.heard, "resumed")):
                yield f"no fault: {run.name} shows no sign of the {run.victim_of} fault"

    def _landings(self):
        for name, shop in self._shops.items():
            yield from self._landings_in(name, shop)

    def _landings_in(self, name, shop):
        """Each workflow is one commit on the branch: the tree that was last checked."""
        landed = []
        for run in self._work.runs:
            stored = self.stored[run.ids["runId"]]
            if run.agent == name and stored["state"] == "completed":
                commit = stored["landed"]["commit"]
                landed.append(commit)
                checked = [one["tree"] for one in of_type(run.heard, "step") if "exit_code" in one]
                if shop.git("show", "--name-only", "--format=", commit) != run.name:
                    yield f"landing: the commit of {run.name} is not its work alone"
                if checked[-1] != shop.tree(commit):
                    yield f"landing: {run.name} landed a tree that was not checked"
                if len(of_type(run.heard, "approval_resolved")) != 1:
                    yield f"landing: {run.name} was not approved once"
        if sorted(shop.git("rev-list", f"{shop.first}..main").split()) != sorted(landed):
            yield "landing: the branch does not have one commit for each workflow"
        if status := shop.git("status", "--porcelain"):
            yield f"landing: the checkout is not clean: {status}"

    def _no_overlap(self):
        query = "SELECT runs.id, min(at), max(at) FROM events JOIN runs ON run = number GROUP BY 1"
        spans = {id: span for id, *span in self._server.sql(query)}
        for ids in self._sessions.values():
            for earlier, later in itertools.pairwise(id for id in ids if id in spans):
                if spans[later][0] < spans[earlier][1]:
                    yield f"overlap: {later} began before {earlier} had ended"

    def _records(self):
        did = None
        for session, ids in self._sessions.items():
            record = self._server.get(f"/v1/sessions/{session}/record").decode()
            try:
                found = verify(record.splitlines(), did, self.stored[ids[-1]]["receipt"])
            except RoostError as error:
                yield f"record: that of {session} fails: {error}"
                continue
            did = found.node
            if found.runs != len(ids):
                yield f"record: that of {session} has {found.runs} of its {len(ids)} runs"
