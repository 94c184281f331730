"""Says what the arguments mean that have no description of their own.

An operation's arguments are plain parameters, and a name means the same wherever it is used.
"""

ANYWHERE = {
    "limit": "The most items to give.",
    "cursor": "Where the page starts. The `Link` header of the previous page has it.",
    "search": "Words to look for.",
    "tree": "The state of the work that is meant, as `changes` gave it.",
    "source": "Whether the agent is in the configuration file, or stored in Roost.",
    "version": "The `version` of the settings that you read.",
    "preview": "Only check the change, and save nothing.",
    "discard": "Go on even though something would be lost.",
    "timezone": "An IANA name, such as Europe/Berlin.",
    "since": "The first UTC day that counts.",
    "until": "The last UTC day that counts.",
}
IN_QUERY = {
    "agentId": "Only this agent's.",
    "sessionId": "Only this session's.",
    "parentRunId": "Only the tasks that this run sent.",
    "rootRunId": "Only the runs of this tree of tasks.",
    "sender": "Only those that this user, or `agent:ID`, sent.",
    "state": "Only those in this state.",
    "origin": "Only those that this started.",
    "wait": "The most seconds to wait.",
    "after": "The id of the last entry that you have.",
    "before": "The `older` of the previous page.",
    "context": "How many unchanged lines stand around each change.",
    "binary": "Whether the patch has the content of binary files.",
    "starting_after": "The `sequence_number` of the last event that you have.",
}
IN_HEADER = {
    "idempotency-key": "The same request under the same key gives the same run.",
    "last-event-id": "The id of the last event that you have.",
    "x-hub-signature-256": "`sha256=`, and the body's HMAC under the webhook's secret, in hex.",
    "x-github-delivery": "The sender's id for this delivery.",
    "x-github-event": "The kind of event.",
}
IN_BODY = {
    "agentId": "The agent's id.",
    "attended": "Whether someone is there to decide approvals.",
    "idempotencyKey": IN_HEADER["idempotency-key"],
    "decision": "`allow_always` also grants the approval's `rules` for the rest of the session.",
    "answer": "The answer to a question, or the reason for a refusal.",
    "merge": "Also merge the work into the branch that it came from.",
    "replace": "With `false`, a name that exists is refused.",
}
MEANINGS = {
    "Query": ANYWHERE | IN_QUERY,
    "Header": IN_HEADER,
    "Body": ANYWHERE | IN_BODY,
}
