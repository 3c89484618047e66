"""The build command's decisions. The build itself is run by the horovod tox environment."""

import importlib.metadata
import sys

import pytest

from backends.horovod import build as horovod_build


@pytest.fixture(autouse=True)
def machine_without_tools(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(horovod_build.shutil, "which", lambda name, path=None: None)
    monkeypatch.setattr(sys, "argv", ["horovod_build"])


@pytest.fixture
def cached_wheel():
    wheel = horovod_build.cache_directory() / "horovod-0.28.1-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    wheel.touch()
    return wheel


def test_every_missing_tool_is_named_at_once():
    with pytest.raises(SystemExit, match=r"(?s)C\+\+20 compiler.*CMake.*Make"):
        horovod_build.main()


def test_a_cached_wheel_is_installed_without_any_tool(monkeypatch, cached_wheel):
    installed = []
    monkeypatch.setattr(horovod_build, "install", installed.append)
    horovod_build.main()
    assert installed == [cached_wheel]


def test_a_wheel_for_another_torch_is_not_used(monkeypatch, cached_wheel):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99.0")
    with pytest.raises(SystemExit, match="building Horovod needs"):
        horovod_build.main()


def test_rebuild_ignores_the_cache(cached_wheel):
    sys.argv.append("--rebuild")
    with pytest.raises(SystemExit, match="building Horovod needs"):
        horovod_build.main()
