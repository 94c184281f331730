"""Says what each code means that a failed run or a refused request can have."""

from collections.abc import Iterator

from roost.doors.reference.markdown import line, table

OF_RUNS = {
    "agent_replaced": "Another agent has taken this agent's id since the session began.",
    "agent_unavailable": "The agent cannot run. Its `problem` says why.",
    "approval_needed": "A call needed approval, and nobody could be asked or decided in time.",
    "bad_package": "The package is malformed.",
    "base_not_pushed": "A pull request would publish commits of yours that are not pushed.",
    "branch_moved": "The branch has commits that Roost would overwrite.",
    "budget_exceeded": "A budget is spent.",
    "check_failed": "A workflow's command did not pass, or its work changes a protected file.",
    "checkout_dirty": "The merge would disturb uncommitted work in your checkout.",
    "empty_answer": "The model said nothing, even when it was asked again.",
    "expired": "The run did not start within its `ttlSeconds`.",
    "file_not_kept": "A file that a package returned could not be stored.",
    "forbidden": "The sender may not do what the run asks for.",
    "github_error": "GitHub refused, or could not be reached.",
    "hook_refused": "A hook stopped the run.",
    "interrupted": "The work was cut short, and could not safely go on.",
    "invalid_config": "The runtime has no such model, mode or effort.",
    "invalid_request": "The runtime cannot take this message.",
    "max_turns": "The run reached its limit of model calls.",
    "memory_limit": "A package took more memory than it may.",
    "merge_conflict": "The work conflicts with its base, and no step can resolve that.",
    "model_refused": "The model, or its provider's filter, refused to answer.",
    "no_changes": "A workflow had nothing to land.",
    "output_cut": "The answer still stopped at the output limit after Roost asked for the rest.",
    "output_invalid": "No answer met the output schema.",
    "output_too_large": "The agent's program wrote more than Roost keeps.",
    "policy_unenforceable": "The agent's program cannot be held to its permissions.",
    "protected_files": "The merge would change files that agents may not change.",
    "protocol_error": "A package sent something that Roost does not understand.",
    "provider_error": "The model's provider, or the remote agent, failed or refused.",
    "queue_full": "The queue had no room for the run.",
    "quota_exhausted": "The provider's quota or credit is spent.",
    "rejected": "A workflow's reviewer or approver refused the work.",
    "runtime_crashed": "The runtime broke in a way that it did not foresee.",
    "runtime_unavailable": "The agent's program is not installed, or did not start.",
    "sandbox_unavailable": "The agent needs a sandbox, and none works on this machine.",
    "setup_failed": "The `setup` command failed in the new clone.",
    "task_failed": "The task that the message was passed on to did not complete.",
    "timeout": "The run used up its working time.",
    "too_large": "A package returned more than it may.",
    "unenforceable": "The runtime cannot keep to the run's budget or permission mode.",
    "untrusted_package": "The package is not trusted enough to run here.",
    "worker_failed": "An inbox agent's worker reported a failure.",
    "worker_lost": "An inbox agent's worker fell silent. It may have done part of the work.",
    "workspace_error": "The workspace or the clone could not be prepared.",
}
# By status. `NOUN_not_found` stands for all codes of that form.
OF_REQUESTS = {
    400: {
        "invalid_request": "The request is malformed. `fields` names the causes, if it can.",
        "invalid_config": "The settings have a fault.",
        "ambiguous": "Several MCP servers have that name.",
        "sign_in_failed": "The MCP server refused the sign-in. An outage gives 502.",
        "test_failed": "The provider did not answer the test message.",
        "unsupported_parameter": "The OpenAI door cannot honour that parameter.",
    },
    401: {"unauthorized": "The token or the password is missing, wrong or no longer valid."},
    403: {
        "forbidden": "The caller lacks the role.",
        "forbidden_origin": "The `Origin` is not in `cors.origins`.",
        "file_only": "That setting can be changed only in the configuration file.",
    },
    404: {
        "not_found": "There is no such route.",
        "NOUN_not_found": "No such thing exists for this caller, as in `run_not_found`.",
        "unknown_alias": "The caller reaches no agent of that name.",
    },
    405: {"method_not_allowed": "The route does not take that method."},
    408: {"request_timeout": "The body paused for too long."},
    409: {
        "agent_replaced": "The session was with another agent that had this id.",
        "already_decided": "The approval has been decided.",
        "base_moved": "The base branch has moved since the work was checked.",
        "branch_moved": "The branch has commits that Roost would overwrite.",
        "changed_meanwhile": "The settings are newer than the `version` that was sent.",
        "checkout_dirty": "The merge would disturb uncommitted work in the checkout.",
        "cluster_mismatch": "The replica does not share what a cluster has to share.",
        "config_broken": "The configuration file has a fault, so it cannot be edited.",
        "git_failed": "Git failed. The message has its words.",
        "home_in_use": "Another Roost is using this `ROOST_HOME`.",
        "host_exists": "A host of that name exists in another namespace.",
        "idempotency_conflict": "Another request was sent under this `Idempotency-Key`.",
        "in_configuration": "The schedule is in the configuration file, so change it there.",
        "in_use": "The configuration still needs that agent.",
        "memory_full": "The note does not fit in the agent's memory.",
        "merge_conflict": "The work conflicts with its base. `files` lists where.",
        "name_removed": "A namespace of that name was removed.",
        "name_taken": "That name is in use.",
        "needs_client_id": "The MCP server registers no clients, so it needs a `clientId`.",
        "no_branch": "The work did not start from a branch that it could be merged into.",
        "no_changes": "The session has changed nothing.",
        "no_clone": "The session has no clone.",
        "not_editable": "That agent or configuration cannot be changed through the API.",
        "not_empty": "The namespace still holds things.",
        "not_in_inbox": "That message is not in the inbox.",
        "not_inbox": "The agent does not have `runtime: inbox`.",
        "on_host": "The work is on a joined host, which cannot do that now.",
        "package_changed": "The package is not the one that was offered or installed.",
        "protected_files": "The merge would change files that agents may not change.",
        "reply_task_terminal": "The task that is answered has ended.",
        "run_ended": "The run has already ended.",
        "run_unfinished": "The run has not ended.",
        "session_busy": "A run of the session is unfinished.",
        "set_up": "A provider is set up already.",
        "submodule_work": "A submodule has work that exists only in the clone.",
        "too_many": "No more of these may be stored.",
        "unmerged_work": "The session's clone holds work that exists nowhere else.",
        "unsafe_work": "The work has something that cannot safely leave the clone.",
        "work_changed": "The work is no longer the `tree` that was named.",
        "work_taken": "The work has already been taken.",
        "worker_replaced": "Another worker has taken over the inbox.",
    },
    413: {"too_large": "The body, the message or an attachment is over its limit."},
    415: {"unsupported_attachment": "Roost cannot read that kind of file."},
    421: {"unknown_host": "The `Host` is not one of the server's names."},
    429: {
        "queue_full": "The queue has `server.maxQueued` runs.",
        "rate_limited": "A package has made as many calls as it may.",
        "too_many_messages": "Too many messages wait for that agent.",
        "too_many_tries": "Too many passwords were tried.",
        "too_many_uploads": "Too many large bodies are in progress.",
    },
    500: {
        "internal_error": "Roost failed. Its log has the cause.",
        "bad_lockfile": "The list of installed packages is damaged.",
    },
    501: {"missing_extra": "The server lacks the extra that the route needs."},
    502: {"github_error": "GitHub refused, or could not be reached."},
    503: {
        "agent_unavailable": "The agent cannot run. Its `problem` says why.",
        "not_started": "The program that embeds Roost has not started it.",
        "outcome_unknown": "A connection broke, so the request may or may not have been done.",
        "shutting_down": "The server is stopping.",
        "storage_unavailable": "The database cannot be reached, or the disk is full.",
    },
}


def sections() -> Iterator[str]:
    yield "## Codes of failed runs"
    yield "A run that did not do its job has a `code`, and an `error` that says more."
    yield table(["Code", "Meaning"], ([f"`{c}`", line(text)] for c, text in OF_RUNS.items()))
    yield "## Codes of refused requests"
    yield (
        'A refusal is `{"error": "what is wrong and how to mend it", "code": "…"}`. A 400 can also '
        "have a narrower code than these, such as `bad_package`."
    )
    rows = (
        [f"`{code}`", str(status), line(text)]
        for status, meanings in OF_REQUESTS.items()
        for code, text in meanings.items()
    )
    yield table(["Code", "Status", "Meaning"], rows)
