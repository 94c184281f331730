"""What the routes share."""


def run_headers(run_id: str, session_id: str) -> dict[str, str]:
    return {"X-Run-ID": run_id, "X-Session-ID": session_id}
