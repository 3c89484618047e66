import contextlib
import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.options import Options
from conformance.record.case_runner import CaseRunner

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

FIXTURES = Path(__file__).parent / "fixtures"
collect_ignore = ["fixtures", "libraries"]


@dataclass
class Finished:
    code: int
    output: str
    directory: Path

    @property
    def lines(self):
        return [
            json.loads(line) for line in (self.directory / "results.jsonl").read_text("utf-8").splitlines()
        ]

    @property
    def records(self):
        return [line for line in self.lines if line["type"] == "case"]

    @property
    def cases(self):
        return {record["case"]: record for record in self.records}


class Collconf:
    """Runs the command as a user would, in a directory of its own, and can find every process that it started."""

    def __init__(self, directory):
        self.directory = directory
        self.mark = uuid.uuid4().hex
        self.temporary = directory / "tmp"
        self.temporary.mkdir()
        self.command = [str(Path(sys.executable).parent / "collconf")]

    def start(self, *arguments, env=None, prefix=(), **how):
        environment = {**os.environ, "TEST_MARK": self.mark, "TMPDIR": str(self.temporary), "COLUMNS": "200"}
        return subprocess.Popen(
            [*prefix, *self.command, *map(str, arguments)],
            cwd=self.directory,
            env=environment | (env or {}),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | how,
        )

    def finish(self, process, given=None, report="conformance-report"):
        output = process.communicate(given, timeout=600)[0].decode()
        return Finished(process.returncode, output, self.directory / report)

    def __call__(self, *arguments, report="conformance-report", **how):
        return self.finish(self.start(*arguments, **how), report=report)

    def run(self, *arguments, cases=(), workers=0, report="conformance-report", **how):
        selection = [f"--case={case}" for case in cases]
        return self(
            "run", "-q", f"-n{workers}", *selection, "--report-dir", report, *arguments, report=report, **how
        )

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found


@pytest.fixture
def collconf(tmp_path):
    command = Collconf(tmp_path)
    yield command
    left = [p for p in psutil.wait_procs(command.processes(), timeout=20)[1] if p in command.processes()]
    for process in left:
        process.kill()
    assert not left, "processes were left behind"


@pytest.fixture
def quirk():
    """The --backend spec of one of the adapters in fixtures/quirks.py."""
    return lambda name: f"{FIXTURES / 'quirks.py'}:{name}"


@pytest.fixture(scope="module")
def runner_of():
    """Starts a backend in this process, which is quicker than the command for many cases."""
    with contextlib.ExitStack() as stack:

        def start(spec, **options):
            backends = stack.enter_context(contextlib.closing(Backends([spec], Options(**options))))
            executor = Executor(backends.targets[0], backends.options)
            stack.callback(executor.close)
            return CaseRunner(executor)

        yield start


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
