"""A node's configuration, as it is written and as it is ready to use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from roost.core.base import Settings, Zone
from roost.core.budget import Budget, UnattendedBudget
from roost.core.permissions.policy import Policy
from roost.core.settings.agent import Agent, Launch
from roost.core.settings.channels import Channels
from roost.core.settings.packages import AgentSandbox, Guard
from roost.core.settings.provider import Endpoint, Provider, is_http_url
from roost.core.settings.sandbox import Copy, PrivateAddress, Sandbox
from roost.features.github.settings import GitHub
from roost.features.schedules.settings import Schedule
from roost.features.webhooks.settings import Webhook

# By namespace and name.
SecretValues = Mapping[str, Mapping[str, str]]


class Server(Settings):
    """Where `roost serve` listens, and how much work it takes on."""

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. Roost speaks plain HTTP, so beyond loopback use a TLS proxy."""
    port: int = Field(3000, ge=0, le=65535)
    """The port to listen on. With 0, the system chooses a free port."""
    public_url: str | None = None
    """The address that people use, such as https://agents.example.com. Set it when the server is
    reached by a name or through a proxy, or Roost refuses that name.
    """
    max_running: PositiveInt = 256
    """The most runs that work at once, on each replica. A run that waits does not count."""
    max_queued: PositiveInt = 1000
    """The most runs that wait for their turn, in the whole cluster. Further runs get 429."""

    @field_validator("public_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is not None and not is_http_url(url):
            raise ValueError("must be an address such as https://agents.example.com")
        return url


class Cors(Settings):
    origins: list[str] = ["*"]
    """The web origins whose pages may call the API."""


class Logging(Settings):
    """What `roost serve` and `roost join` write to stderr."""

    level: Literal["debug", "info", "warn", "error"] = "info"
    """The least serious level that is logged. At `debug`, the text format also has a line for the
    start and the end of each run.
    """
    format: Literal["text", "json"] = "text"
    """With `json`, each line is one object, libraries' lines included, and each run gets a line at
    its start and its end. The owner's first token is then not printed: read ROOST_HOME/owner-token,
    or set ROOST_OWNER_TOKEN.
    """


class Tracing(Settings):
    """Where the spans of ended runs are sent. Tracing needs the extra `otel`."""

    endpoint: str
    """The collector's address for OTLP over HTTP, such as http://localhost:4318/v1/traces.
    OpenTelemetry's own variables apply too, such as OTEL_EXPORTER_OTLP_HEADERS for a key and
    OTEL_SERVICE_NAME, which is `roost` by default.
    """

    @field_validator("endpoint")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        if not is_http_url(url):
            raise ValueError("must be an address such as http://localhost:4318/v1/traces")
        return url


class Retention(Settings):
    """How long Roost keeps things. It sweeps at start-up and then once a minute."""

    deltas_days: PositiveFloat | None = 7
    """The days after a run's end until its neighbouring deltas are merged, up to 250 into one. No
    text is lost. Fractions work, and null means never.
    """
    sessions_days: PositiveFloat | None = None
    """The days without a run after which a session is deleted with its record. The kept record of a
    deleted session goes after as many days. Null means never. Setting or shortening it takes effect
    at the next start, so that a half-typed edit deletes nothing.
    """


class Auth(Settings):
    api_key: str | None = Field(None, repr=False)
    """A second token for the owner. OPENAGENT_HTTP_API_KEY overrides it."""


class Config(Settings):
    """Everything in agents.yaml."""

    server: Server = Server()
    """Where the server listens, and how many runs it takes at once."""
    cors: Cors | None = None
    """The web pages that may call the API. Without this section, no other origin may."""
    logging: Logging = Logging()
    """How much the server logs, and in which format."""
    tracing: Tracing | None = None
    """Roost sends traces only if this section is present."""
    retention: Retention = Retention()
    """How long stored sessions and their deltas are kept."""
    auth: Auth = Auth()
    """A token for the owner, besides the one that Roost makes."""
    database: str | None = Field(None, repr=False)
    """A postgresql:// URL as libpq takes it, so `?sslmode=verify-full` works. In a password, write
    @ as %40, / as %2F and % as %25. No message shows the password. It needs the extra `postgres`.
    Without it, the state is in SQLite in ROOST_HOME.
    """
    timezone: Zone | None = None
    """The time zone of users who have none of their own, as an IANA name such as Europe/Berlin. The
    default is that of the server's machine.
    """
    budget: Budget = Budget()
    """The budget of the whole node. It leaves out the agents that a namespace sets up through the
    API, which bring their own key.
    """
    unattended_budget: UnattendedBudget = UnattendedBudget()
    """The budget that the runs of all schedules and webhooks share, with the tasks that they send.
    A person's retry of such a run is outside it. A namespace's agents that were set up through the
    API share a separate budget of the same size.
    """
    providers: dict[str, Provider] = {}
    """Model providers by name. An entry changes a preset, or gives an API and its address."""
    runtimes: dict[str, Launch] = {}
    """More ACP agents by name, or another way to start one that Roost knows."""
    sandbox: Sandbox = Sandbox()
    """The back end that makes every agent's sandbox."""
    private_addresses: list[str] = []
    """The loopback and private addresses that agents may reach. An entry is an address or a range
    (192.168.1.5, 10.2.0.0/16, fd00::/8), or a name, whatever it resolves to (git.corp). With a port
    (10.0.0.7:8080, [fd00::1]:80, localhost:5432), it allows only that port. The agent's `network`
    still has to cover the name, which for a port of this machine is `localhost`.
    """
    agent_sandbox: AgentSandbox = AgentSandbox()
    """Whether community packages may run, and how much of the model they get."""
    guard: Guard = Guard()
    """What the tools of installed packages may do."""
    github: GitHub | None = None
    """The GitHub App through which agents reach their `repositories`."""
    channels: Channels = Channels()
    """Chat services through which people reach the agents."""
    repos: dict[str, str] = {}
    """Git repositories by name, relative to the configuration, for /new in a chat to clone."""
    agents: list[Agent] = Field(min_length=1)
    """The agents. Each is a runtime with a model, a prompt, tools and limits."""
    schedules: list[Schedule] = Field([], max_length=1000)
    """Runs that start at set times."""
    webhooks: list[Webhook] = Field([], max_length=1000)
    """Runs that start when a signed request arrives."""

    @field_validator("private_addresses")
    @classmethod
    def _are_addresses(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            PrivateAddress.parse(entry)
        return entries


@dataclass(frozen=True)
class ResolvedAgent:
    agent: Agent
    """With its model named, prompt file read, `cwd` absolute and variables expanded."""
    endpoint: Endpoint | None
    """None when the agent's runtime needs no provider, or `problem` is about the provider."""
    problem: str | None = None
    """Why the agent is unavailable, and how to mend it."""
    launch: Launch | None = None
    """Its own `command`, or the entry under `runtimes` for its runtime."""
    github: GitHub | None = None
    """With its key, when the agent is granted repositories."""
    is_defined: bool = False
    """Set up through the API, so it shares nothing with the agents of the file."""
    is_unlisted: bool = False
    """There only because its package is installed: nobody has asked for it to be served."""

    @cached_property
    def policy(self) -> Policy:
        return self.agent.policy


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config
    agents: dict[str, ResolvedAgent]
    path: Path | None = None
    """The file that it came from. None for the starter agent and for a `Config` object."""
    hidden: list[Path] = field(default_factory=list)
    """Configuration files that no file tool may read or write, whether or not they exist."""
    notes: list[str] = field(default_factory=list)
    """What a person should be told at start-up, such as which model the starter agent uses."""
    stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict, compare=False)
    """The YAML and prompt files, each as it stood just before it was read."""
    folder: Path = Path()
    """Where its relative paths start."""
    variables: list[str] = field(default_factory=list)
    """Each NAME of a ${NAME} in it."""
    secrets: SecretValues = field(default_factory=dict, repr=False)
    """What ${secret:NAME} was filled in from."""
    copies: list[Copy] = field(default_factory=list, repr=False)
    """What a sandbox shows of the hidden files."""
    code: list[Path] = field(default_factory=list)
    """Packages and folders from which agent_config.py imports. No agent may write them."""
    was_found: bool = False
    """Nobody named its file, so it is read again only while its folder is trusted."""
    is_starter: bool = False
    """No file was found, so it has only the starter agent."""
