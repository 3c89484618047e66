"""From a trace to a verdict, with the clauses that were broken."""

import re
from collections import defaultdict
from collections.abc import Iterator

from conformance.adapter.capabilities import Capabilities
from conformance.generate.calls import form_of
from conformance.generate.signatures import signature
from conformance.judge.across_ranks import across_ranks
from conformance.judge.at_risk import AtRisk, clauses_at_risk, made_as_one, name_of, step_at
from conformance.judge.judgement import Judgement, Problem
from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Answer, CpuUse, Phase, Trace
from conformance.spec.axes import Call
from conformance.spec.case import MakeGroup
from conformance.spec.clauses import CLAUSES

#: Broken by a rank's handling of its own buffers and handles, whatever state the world is in.
_OWN = ("buffers.bounds", "buffers.inputs", "buffers.released", "async.completed", "groups.identity")


#: Errors that nobody raises on purpose, to turn a call down.
_ACCIDENT = re.compile(
    r"^(Index|Key|Attribute|Name|UnboundLocal|ZeroDivision|Recursion|System)Error\b"
    r"|^StopIteration\b|INTERNAL ASSERT FAILED"
)


def judge(trace: Trace, capabilities: Capabilities) -> Judgement:
    judgement = Judgement(
        skipped=trace.skipped or (trace.missed and f"the fault did not land: {trace.missed}")
    )
    for phase in trace.phases:
        rules = _PhaseJudge(trace, phase, capabilities, judgement)
        cut_short = judgement.skipped and phase is trace.phases[-1]
        judgement.add(rules.seen() if cut_short else rules.problems())
    return judgement


def starvation(cpu: CpuUse | None) -> str:
    """The evidence that the machine kept the ranks from running, or an empty string.

    Ranks that slept did not wait for a core, and ranks that spun had one.
    """
    if not cpu or cpu.waited < cpu.window / 4 or cpu.ran > cpu.window / 2:
        return ""
    return (
        f"in {cpu.window:.3g} s the ranks ran for {cpu.ran:.2g} s, and waited {cpu.waited:.3g} s for a core"
    )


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

    def at_risk(self, index: int) -> AtRisk:
        return clauses_at_risk(self.case, self.phase, index, self.capabilities)

    def seen(self) -> Iterator[Problem]:
        """What counts even in a phase that we did not see to its end."""
        for answer in self.answers:
            yield from self._violations(answer)
            yield from self._deaths_and_hangs(answer)

    def problems(self) -> Iterator[Problem]:
        yield from self.seen()
        yield from self._errors()
        if self.phase.condition == "left" and self.capabilities.serial_after_shutdown:
            return
        for clause, step, process, text in across_ranks(self.trace, self.phase):
            wrong = self.at_risk(step).wrong if clause in ("barrier.waits", "misuse") else None
            yield Problem("fail", wrong or clause, step, process, text)

    def _violations(self, answer: Answer) -> Iterator[Problem]:
        for outcome in answer.outcomes:
            for violation in outcome.violations:
                at_risk, clause = self.at_risk(outcome.step), violation.clause
                advisory = bool(at_risk.wrong and not CLAUSES[at_risk.wrong].required)
                if clause == "refusal.untouched" and (outcome.disconnection or not at_risk.raised):
                    continue
                if CLAUSES[clause].required and (clause not in _OWN or advisory):
                    refused = any(not each.disconnection for _, each in self.errors.get(outcome.step, ()))
                    clause = at_risk.wrong or ("refusal.no_wrong_data" if refused else clause)
                evidence = violation.text, tuple(violation.mismatches), violation.diagnosis
                yield Problem("fail", clause, outcome.step, answer.process, *evidence)

    def _where(self, index: int) -> str:
        step = step_at(self.case, index)
        if self.phase.what != "run":
            names = {
                "start": "start-up",
                "free_groups": "free_group",
                "check_late": "the time after the case",
            }
            return names.get(self.phase.what, self.phase.what)
        name = name_of(step)
        return name if len(self.case.steps) == 1 else f"step {index} ({name})"

    def _deaths_and_hangs(self, answer: Answer) -> Iterator[Problem]:
        if answer.state not in ("died", "hung"):
            return
        at_risk, rank, where = self.at_risk(answer.step), answer.process, self._where(answer.step)
        if answer.state == "died" and at_risk.died:
            text = f"rank {rank} died in {where}: {answer.exit}"
            yield Problem("crash", at_risk.died, answer.step, rank, text, diagnosis=answer.exit)
        elif answer.state == "hung":
            step = step_at(self.case, answer.step)
            outsider = isinstance(step, Call) and step.outsiders and rank not in self.case.ranks(step.group)
            text = f"rank {rank} gave no answer in {where} within {self.phase.deadline:.3g} s"
            clause = "groups.outsiders" if outsider else at_risk.hung
            yield Problem("hang", clause, answer.step, rank, text, starved=starvation(self.phase.cpu))

    def _errors(self) -> Iterator[Problem]:
        """Only the first cause counts: peers of a rank that refuses or dies are bound to lose it."""
        for process, outcome in (each for found in self.errors.values() for each in found if each[1].mistake):
            text = f"the adapter has a mistake: {outcome.error.partition(': ')[2]}"
            yield Problem("error", "adapter.methods", outcome.step, process, text, diagnosis=text)
            return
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
        starved = "" if refusals else starvation(self.phase.cpu)
        problem = Problem("error", clause, outcome.step, process, text, (), outcome.error, starved)
        demands = self.capabilities.declares if outcome.misspelt else self.capabilities.names
        if outcome.absent and not outcome.optional and "op" in axes and demands(axes):
            text = f"this call is declared, but {outcome.error.partition(': ')[2]}"
            yield problem._replace(clause="adapter.methods", text=text)
            return
        # A re-formed world owes the kinds of group that the first one had, and no others.
        refusable = clause == "refusal.declared" or isinstance(step, MakeGroup)
        members = (signature(self.case, each) for each in made_as_one(self.case, outcome.step))
        undeclared = refusable and bool(axes) and not all(map(self.capabilities.declares, members))
        optional = isinstance(step, Call) and clause == form_of(step).advisory
        if optional or (refusals and (outcome.absent or unimplemented or undeclared)):
            self.judgement.refusal = (
                outcome.error.partition(": ")[2] or outcome.error if outcome.absent else text
            )
            self.judgement.refused_step = outcome.step
            if accident := next((each.error for _, each in refusals if _ACCIDENT.search(each.error)), ""):
                text = f"this refusal looks like an accident inside the library: {accident}"
                yield problem._replace(clause="refusal.clean", text=text, diagnosis=accident)
            if not optional:
                return
        yield problem
