"""From a trace to a verdict, with the clauses that were broken."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.adapter.capabilities import Capabilities
from conformance.generate.calls import form_of
from conformance.generate.signatures import signature
from conformance.judge.across_ranks import across_ranks
from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Answer, Phase, Trace
from conformance.spec.axes import Call
from conformance.spec.case import Case, FreeGroup, Step, Wait
from conformance.spec.clauses import CLAUSES, DEVICE_TRIALS, SEVERITY
from reports.records import Mismatch, Verdict

#: Most severe first. A wrong answer comes before a hang, so that no retry can excuse it.
_ORDER: tuple[Verdict, ...] = ("crash", "fail", "hang", "error")


class Problem(NamedTuple):
    """A broken clause. For an advisory one, the verdict is `pass`."""

    verdict: Verdict
    clause: str
    step: int
    process: int
    text: str
    mismatches: tuple[Mismatch, ...] = ()
    #: It is a timeout or a lost connection, which a busy machine can cause.
    timing: bool = False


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


class _AtRisk(NamedTuple):
    """The clause that is broken if a step gives wrong data, raises, hangs or dies.

    None for `wrong` keeps the clause that the rank named. For the others it means that this is allowed.
    """

    wrong: str | None = None
    raised: str | None = "refusal.declared"
    hung: str = "liveness.returns"
    died: str | None = "liveness.survives"


def _all(clause: str, raised: bool = True) -> _AtRisk:
    return _AtRisk(clause, clause if raised else None, clause, clause)


_AT_RISK = {
    "healthy": _AtRisk(),
    "harmless": _all("faults.straggler"),
    "recovered": _all("faults.recovery"),
    "broken": _AtRisk("faults.no_wrong_data", None, "faults.timeout", "faults.survivors"),
    "unformed": _all("faults.reconfigure", raised=False),
    "left": _all("groups.destroyed", raised=False),
}
#: Broken by a rank's handling of its own buffers and handles, whatever state the world is in.
_OWN = ("buffers.bounds", "buffers.inputs", "buffers.released", "async.completed", "groups.identity")


def step_at(case: Case, index: int) -> Step | None:
    """For a wait, the call that it waits for."""
    step = case.steps[index] if 0 <= index < len(case.steps) else None
    if isinstance(step, Wait):
        return next((call for call in case.calls if call.handle == step.handle), None)
    return step


def judge(trace: Trace, capabilities: Capabilities) -> Judgement:
    judgement = Judgement(
        skipped=trace.skipped or (trace.missed and f"the fault did not run_with_fault: {trace.missed}")
    )
    for phase in trace.phases[: -1 if judgement.skipped else None]:
        for problem in _PhaseJudge(trace, phase, capabilities, judgement).problems():
            required = CLAUSES[problem.clause].required
            (judgement.problems if required else judgement.advisories).append(problem)
    judgement.problems.sort(key=lambda p: (_ORDER.index(p.verdict), SEVERITY[p.clause], p.step, p.process))
    return judgement


class _PhaseJudge:
    def __init__(self, trace: Trace, phase: Phase, capabilities: Capabilities, judgement: Judgement) -> None:
        self.trace, self.case, self.phase = trace, trace.case, phase
        self.capabilities, self.judgement = capabilities, judgement
        self.answers = [answer for _, answer in sorted(phase.answers.items()) if answer.state != "victim"]
        self.errors: dict[int, list[tuple[int, Outcome]]] = defaultdict(list)
        for answer in self.answers:
            for outcome in answer.outcomes:
                if outcome.error:
                    self.errors[outcome.step].append((answer.process, outcome))

    def at_risk(self, index: int) -> _AtRisk:
        phase, step = self.phase, step_at(self.case, index)
        at_risk = _AT_RISK[phase.condition]
        if phase.what == "disconnect" and phase.condition == "broken":
            return at_risk._replace(hung="faults.shutdown")
        if self.capabilities.fault_model == "ends_job" and phase.condition == "broken":
            return at_risk._replace(died=None)
        if not isinstance(step, Call) or phase.what != "run":
            return at_risk
        if step.misuse:
            return _all(f"misuse.{step.misuse}", raised=False)
        if step.trial == "misplaced":
            return _all(DEVICE_TRIALS[step.trial], raised=False)
        if step.trial:
            return at_risk._replace(wrong=DEVICE_TRIALS[step.trial])
        if advisory := form_of(step).advisory:
            return _all(advisory)._replace(wrong=None)
        if step.group and FreeGroup(step.group) in self.case.steps[:index]:
            return _AT_RISK["left"]
        spared = phase.fault and not set(phase.fault.victims) & set(self.case.ranks(step.group))
        if step.group and spared and "isolated_groups" in self.capabilities.promises:
            return _all("faults.isolation")._replace(died="faults.survivors")
        return at_risk

    def problems(self) -> Iterator[Problem]:
        for answer in self.answers:
            yield from self._violations(answer)
            yield from self._deaths_and_hangs(answer)
        yield from self._errors()
        for clause, step, process, text in across_ranks(self.trace, self.phase):
            wrong = self.at_risk(step).wrong if clause in ("barrier.waits", "misuse") else None
            yield Problem("fail", wrong or clause, step, process, text)

    def _violations(self, answer: Answer) -> Iterator[Problem]:
        for outcome in answer.outcomes:
            for violation in outcome.violations:
                at_risk, clause = self.at_risk(outcome.step), violation.clause
                misuse = (at_risk.wrong or "").startswith("misuse")
                if clause == "refusal.untouched" and (outcome.disconnection or not at_risk.raised):
                    continue
                if CLAUSES[clause].required and (clause not in _OWN or misuse):
                    refused = any(not each.disconnection for _, each in self.errors.get(outcome.step, ()))
                    clause = at_risk.wrong or ("refusal.no_wrong_data" if refused else clause)
                yield Problem(
                    "fail", clause, outcome.step, answer.process, violation.text, tuple(violation.mismatches)
                )

    def _where(self, index: int) -> str:
        step = step_at(self.case, index)
        if self.phase.what != "run":
            return {"start": "start-up", "free_groups": "free_group"}.get(self.phase.what, self.phase.what)
        name = step.op if isinstance(step, Call) else type(step).__name__
        return name if len(self.case.steps) == 1 else f"step {index} ({name})"

    def _deaths_and_hangs(self, answer: Answer) -> Iterator[Problem]:
        if answer.state not in ("died", "hung"):
            return
        at_risk, rank, where = self.at_risk(answer.step), answer.process, self._where(answer.step)
        if answer.state == "died" and at_risk.died:
            yield Problem(
                "crash", at_risk.died, answer.step, rank, f"rank {rank} died in {where}: {answer.exit}"
            )
        elif answer.state == "hung":
            step = step_at(self.case, answer.step)
            outsider = isinstance(step, Call) and step.outsiders and rank not in self.case.ranks(step.group)
            text = f"rank {rank} gave no answer in {where} within {self.phase.deadline:.3g} s"
            yield Problem("hang", "groups.outsiders" if outsider else at_risk.hung, answer.step, rank, text)

    def _errors(self) -> Iterator[Problem]:
        """Only the first cause counts: peers of a rank that refuses or dies are bound to lose it."""
        errors = [
            each for step in sorted(self.errors) if self.at_risk(step).raised for each in self.errors[step]
        ]
        refusals = [(process, outcome) for process, outcome in errors if not outcome.disconnection]
        if not errors or any(answer.state == "died" for answer in self.answers):
            return
        process, outcome = (refusals or errors)[0]
        step, clause = step_at(self.case, outcome.step), self.at_risk(outcome.step).raised
        assert clause is not None
        ranks = [str(each) for each, other in refusals or errors if other.step == outcome.step]
        text = f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks)} raised in {self._where(outcome.step)}: {outcome.error}"
        axes = signature(self.case, step) if step else {}
        unimplemented = outcome.error.startswith("NotImplementedError") and not axes
        # Freeing a case's groups is our own housekeeping, unless the adapter vouches for sub-groups.
        if self.phase.what == "free_groups" and (
            unimplemented or not self.capabilities.declares({"scope": "sub"})
        ):
            return
        # A call that this world has been seen to offer cannot be refused for want of support.
        undeclared = clause == "refusal.declared" and bool(axes) and not self.capabilities.declares(axes)
        optional = isinstance(step, Call) and clause == form_of(step).advisory
        if optional or (refusals and (outcome.absent or unimplemented or undeclared)):
            self.judgement.refusal = (
                outcome.error.partition(": ")[2] or outcome.error if outcome.absent else text
            )
            self.judgement.refused_step = outcome.step
            if not optional:
                return
        yield Problem("error", clause, outcome.step, process, text, timing=not refusals)
