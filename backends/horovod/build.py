"""Build Horovod against the installed torch, cache the wheel and install it.

    python -m backends.horovod_build

PyPI has only Horovod's source, and `pip install horovod` cannot compile it against a current torch.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HOROVOD_VERSION = "0.28.1"

# Horovod must see the installed torch, so pip cannot isolate the build and bring these itself. They are
# what its setup.py imports or lists in `setup_requires`.
BUILD_REQUIREMENTS = ("setuptools>=70.1,<80", "cffi", "cloudpickle", "packaging", "psutil", "pyyaml")

BUILD_SETTINGS = {
    "HOROVOD_WITH_PYTORCH": "1",
    "HOROVOD_WITH_GLOO": "1",
    "HOROVOD_WITHOUT_MPI": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    "HOROVOD_WITHOUT_NVTX": "1",
    "HOROVOD_WITHOUT_TENSORFLOW": "1",
    "CMAKE_GENERATOR": "Unix Makefiles",
    # The bundled libraries ask for CMake policies that CMake 4 has dropped.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}

# Horovod's CMake files fix the standard at C++14. torch's headers need C++20, which Horovod's bundled
# libraries do not build under. The last flag wins, so a wrapper can choose per file without patching
# the source. -O1 without debug information shortens the build.
COMPILER_WRAPPER = """\
#!/bin/sh
standard=c++14
for argument; do
  case "$argument" in */horovod/torch/*.cc) standard=c++20 ;; esac
done
exec {compiler} "$@" -std=$standard -O1 -g0
"""


class BuildError(Exception):
    """Horovod could not be built or installed; the message says what to do."""


def cache_directory() -> Path:
    """Where the wheel for this Horovod, torch and Python is kept."""
    try:
        torch_version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        raise BuildError(
            "Horovod is built against torch, which is not installed: pip install torch"
        ) from None
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = (
        f"horovod-{HOROVOD_VERSION}-torch-{torch_version}-{sys.implementation.cache_tag}-{platform.machine()}"
    )
    return root / "collconf" / key


def missing_tools() -> list[str]:
    """One line for each thing that the build needs and this machine lacks."""
    missing = []
    compiler = _compiler()
    if not shutil.which(compiler[0]):
        missing.append(f"a C++20 compiler: `{compiler[0]}` was not found (apt install g++, or set CXX)")
    elif not _accepts_cxx20(compiler):
        missing.append(f"a C++20 compiler: `{compiler[0]}` rejects -std=c++20 (set CXX to a newer one)")
    if not _cmake():
        missing.append("CMake 3.13 or newer: `cmake` was not found (apt install cmake, or pip install cmake)")
    if not shutil.which("make"):
        missing.append("Make: `make` was not found (apt install make)")
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        missing.append(f"Python's headers: there is no Python.h in {headers} (apt install python3-dev)")
    return missing


def build(cache: Path) -> Path:
    """Compile the source package and return its wheel, stored in `cache`."""
    if missing := missing_tools():
        raise BuildError("building Horovod needs\n" + "\n".join(f"  - {line}" for line in missing))
    cache.mkdir(parents=True, exist_ok=True)
    log = cache / "build.log"
    print(f"Building Horovod {HOROVOD_VERSION}. This takes a few minutes; the log is {log}", flush=True)
    with tempfile.TemporaryDirectory(prefix="collconf-horovod-") as name:
        scratch = Path(name)
        _pip(
            "install", "--quiet", "--no-warn-conflicts", f"--target={scratch / 'tools'}", *BUILD_REQUIREMENTS
        )
        _pip(
            "wheel",
            "--verbose",
            "--no-deps",
            "--no-build-isolation",
            "--no-binary=horovod",
            "--no-cache-dir",  # pip's cache would hand back a wheel that was built for another torch
            f"--wheel-dir={scratch}",
            f"horovod=={HOROVOD_VERSION}",
            environment=_build_environment(scratch),
            log=log,
        )
        (wheel,) = scratch.glob("*.whl")
        # Renamed into place, so that an interrupted copy is never taken for a cached wheel.
        partial = Path(shutil.copy(wheel, cache / f"{scratch.name}.partial"))
        return partial.replace(cache / wheel.name)


def install(wheel: Path) -> None:
    """Install the wheel and its dependencies, and check that it loads."""
    # To pip, a Horovod built for another torch is the same version and would be left in place.
    _pip("install", "--quiet", "--force-reinstall", "--no-deps", str(wheel))
    _pip("install", "--quiet", str(wheel))
    # `import horovod.torch` succeeds even when the extension does not load.
    loading = subprocess.run(
        [sys.executable, "-c", "import torch, horovod.torch.mpi_lib_v2"], capture_output=True, text=True
    )
    if loading.returncode:
        raise BuildError(f"{loading.stderr}\n{wheel} does not load; build it again with --rebuild")


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _accepts_cxx20(compiler: list[str]) -> bool:
    command = [*compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def _cmake() -> str | None:
    # `pip install cmake` puts it beside the interpreter, which is not on PATH unless the venv is active.
    return shutil.which("cmake") or shutil.which("cmake", path=sysconfig.get_path("scripts"))


def _build_environment(scratch: Path) -> dict[str, str]:
    wrapper = scratch / "c++"
    wrapper.write_text(COMPILER_WRAPPER.format(compiler=shlex.join(_compiler())))
    wrapper.chmod(0o755)
    search_path = filter(None, [str(scratch / "tools"), os.environ.get("PYTHONPATH")])
    return {
        "MAKEFLAGS": f"-j{len(os.sched_getaffinity(0))}",
        "HOROVOD_CMAKE": str(_cmake()),
        **os.environ,
        **BUILD_SETTINGS,
        "CXX": str(wrapper),
        "PYTHONPATH": os.pathsep.join(search_path),
    }


def _pip(*arguments: str, environment: dict[str, str] | None = None, log: Path | None = None) -> None:
    command = [sys.executable, "-m", "pip", *arguments]
    if log is None:
        if subprocess.run(command, env=environment).returncode:
            raise BuildError(f"`{shlex.join(command)}` failed")
        return
    with log.open("w") as output:
        failed = subprocess.run(command, env=environment, stdout=output, stderr=output).returncode
    if failed:
        lines = log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if re.search(r"(?i)\berror:|cmake error|/ld: ", line)]
        raise BuildError(
            "\n".join([f"the build failed; the whole log is {log}", *(errors[:20] or lines[-20:])])
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m backends.horovod_build",
        description="Build Horovod against the installed torch, cache the wheel and install it.",
    )
    parser.add_argument("--rebuild", action="store_true", help="build even if a wheel is cached")
    options = parser.parse_args()
    try:
        cache = cache_directory()
        cached = None if options.rebuild else next(cache.glob("*.whl"), None)
        wheel = cached or build(cache)
        install(wheel)
    except BuildError as error:
        sys.exit(f"error: {error}")
    print(f"Installed {wheel}")
