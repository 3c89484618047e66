"""Installed from a wheel or a git URL, and run from a directory that has things of its own by our names."""

import os
import shutil
import site
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MINE = "from backends.native import Gloo\n\n\nclass Mine(Gloo):\n    pass\n"


def call(*command, **how):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **how)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_outside_the_checkout(collconf, tmp_path_factory, source):
    place = tmp_path_factory.mktemp("installed")
    project, environment = place / "project", place / "venv"
    for name in ("conformance", "backends", "reports"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    # The dependencies come from this environment. A plain path does not activate its editable install.
    places = {*site.getsitepackages(), str(Path(find_spec("torch").origin).parent.parent)}
    (packages / "dependencies.pth").write_text("\n".join(path for path in sys.path if path in places))
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", project)
        (target,) = (project / "dist").glob("*.whl")
    else:
        for words in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m all"):
            call("git", *words.split(), cwd=project)
        target = f"git+file://{project}"
    call(
        environment / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    )
    before = set(packages.rglob("*"))

    here = collconf.directory
    (here / "conftest.py").write_text("raise SystemExit('the wrong conftest')")
    (here / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    for package in ("backends", "reports"):
        (here / package).mkdir()
        (here / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    (here / "backends" / "mine.py").write_text(MINE)
    collconf.command = [str(environment / "bin" / "collconf")]
    # In a user namespace without a mapping, even root is an ordinary user, and cannot write to the install.
    confined = (
        os.geteuid() == 0 and not subprocess.run(["unshare", "-U", "true"], capture_output=True).returncode
    )
    call("chmod", "-R", "a-w", packages)
    try:
        run = collconf.run(
            "--backend=gloo,backends.mine:Mine",
            cases=["allreduce/sum-float32/cpu/w2", "allreduce/sum-bool/cpu/w2"],
            workers=2,
            prefix=["unshare", "-U"] if confined else [],
        )
    finally:
        call("chmod", "-R", "u+w", packages)
    assert run.code == 0, run.output
    assert sorted(record["verdict"] for record in run.records) == ["fail", "fail", "pass", "pass"]
    assert (run.directory / "index.html").exists() and set(packages.rglob("*")) == before
