"""Declares the steps of a workflow, as people write them."""

from typing import Annotated, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from roost.core.base import Settings
from roost.core.events import LandAs, StepKind
from roost.core.permissions import paths

DEFAULT_TRIES = 3
# What each kind of step takes, beside its own key and `id`.
TAKES: dict[StepKind, tuple[str, ...]] = {
    "agent": ("message", "until", "retry_on", "tries", "back", "timeout_seconds"),
    "run": ("back", "timeout_seconds"),
    "review": ("message", "back", "timeout_seconds"),
    "approve": ("back", "timeout_seconds"),
    "land": (),
}


def _is_a_name(name: str) -> str:
    if not 0 < len(name) <= 64 or not all(char.isalnum() or char in "-_." for char in name):
        raise ValueError("must be 1 to 64 letters, digits, dots, - and _")
    return name


def _is_a_pattern(written: str) -> str:
    mark, pattern = "!" if written.startswith("!") else "", written.removeprefix("!")
    pattern = pattern[1:] if pattern.startswith("./") else pattern
    if not pattern.strip("/ ") or pattern.startswith("!") or ".." in pattern.split("/"):
        raise ValueError("must be a path in the repository, with no `..`")
    try:
        paths.compiled(pattern)
    except ValueError:
        raise ValueError("must be a pattern as in .gitignore") from None
    return mark + pattern


def _says_something(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("must hold some text, and no NUL")
    return text


Words = Annotated[str, AfterValidator(_says_something)]
ProtectedPath = Annotated[str, AfterValidator(_is_a_pattern)]


class WorkflowStep(Settings):
    """One step of a workflow. It has one of `agent`, `run`, `review`, `approve` and `land`."""

    id: Annotated[str, AfterValidator(_is_a_name)]
    """The step's name: up to 64 letters, digits, dots, `-` and `_`."""
    agent: Words | None = None
    """The agent that takes a turn in the workflow's clone, whatever its own `cwd`. It is in the
    same file and namespace. It cannot be an inbox, a remote agent, a workflow or an agent with a
    shared session."""
    run: Words | None = None
    """A command that Roost runs with bash in the sandbox. It passes with exit code 0, and gets the
    first 120,000 bytes of the run's message in ROOST_MESSAGE."""
    review: Words | None = None
    """The agent that gets the task and the diff in a new session. It answers with the tool
    `give_verdict(approved, reason)`, and is reminded once if it does not."""
    approve: Words | None = None
    """The question that a person is asked, with the diff, the checks and the cost."""
    land: LandAs | None = None
    """How Roost puts the work into the repository. Only `run` steps may follow this step."""
    message: Words | None = None
    """What the agent or the reviewer is told, beside the run's message."""
    until: Words | None = None
    """A command that Roost runs after each turn of `agent`, as it does a `run`. Exit code 0 passes.
    With 1, the end of the output goes to the agent for another try. Any other code fails the run.
    """
    retry_on: list[Annotated[int, Field(ge=1, le=255)]] = []
    """More exit codes of `until` that mean another try, such as `[2]` for make and `[101]` for
    cargo."""
    tries: int | None = Field(None, ge=1, le=100)
    """The turns that `agent` has, each time that the run comes to this step. The default is 3."""
    back: Words | None = None
    """Where the run goes when this step does not pass: this step or an earlier one. All steps from
    there are done again, and the next agent is told why. Without `back`, the run fails."""
    timeout_seconds: float | None = Field(None, gt=0, le=30 * 24 * 3600)
    """The limit for each turn, command or approval. By default a turn has the agent's own limit, a
    command has 1,800 seconds, and an approval has a day."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = [kind for kind in get_args(StepKind) if getattr(self, kind)]
        if not kinds:
            raise ValueError("needs one of `agent`, `run`, `review`, `approve` and `land`")
        if len(kinds) > 1:
            raise ValueError(f"has both `{kinds[0]}` and `{kinds[1]}`. Make them two steps")
        for name, field in WorkflowStep.model_fields.items():
            if getattr(self, name) and name not in ("id", self.kind, *TAKES[self.kind]):
                raise ValueError(f"a step with `{self.kind}` takes no `{field.alias}`. Remove it")
        if self.retry_on and not self.until:
            raise ValueError("`retryOn` needs `until`, the command whose exit codes it lists")
        return self

    @property
    def kind(self) -> StepKind:
        return next(kind for kind in TAKES if getattr(self, kind))

    @property
    def performer(self) -> str | None:
        """Gives the id of the agent that works or reviews in this step."""
        return self.agent or self.review

    @property
    def command(self) -> str | None:
        return self.run or self.until

    @property
    def max_tries(self) -> int:
        return self.tries or DEFAULT_TRIES
