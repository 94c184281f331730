"""Works out how a repository's projects are set up and tested, from their committed files."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from roost.cli.init.repository import Files
from roost.core.settings.sandbox import INSIDE_PORT

TEST_SCRIPTS = ("scripts/test", "script/test", "bin/test", "scripts/test.sh", "test.sh")
# Projects in these folders are not the repository's own.
NOT_PROJECTS = ("docs", "doc", "example", "examples", "node_modules", "test", "tests", "vendor")
# The usual names of a Python extra or group that holds what the tests need.
FOR_TESTS = ("test", "tests", "testing", "dev")
REQUIREMENTS = re.compile(
    r"((dev|tests?)[-_])?requirements([-_/](base|dev|tests?|testing))?\.txt|tests/requirements\.txt"
)
# Java ignores HTTPS_PROXY, and the proxy is a sandbox's only way out.
JAVA_PROXY = " ".join(
    [
        *(f"-D{s}.proxyHost=localhost -D{s}.proxyPort={INSIDE_PORT}" for s in ("http", "https")),
        "-Daether.connector.http.useSystemProperties=true",
    ]
)


@dataclass(frozen=True)
class Project:
    """Says how a fresh clone is made ready, and how it is tested."""

    test: str = ""
    setup: str = ""
    retry_on: list[int] = field(default_factory=list)
    """The exit codes other than 1 with which `test` reports a fault in the code."""
    ignore: list[str] = field(default_factory=list)
    """What the two commands leave in the clone."""
    env: dict[str, str] = field(default_factory=dict)
    sandbox_env: dict[str, str] = field(default_factory=dict)
    """Variables that are right only inside a sandbox."""
    programs: list[str] = field(default_factory=list)
    """Those that have to be on PATH."""


def find_project(files: Files) -> Project:
    """Gives the commands for the top folder or, if it has no tests, for the folders in it."""
    top = _in_folder(files)
    if top.test:
        return top
    names = [name for name in files.folders() if name not in NOT_PROJECTS and name[0] != "."]
    below = [(name, _of_manifests(files.inside(name))) for name in names]
    if tested := [_moved(one, name) for name, one in below if one.test]:
        return _joined(tested)
    return _joined([top, _python_tests(files)]) if _has_python_tests(files) else top


def _in_folder(files: Files) -> Project:
    found = _of_manifests(files)
    if found.test or not (own := _own_command(files)):
        return found
    leaves = ["__pycache__/"] if files.matching("*.py") else []
    return _joined([found, replace(own, ignore=leaves)])


def _of_manifests(files: Files) -> Project:
    readers: list[Callable[[Files], Project | None]] = [_node, _python, _rust, _go, _ruby, _java]
    return _joined(filter(None, (read(files) for read in readers)))


def _joined(projects: Iterable[Project]) -> Project:
    parts = list(projects)
    return Project(
        test=" && ".join(one.test for one in parts if one.test),
        setup=" && ".join(one.setup for one in parts if one.setup),
        retry_on=sorted({code for one in parts for code in one.retry_on}),
        ignore=list(dict.fromkeys(pattern for one in parts for pattern in one.ignore)),
        env={name: value for one in parts for name, value in one.env.items()},
        sandbox_env={name: value for one in parts for name, value in one.sandbox_env.items()},
        programs=list(dict.fromkeys(program for one in parts for program in one.programs)),
    )


def _moved(project: Project, folder: str) -> Project:
    def there(command: str) -> str:
        return command and f"(cd {shlex.quote(f'./{folder}')} && {command})"

    ignore = [f"/{folder}{one}" if one.startswith("/") else one for one in project.ignore]
    return replace(project, test=there(project.test), setup=there(project.setup), ignore=ignore)


def _own_command(files: Files) -> Project | None:
    if script := next(filter(files.is_executable, TEST_SCRIPTS), None):
        return Project(script if "/" in script else f"./{script}")
    makefile = files.text("GNUmakefile") or files.text("Makefile") or files.text("makefile")
    for target in ("test", "check"):
        if re.search(rf"(?m)^([\w.-]+ +)*{target}( +[\w.-]+)* *:(?!:?=)", makefile):
            return Project(f"make {target}", retry_on=[2], programs=["make"])
    if re.search(r"(?m)^@?test( [^:\n]*)?:(?!=)", files.text("justfile") or files.text("Justfile")):
        return Project("just test", programs=["just"])
    return None


def _node(files: Files) -> Project | None:
    if "package.json" not in files:
        return None
    locks = {
        "pnpm": ["pnpm-lock.yaml"],
        "yarn": ["yarn.lock"],
        "bun": ["bun.lock", "bun.lockb"],
        "npm": ["package-lock.json", "npm-shrinkwrap.json"],
    }
    named = str(files.data("package.json", "packageManager")).partition("@")[0]
    locked = [manager for manager, names in locks.items() if files.matching(*names)]
    manager = named if named in locks else next(iter(locked), "npm")
    setup, ignore = f"{manager} install", ["node_modules/"]
    if manager in locked:
        setup = "npm ci" if manager == "npm" else f"{setup} --frozen-lockfile"
    else:
        ignore.append(f"/{locks[manager][0]}")
    if manager == "yarn":
        ignore += ["/.pnp.*", "/.yarn/install-state.gz", "/.yarn/unplugged/"]
    script = files.data("package.json", "scripts", "test")
    if not isinstance(script, str) or not script.strip() or "no test specified" in script:
        return Project(setup=setup, ignore=ignore, programs=[manager])
    test = "bun run test" if manager == "bun" else f"{manager} test"
    if "mocha" in files.text("package.json"):  # Its exit code is the number of failures.
        test = f"({test} || exit 1)"
    # TypeScript's compiler exits with 2. Without CI, some test runners wait for changes.
    return Project(test, setup, [2], ignore, {"CI": "true"}, programs=[manager])


def _python(files: Files) -> Project | None:
    is_project = files.matching("pyproject.toml", "setup.py") or _requirements(files)
    return _python_tests(files) if is_project and _has_python_tests(files) else None


def _has_python_tests(files: Files) -> bool:
    return bool(files.matching("test_*.py", "*/test_*.py", "*_test.py", "*/tests.py"))


def _python_tests(files: Files) -> Project:
    extras = _for_tests(files.data("pyproject.toml", "project", "optional-dependencies"))
    groups = _for_tests(files.data("pyproject.toml", "dependency-groups"))
    ignore, env = [".venv/", "__pycache__/", "*.egg-info/", ".coverage"], {}
    python, has_uv = ".venv/bin/python", bool(shutil.which("uv"))
    if "uv.lock" in files and has_uv:
        program, python = "uv", "uv run --no-sync python"
        chosen = [*(f"--extra={one}" for one in extras), *(f"--group={one}" for one in groups)]
        setup = shlex.join(["uv", "sync", "--frozen", *chosen])
        setup += "" if '"pytest"' in files.text("uv.lock") else " && uv pip install pytest"
    elif "poetry.lock" in files or files.data("pyproject.toml", "tool", "poetry"):
        program, python, setup = "poetry", "poetry run python", "poetry install --all-extras"
        setup += (
            "" if "pytest" in files.text("pyproject.toml") else " && poetry run pip install pytest"
        )
        env = {"POETRY_VIRTUALENVS_IN_PROJECT": "true"}
        ignore += [] if "poetry.lock" in files else ["/poetry.lock"]
    else:
        program, setup = "uv", "uv venv --allow-existing && uv pip install"
        if not has_uv:
            program, setup = "python3", "python3 -m venv .venv && .venv/bin/pip install"
            setup += " -U pip && .venv/bin/pip install" if groups else ""  # --group needs 25.1.
        wanted = [*_own_package(files, extras), *(f"--group={one}" for one in groups)]
        wanted += [word for name in _requirements(files) for word in ("-r", name)]
        setup += f" {shlex.join([*wanted, 'pytest'])}"
    described = map(files.text, ["pyproject.toml", *_requirements(files)])
    if "manage.py" in files and not any("pytest" in text for text in described):
        return Project(f"{python} manage.py test", setup, [], ignore, env, programs=[program])
    # pytest exits with 2 or 4 when a test or conftest.py cannot be imported.
    return Project(f"{python} -m pytest", setup, [2, 4], ignore, env, programs=[program])


def _own_package(files: Files, extras: list[str]) -> list[str]:
    """Gives pip's arguments for the project itself or, if it is no package, for what it needs."""
    tables = files.data("pyproject.toml") or {}
    is_built = "project" in tables and ("build-system" in tables or files.matching("src/*"))
    if is_built or "setup.py" in files or "[metadata]" in files.text("setup.cfg"):
        declared = files.text("setup.py") + files.text("setup.cfg")
        # pip only warns of an extra that a package does not have.
        extras = extras or (list(FOR_TESTS) if "extras_require" in declared else [])
        return ["-e", f".[{','.join(extras)}]" if extras else "."]
    places = [("dependencies",), *(("optional-dependencies", extra) for extra in extras)]
    lists = (files.data("pyproject.toml", "project", *keys) for keys in places)
    return [str(one) for listed in lists if isinstance(listed, list) for one in listed]


def _for_tests(table: object) -> list[str]:
    """Gives the extras or groups for tests. `dev` holds much else, so it is the last choice."""
    return [name for name in FOR_TESTS if isinstance(table, dict) and name in table][:1]


def _requirements(files: Files) -> list[str]:
    return [name for name in files.modes if REQUIREMENTS.fullmatch(name)]


def _rust(files: Files) -> Project | None:
    if "Cargo.toml" not in files:
        return None
    is_workspace = files.data("Cargo.toml", "workspace") is not None
    test = "cargo test --workspace" if is_workspace else "cargo test"
    ignore = ["/target/"] if "Cargo.lock" in files else ["/target/", "/Cargo.lock"]
    return Project(test, "cargo fetch", [101], ignore, programs=["cargo"])


def _go(files: Files) -> Project | None:
    if "go.mod" not in files:
        return None
    return Project("go test ./...", "go mod download", programs=["go"])


def _ruby(files: Files) -> Project | None:
    if "Gemfile" not in files:
        return None
    if files.matching("spec/*_spec.rb"):
        test = "bundle exec rspec"
    elif files.matching("test/*.rb"):
        test = "bin/rails test" if files.is_executable("bin/rails") else "bundle exec rake test"
    else:
        return None
    ignore = ["/vendor/bundle/", *([] if "Gemfile.lock" in files else ["/Gemfile.lock"])]
    env = {"BUNDLE_PATH": "vendor/bundle"}
    return Project(test, "bundle install", [], ignore, env, programs=["bundle"])


def _java(files: Files) -> Project | None:
    if "pom.xml" in files:
        program, wrapper, option, ignore = "mvn", "mvnw", "--batch-mode", ["target/"]
    elif files.matching("build.gradle*", "settings.gradle*"):
        program, wrapper, option = "gradle", "gradlew", "--no-daemon"
        ignore = [".gradle/", "build/"]
    else:
        return None
    command, needed = (f"./{wrapper}", "java") if files.is_executable(wrapper) else (program,) * 2
    return Project(
        f"{command} {option} test",
        ignore=[*ignore, f"!**/src/**/{ignore[-1]}"],  # A Java package may have that name.
        sandbox_env={"JAVA_TOOL_OPTIONS": JAVA_PROXY},
        programs=[needed],
    )
