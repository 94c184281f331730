"""The command that adds an extra, in a plain environment. test_package.py tries uv's and pipx's."""

import shlex
import shutil
import subprocess
import sys

import pytest

ASK = "from roost.core.extras import install_command; print(install_command('slack'))"


@pytest.fixture
def python(tmp_path):
    path = tmp_path / "my env"
    uv("venv", "--python", sys.executable, path)
    return str(path / "bin/python")


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def advice(python):
    return shlex.split(subprocess.check_output([python, "-c", ASK], text=True), comments=True)


def test_it_names_the_wheel_and_once_that_is_gone_only_the_libraries(python, wheel, tmp_path):
    copy = tmp_path / wheel.name
    shutil.copy(wheel, copy)
    uv("pip", "install", "--python", python, "--no-deps", copy)
    pip = [python, "-m", "pip", "install"]
    assert advice(python) == [*pip, f"roost[slack] @ {copy.as_uri()}"]
    copy.unlink()
    *command, library = advice(python)
    assert command == pip and library.startswith("slack-sdk")

    (tmp_path / "my env/image-extras").write_text("a2a,otel\n")
    assert advice(python)[:2] == ["podman", "build"] and "EXTRAS=a2a,otel,slack" in advice(python)


def test_an_editable_checkout_stays_editable(python, clone):
    uv("pip", "install", "--python", python, "--no-deps", "--editable", clone)
    assert advice(python) == [python, "-m", "pip", "install", "--editable", f"{clone}[slack]"]
