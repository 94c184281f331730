"""Declares AgentNode's agentnode.yaml, with its defaults. `reading.read_manifest` loads one."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from roost.core.base import Json
from roost.core.settings.packages import ActionType

FILE = "agentnode.yaml"
MODULE = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
SLUG = r"[a-z0-9][a-z0-9-]{2,59}"
SEMVER = r"\d{1,9}\.\d{1,9}\.\d{1,9}(-[0-9A-Za-z.-]{1,40})?(\+[0-9A-Za-z.-]{1,40})?"


def _like(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 255 or not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


Slug = Annotated[str, _like(SLUG, "3 to 60 lower-case letters, digits and hyphens")]
Version = Annotated[str, _like(SEMVER, "a version such as 1.0.0")]
Entrypoint = Annotated[str, _like(rf"{MODULE}(:[A-Za-z_]\w*)?", "`module.path:function`")]
Variable = Annotated[str, _like(r"[A-Za-z_]\w*", "a variable's name, such as SERVICE_TOKEN")]
Word = Annotated[str, _like(r"\w[\w .-]*", "letters, digits, `_` and `-`")]
Domain = Annotated[
    str, _like(r"(\*\.)?([\w-]+\.)+[A-Za-z][\w-]*", "a domain's name, such as api.example.com")
]
Kind = Literal["agent", "toolpack", "mcp", "pipeline"]


class Section(BaseModel):
    """Ignores the keys that Roost has no use for, since published manifests hold many."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)


class ManifestTool(Section):
    name: Word
    capability_id: str = ""
    description: str = ""
    input_schema: Json = {"type": "object"}
    output_schema: Json | None = None
    entrypoint: Entrypoint | None = None
    action_type: ActionType | None = None


class Capabilities(Section):
    tools: list[ManifestTool] = []


class NetworkPermission(Section):
    level: Literal["none", "restricted", "unrestricted"] = "none"
    allowed_domains: list[Domain] = []


class Filesystem(Section):
    level: Literal["none", "temp", "workspace_read", "workspace_write", "any"] = "none"


class CodeExecution(Section):
    level: Literal["none", "limited_subprocess", "shell"] = "none"


class DataAccess(Section):
    level: Literal["input_only", "connected_accounts", "persistent"] = "input_only"


class UserApproval(Section):
    required: Literal["never", "once", "high_risk_only", "always"] = "never"


class Permissions(Section):
    network: NetworkPermission = NetworkPermission()
    filesystem: Filesystem = Filesystem()
    code_execution: CodeExecution = CodeExecution()
    data_access: DataAccess = DataAccess()
    user_approval: UserApproval = UserApproval()
    external_integrations: list[Any] = []


class EnvRequirement(Section):
    name: Variable
    required: bool = True
    description: str = ""


class Compatibility(Section):
    python: str = ""
    dependencies: list[str] = []


class Connector(Section):
    provider: Word
    auth_type: Literal["api_key", "oauth2"] | None = None
    scopes: list[str] = []

    @property
    def variable(self) -> str:
        """Says where the package finds the connector's credential."""
        return "AGENTNODE_CRED_" + re.sub(r"\W", "_", self.provider).upper()


class ServerInstall(Section):
    manager: Literal["npm", "pypi"]
    package: str
    version: str


class PackageMcpServer(Section):
    command: list[str] = Field(min_length=1)
    npm_package: str | None = None
    pypi_package: str | None = None
    env_keys: list[Variable] = []
    allowed_domains: list[Domain] = []
    install: ServerInstall | None = None


class Llm(Section):
    required: bool = False


class ToolAccess(Section):
    allowed_packages: list[Slug] | None = None
    """None is every package, and [] is none."""


class AgentLimits(Section):
    max_iterations: int = Field(12, ge=1, le=100)
    max_tool_calls: int = Field(40, ge=0, le=500)
    max_runtime_seconds: int = Field(180, ge=1, le=3600)


class Termination(Section):
    stop_on_consecutive_errors: int = Field(3, ge=1, le=10)
    stop_on_final_answer: bool = True


class Retry(Section):
    enabled: bool = True
    max_retries: int = Field(2, ge=0)
    backoff_base: float = Field(1.0, ge=0)
    backoff_max: float = Field(10.0, ge=0)


class ErrorHandling(Section):
    retry: Retry = Retry()


class StateSection(Section):
    persistence: Literal["none", "session"] = "none"


class LlmAccess(Section):
    enabled: bool = False
    max_calls: int = Field(20, ge=0)
    max_input_chars: int = Field(24_000, ge=0)
    max_output_chars: int = Field(24_000, ge=0)
    allowed_models: list[str] | None = None


class PipelineStep(Section):
    name: Word
    tool: Annotated[str, _like(rf"{SLUG}(:\w[\w .-]*)?", "`package` or `package:tool`")]
    input_mapping: Json = {}
    when: str | None = None


class Orchestration(Section):
    mode: Literal["sequential"] = "sequential"
    steps: list[PipelineStep] = Field(min_length=1)


class AgentSection(Section):
    entrypoint: Entrypoint | None = None
    """None only in a pipeline."""
    goal: str = ""
    system_prompt: str | None = None
    llm: Llm = Llm()
    tier: Literal["llm_only", "llm_plus_tools", "llm_plus_credentials"] | None = None
    tool_access: ToolAccess = ToolAccess()
    limits: AgentLimits = AgentLimits()
    termination: Termination = Termination()
    error_handling: ErrorHandling = ErrorHandling()
    isolation: Literal["thread", "process"] = "thread"
    state: StateSection = StateSection()
    llm_access: LlmAccess = LlmAccess()
    pre_approved_actions: list[ActionType] = []
    orchestration: Orchestration | None = None


def _as_typed(value: Any) -> Any:
    return str(value) if isinstance(value, float) else value


class Manifest(Section):
    manifest_version: Annotated[Literal["0.1", "0.2", "0.3"], BeforeValidator(_as_typed)] = "0.1"
    package_id: Slug
    package_type: Literal["toolpack", "agent"]
    version: Version
    name: str = Field("", max_length=100)
    publisher: str = Field("", max_length=100)
    summary: str = Field("", max_length=200)
    description: str = ""
    tags: list[str] = []
    categories: list[str] = []
    runtime: Literal["python", "mcp"] = "python"
    entrypoint: Entrypoint | None = None
    """A module, whose function is then `run`."""
    capabilities: Capabilities = Capabilities()
    permissions: Permissions = Permissions()
    env_requirements: list[EnvRequirement] = []
    compatibility: Compatibility = Compatibility()
    dependencies: Any = None
    """Upstream's list of other packages. `imports` reads it."""
    connector: Connector | None = None
    mcp_server: PackageMcpServer | None = None
    """Set exactly when `runtime` is mcp."""
    agent: AgentSection | None = None
    """Set exactly when `package_type` is agent."""

    @property
    def kind(self) -> Kind:
        if self.agent:
            return "pipeline" if self.agent.orchestration else "agent"
        return "mcp" if self.mcp_server else "toolpack"

    @property
    def imports(self) -> dict[str, bool]:
        """Gives the packages whose modules it imports, and whether each is required."""
        listed = self.dependencies if isinstance(self.dependencies, list) else []
        entries = [one for one in listed if isinstance(one, dict)]
        named = {str(one.get("package_id", "")): bool(one.get("is_required", 1)) for one in entries}
        return {
            name: is_required
            for name, is_required in named.items()
            if re.fullmatch(SLUG, name) and name != self.package_id
        }

    @property
    def needs(self) -> list[str]:
        """Gives the packages that it imports, and those that an agent names."""
        if not self.agent:
            return list(self.imports)
        steps = self.agent.orchestration.steps if self.agent.orchestration else []
        named = [step.tool.partition(":")[0] for step in steps]
        named += self.agent.tool_access.allowed_packages or []
        named += self.imports
        return [name for name in dict.fromkeys(named) if name != self.package_id]

    @property
    def variables(self) -> dict[str, bool]:
        """Gives the secrets that it asks for, by variable, and whether each is required."""
        asked = dict.fromkeys(self.mcp_server.env_keys if self.mcp_server else [], True)
        if self.connector and self.connector.auth_type:
            asked[self.connector.variable] = True
        return asked | {one.name: one.required for one in self.env_requirements}
