"""Finding out whose fault it is that a workload went wrong: torch's, or the backend's, and in which call.

The workload is run again on the reference backend. What goes wrong there in the same way is torch's. That run also
lists the workload's calls, which are then made on the backend as an ordinary checked program.
"""

from collections.abc import Callable

from msgspec.structs import replace

from conformance.adapter.capabilities import Capabilities, Support
from conformance.execute.warm_ranks import Result, WarmRanks
from conformance.generate.ids import case_of
from conformance.judge.at_risk import CONNECTS, name_of
from conformance.judge.judgement import without_numbers
from conformance.known.failures import KnownFailures
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import Case, MakeGroup
from reports.text import listing, plural

_REFERENCE = "conformance.workloads.reference_backend", "ReferenceBackend", ""
_CAPABILITIES = Capabilities((Support(op=("workload",)),), promises=("torch_group", "torch_ranks"))
_FORMS = {"plain": "", "single": "single-tensor ", "single_coalesced": "coalesced single-tensor "}


class Blame:
    def __init__(self, ranks: WarmRanks, run: Callable[[Case, int], Result]) -> None:
        self.ranks, self.run = ranks, run
        self._reference: WarmRanks | None = None

    def close(self) -> None:
        if self._reference:
            self._reference.close()

    def _on_reference(self, case: Case, seed: int) -> Result:
        if not self._reference:
            target = self.ranks.target
            description = replace(target.description, capabilities=_CAPABILITIES)
            target = replace(target, description=description, adapter=_REFERENCE, known=[])
            self._reference = WarmRanks(
                target, replace(self.ranks.options, rank_wrapper=""), KnownFailures([])
            )
        self._reference.import_for([case])
        return self._reference.attempt(case, seed, short_deadline=False)

    def assign(self, result: Result, seed: int) -> None:
        case, judgement = result.case, result.judgement
        if case.disruptive or not (judgement.refusal or judgement.problems) or not case.workloads:
            return
        if any(problem.clause in (CONNECTS, "adapter.methods") for problem in judgement.problems):
            return
        reference = self._on_reference(case, seed)
        if reference.judgement.problems and _symptoms(reference) == _symptoms(result):
            text = "torch's own fault, which a correct backend shows too: {}"
            theirs = [
                p._replace(clause="torch.workloads", text=text.format(p.text))
                for p in reference.judgement.problems
            ]
            judgement.problems, judgement.refusal = theirs, ""
            return
        if reference.judgement.problems:
            result.remarks.append(
                f"on a correct backend it fails in another way: {reference.judgement.problems[0].text}"
            )
        self._name_the_call(result, _program(case, reference), seed)

    def _name_the_call(self, result: Result, program: Case, seed: int) -> None:
        judgement, title = result.judgement, name_of(result.case.workloads[0])
        for call in program.calls:
            ranks = program.ranks(call.group)
            steps = (*([MakeGroup(call.group, ranks)] if call.group else []), call)
            nearest = _nearest(call, ranks, program)
            alone = self.run(replace(nearest, world_size=program.world_size, steps=steps), seed).judgement
            # A handle that never says that it is complete, say, does not change what a workload computes.
            grave = [
                problem
                for problem in alone.problems
                if problem.mismatches or problem.verdict != "fail" or problem.clause == "async.result"
            ]
            what, where = _describe(call), f"{call.dtype}, {_elements(call)}, on ranks {list(ranks)}"
            if grave:
                result.remarks.append(
                    f"the first of its calls that goes wrong is {what} ({where}): {grave[0].text}"
                )
                result.remarks.append(f"nearest plain case: {nearest.id}")
                return
            # We cannot tell whether torch asked for an async call, so a refusal of one proves nothing.
            if not alone.refusal or call.mode == "async":
                continue
            needs = f"{title} needs {what}, which this backend refuses"
            details = f"the call: {where}; nearest plain case: {nearest.id}"
            if judgement.verdict in ("error", "unsupported"):
                result.remarks += [details, judgement.refusal or judgement.problems[0].text]
                judgement.problems, judgement.refusal = [], needs
            else:
                result.remarks += [needs, details]
            return
        names = listing(
            list(dict.fromkeys(_describe(call) for call in program.calls if call.mode != "async")), limit=6
        )
        result.remarks.append(
            f"each of its calls works alone ({names}), so the cause is in how torch makes them"
        )


def _symptoms(result: Result) -> set[str]:
    """Which ranks are still heard from after one has raised is a matter of timing, so errors count by their words."""
    outcomes = [each for answer in result.trace.answers for each in answer.outcomes] if result.trace else []
    errors = {without_numbers(each.error) for each in outcomes if each.error and not each.disconnection}
    others = {
        p.text if p.verdict == "fail" else p.verdict
        for p in result.judgement.problems
        if p.verdict != "error"
    }
    return errors or others


def _program(case: Case, reference: Result) -> Case:
    """The calls that a run on the reference made: each kind once, in order."""
    answers = reference.trace.answers if reference.trace else []
    seen = sorted(
        (each for answer in answers for o in answer.outcomes for each in o.calls), key=lambda each: each.at
    )
    groups = {tuple(range(case.world_size)): WORLD}
    calls = [
        replace(each.call, group=groups.setdefault(each.ranks, len(groups)), mode=mode)
        for each in seen
        for mode in ("blocking", "async")
    ]
    made = [MakeGroup(number, ranks) for ranks, number in groups.items() if number]
    return replace(case, steps=(*made, *dict.fromkeys(calls)))


def _nearest(call: Call, ranks: tuple[int, ...], program: Case) -> Case:
    return case_of(replace(call, group=WORLD), len(ranks), program.device)


def _describe(call: Call) -> str:
    words = "async " * (call.mode == "async") + _FORMS.get(call.form, f"{call.form} ") + call.op
    return f"{words} with {call.operator.upper()}" if call.collective.reduces else words


def _elements(call: Call) -> str:
    return plural(0 if call.size == "empty" else int(call.size[1:]), "element") + " a block"
