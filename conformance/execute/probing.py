"""Finding out which calls of a longer program the library refuses, by making each one alone first."""

from msgspec.structs import replace

from conformance.execute.eligibility import unpromised
from conformance.execute.warm_ranks import WarmRanks
from conformance.generate.calls import form_of
from conformance.generate.signatures import signature
from conformance.judge.verdict import Judgement
from conformance.spec.axes import Call
from conformance.spec.case import Case, Pause


class Prober:
    def __init__(self, ranks: WarmRanks) -> None:
        self.ranks, self.capabilities = ranks, ranks.target.capabilities
        self._alone: dict[tuple[Call, str], Judgement] = {}

    def runnable(self, case: Case) -> Case | str:
        """The case without the optional calls that are refused; or why the whole case is refused."""
        refused = {call: self._refusal(call, case) for call in set(case.calls)}
        if reasons := [refused[call] for call in case.calls if refused[call] and not call.optional]:
            return reasons[0]
        if case.calls and all(refused.values()):
            return refused[case.calls[0]]
        # Replace a call with a no-op instead of removing it: a step's inputs are seeded by its index.
        return replace(
            case, steps=tuple(Pause(-1, 0) if isinstance(s, Call) and refused[s] else s for s in case.steps)
        )

    def _refusal(self, call: Call, case: Case) -> str:
        if missing := unpromised(call, self.capabilities):
            return f"the adapter does not promise {', '.join(missing)}"
        if entry := self.ranks.known.not_run(case, call):
            return entry.reason
        axes = signature(case, call)
        if call.optional and self.capabilities.refused(axes):
            return "the adapter declares that the library refuses it"
        if form_of(call).advisory or (self.capabilities.declares(axes) and not call.optional):
            return ""
        values = "exact" if call.has_tensors else call.values
        plain = Call(call.op, call.form, call.api, call.operator, call.dtype, values=values, mode=call.mode)
        if (plain, case.device) not in self._alone:
            trial = Case(
                "trial", call.op, max(case.world_size, form_of(call).min_size), (plain,), case.device
            )
            self._alone[plain, case.device] = self.ranks.attempt(trial, 0, not call.optional).judgement
        alone = self._alone[plain, case.device]
        # A call that never returns even alone has its own cases, and would only hide the rest of a program.
        hopeless = call.optional and alone.verdict in ("error", "hang", "crash")
        return alone.problems[0].text if hopeless else alone.refusal
