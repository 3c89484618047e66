"""Finding out which calls of a longer program the library refuses, by making each one alone first."""

from collections.abc import Callable

from msgspec.structs import replace

from conformance.execute.eligibility import not_for_this_adapter
from conformance.execute.warm_ranks import Result, WarmRanks
from conformance.generate.buffers import without
from conformance.generate.calls import form_of
from conformance.generate.ids import case_of
from conformance.generate.signatures import signature
from conformance.judge.judgement import Judgement, seen_in
from conformance.spec.axes import Call
from conformance.spec.case import Case
from reports.text import listing


class Prober:
    def __init__(self, ranks: WarmRanks, run: Callable[[Case, int], Result]) -> None:
        self.known, self.capabilities, self.run = ranks.known, ranks.target.capabilities, run
        self._alone: dict[tuple[Call, str], Result] = {}

    def probe(self, case: Case, seed: int) -> Result:
        """The case without the optional calls that are refused.

        Its judgement has what went wrong in the trials, and a refusal if the whole case is refused.
        """
        refused: dict[Call, str] = {}
        trials: dict[tuple[Call, str], Result] = {}
        for call in dict.fromkeys(case.calls):
            reason = self._without_trial(call, case)
            if reason is None:
                key = plainest(call), case.device
                trials[key] = trials.get(key) or self._trial(key[0], case, seed)
                reason = _refusal(call, trials[key].judgement)
            refused[call] = reason
        needed = [refused[call] for call in case.calls if refused[call] and not call.optional]
        # Without any call of the collective that the case is named for, it would pass on the strength of the others.
        own = [reason for call, reason in refused.items() if call.op == case.op] or list(refused.values())
        reasons = needed or (own if all(own) else [])
        judgement = Judgement(refusal=reasons[0] if reasons else "")
        for trial in trials.values():
            seen = self.known.unexcused(trial.case, trial.judgement) + trial.judgement.advisories
            judgement.add(seen_in(trial.case, f"a trial of {trial.case.id}", seen))
        steps = without(case, {i for i, s in enumerate(case.steps) if isinstance(s, Call) and refused[s]})
        left_out = sorted({call.op for call, reason in refused.items() if reason})
        notes = [f"it ran without its refused calls of {listing(left_out)}"] * bool(left_out and not reasons)
        return Result(case if reasons else replace(case, steps=steps), judgement, notes=notes)

    def _without_trial(self, call: Call, case: Case) -> str | None:
        """Why the call is refused; an empty string if it is not; None if only a trial can tell."""
        if reason := not_for_this_adapter(call, self.capabilities):
            return reason
        if entry := self.known.not_run(case, call):
            return entry.reason
        axes = signature(case, call)
        if call.optional and self.capabilities.refused(axes):
            return "the adapter declares that the library refuses it"
        return (
            "" if form_of(call).advisory or (self.capabilities.declares(axes) and not call.optional) else None
        )

    def _trial(self, call: Call, case: Case, seed: int) -> Result:
        if result := self._alone.get((call, case.device)):
            return result
        result = self.run(case_of(call, max(case.world_size, form_of(call).min_size), case.device), seed)
        # Wrong data or a crash may be rare, and must then count once. If it is not, it shows again.
        if all(p.verdict in ("error", "hang") for p in self.known.unexcused(result.case, result.judgement)):
            self._alone[call, case.device] = result
        return result


def plainest(call: Call) -> Call:
    values = "exact" if call.has_tensors else call.values
    return Call(call.op, call.form, call.api, call.operator, call.dtype, values=values, mode=call.mode)


def _refusal(call: Call, alone: Judgement) -> str:
    # A call that never returns even alone would only hide the rest of a program.
    hopeless = call.optional and alone.verdict in ("error", "hang", "crash")
    return alone.problems[0].text if hopeless else alone.refusal
