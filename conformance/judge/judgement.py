"""What the judge says of a case: the clauses that were broken, and the verdict that they add up to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.spec.case import Case
from conformance.spec.clauses import CLAUSES, SEVERITY
from reports.records import Mismatch, Verdict

#: Most severe first.
_ORDER: tuple[Verdict, ...] = ("crash", "fail", "hang", "error")


class Problem(NamedTuple):
    """A broken clause, required or advisory."""

    verdict: Verdict
    clause: str
    step: int
    process: int
    text: str
    mismatches: tuple[Mismatch, ...] = ()
    #: What the wrong values are, the signal, or the error's words: what a known failure can pin.
    diagnosis: str = ""
    #: For a hang or a timeout: the evidence that the machine starved the ranks, if it did.
    starved: str = ""
    #: The case whose step it is, if that is another than the one being judged, such as a health check.
    elsewhere: Case | None = None


@dataclass
class Judgement:
    problems: list[Problem] = field(default_factory=list)
    advisories: list[Problem] = field(default_factory=list)
    #: Why the case is unsupported, and at which step.
    refusal: str = ""
    refused_step: int = 0
    skipped: str = ""

    @property
    def verdict(self) -> Verdict:
        if self.problems:
            return self.problems[0].verdict
        return "skipped" if self.skipped else "unsupported" if self.refusal else "pass"

    def add(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            (self.problems if CLAUSES[problem.clause].required else self.advisories).append(problem)
        self.problems.sort(
            key=lambda p: (_ORDER.index(p.verdict), bool(p.elsewhere), SEVERITY[p.clause], p.step, p.process)
        )


def seen_in(case: Case, where: str, problems: Iterable[Problem]) -> list[Problem]:
    """The problems of `case`, to be added to another case's judgement. `where` says what `case` was run for."""
    return [p._replace(text=f"in {where}: {p.text}", elsewhere=p.elsewhere or case) for p in problems]


def without_numbers(text: str) -> str:
    """A diagnosis in the form in which it is compared, so that it holds for any rank, size or address."""
    # torch puts the rank and the time before the words of a failed check.
    text = re.sub(r"(\[rank\d+\]:)?\[[A-Z]\d{4} [^\]]*\] ", "", text)
    return " ".join(re.sub(r"\b(0x[0-9a-f]+|[0-9]+)\b", "N", text).split())
