"""The reference, which notes each case that reaches a blind mutant: `--backend tests/proof/watching.py:Watching`."""

import functools
import os
from pathlib import Path

from blind import trigger
from blind.loader import composed

from conformance.rank.program import Program


@functools.cache
def _note(case_id, name):
    with Path(os.environ["REACHED"]).open("a") as log:
        log.write(f"{name} {case_id}\n")


def _run(self, run=Program.run):
    trigger.WATCH = functools.partial(_note, self.command.case.id)
    return run(self)


class Watching(composed()):
    def __init__(self, argument=""):
        super().__init__(argument)
        Program.run = _run
