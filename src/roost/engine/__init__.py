"""The life of a run: queue, log, approvals, budgets and recovery."""
