"""What a run prints while it goes on."""

import contextlib
import os
import pty
import re
import subprocess
import sys

from conformance.plugin.worker import SUITE

PASSES, FAILS = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-n101/cpu/w2"


def test_a_log_gets_a_line_now_and_then_and_no_letters(collconf):
    run = collconf("run", "-n0", "--case", PASSES, "--repeat=250")
    lines = re.findall(r"^(\d+) of 250 cases, 0 failed \(0 unexpected\)(, about .* left)?$", run.output, re.M)
    assert 3 <= len(lines) < 10 and lines[0][1] and lines[-1] == ("250", ""), run.output
    assert "....." not in run.output and "\x1b" not in run.output and "250 passed" in run.output


def test_a_terminal_gets_a_bar_and_each_unexpected_failure_as_it_comes(collconf, quirk):
    ours, theirs = pty.openpty()
    arguments = "run", "-n1", f"--backend={quirk('Moody')}", "--case", f"{PASSES},{FAILS}"
    process = collconf.start(*arguments, stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    output = b""
    # Linux reports the end of a terminal as an error.
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            output += chunk
    before_summary = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode()).partition("= conformance =")[0]
    assert process.wait() == 1
    assert re.search(r"━.* 2 of 2 cases, 1 failed \(1 unexpected\) \S+ left", before_summary), before_summary
    assert f"✗ {FAILS} on {quirk('Moody')}: fail" in before_summary


def test_plain_pytest_keeps_its_letters(collconf):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", SUITE]
    run = subprocess.run(
        [*command, "--case", PASSES, "--repeat=5"], cwd=collconf.directory, capture_output=True, text=True
    )
    assert run.stdout.startswith(".....") and "of 5 cases" not in run.stdout, run.stdout
