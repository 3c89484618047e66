"""Telling a refusal from a breakdown: a call that has worked, and now raises, was not refused."""

from msgspec.structs import replace

from conformance.execute.warm_ranks import Result, WarmRanks
from conformance.generate.signatures import signature
from conformance.judge.at_risk import step_at
from conformance.judge.judgement import Judgement, Problem, seen_in
from conformance.spec.axes import DECLARABLE, Call
from conformance.spec.case import Case


def _essence(call: Call) -> Call:
    return replace(call, handle=0, thread=0, optional=False)


class Refusals:
    def __init__(self, ranks: WarmRanks) -> None:
        self.ranks = ranks
        #: For each kind of undeclared call, the last case of a single call that passed.
        self._worked: dict[tuple[object, ...], Case] = {}

    def check(self, result: Result, seed: int) -> None:
        """Remember a pass. Turn a refusal into an error if the same call has worked."""
        case, judgement, trace = result.case, result.judgement, result.trace
        if judgement.verdict == "pass" and len(case.steps) == 1 and case.calls:
            if not self.ranks.target.capabilities.declares(signature(case, case.calls[0])):
                self._worked[_kind(case, case.calls[0])] = case
            return
        index = judgement.refused_step
        call = step_at(case, index)
        if not (judgement.verdict == "unsupported" and trace and isinstance(call, Call)) or case.disruptive:
            return
        before = [step for step in case.steps[:index] if isinstance(step, Call) and not step.handle]
        earlier = self._worked.get(_kind(case, call))
        if _essence(call) in map(_essence, before):
            judgement.add([_broke_down(judgement, "earlier in this case")])
        elif earlier and _essence(earlier.calls[0]) == _essence(call):
            judgement.add([_broke_down(judgement, "earlier in this run")])
        elif earlier:
            # The library may be right to refuse this size or root. So ask it for the call that worked.
            again = self.ranks.attempt(earlier, seed, short_deadline=False).judgement
            seen = again.problems or ([_broke_down(again, "earlier in this run")] if again.refusal else [])
            judgement.add(seen_in(earlier, f"a repeat of {earlier.id}", seen))


def _kind(case: Case, call: Call) -> tuple[object, ...]:
    axes = signature(case, call)
    return case.device, case.world_size, *map(axes.get, DECLARABLE)


def _broke_down(judgement: Judgement, when: str) -> Problem:
    text = f"this call worked {when}, and now {judgement.refusal}"
    error = judgement.refusal.partition(": ")[2]
    return Problem("error", "refusal.declared", judgement.refused_step, 0, text, diagnosis=error)
