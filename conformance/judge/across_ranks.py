"""The checks that no rank can make alone."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Phase, Trace
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import FormWorld
from conformance.spec.clauses import CLAUSES

#: Clause, step, process and text.
Disagreement = tuple[str, int, int, str]


def across_ranks(trace: Trace, phase: Phase) -> Iterator[Disagreement]:
    by_step: dict[int, dict[int, Outcome]] = defaultdict(dict)
    for process, answer in sorted(phase.answers.items()):
        for outcome in answer.outcomes:
            by_step[outcome.step].setdefault(process, outcome)
    for index, outcomes in by_step.items():
        step = trace.case.steps[index] if 0 <= index < len(trace.case.steps) else None
        returned = {process: outcome for process, outcome in outcomes.items() if not outcome.error}
        if phase.what == "census":
            yield from _leaks(phase, index, returned)
        elif (
            isinstance(step, FormWorld)
            # A reused uuid may be refused; but if every process accepts it, the new order holds.
            and (phase.condition == "recovered" or (step.reuse_uuid and len(returned) == len(step.processes)))
            and phase.what in ("connect", "reconfigure")
            # Healing does not use a replica's rank. The recovery cases check it.
            and not trace.case.workloads
        ):
            yield from _ranks(step, index, returned)
        elif isinstance(step, Call) and phase.what == "run":
            members = phase.world if step.group == WORLD else trace.case.ranks(step.group)
            returned = {process: outcome for process, outcome in returned.items() if process in members}
            if step.misuse and len(returned) == len(members):
                text = f"ranks disagreed on the {step.misuse}, and none got an error"
                yield "misuse", index, members[-1], text
            elif not step.collective.has_data:
                yield from _barrier(phase, index, members, outcomes, returned)
            elif step.collective.identical and not step.misuse:
                yield from _identical(index, returned)


def _identical(index: int, returned: dict[int, Outcome]) -> Iterator[Disagreement]:
    if any(
        CLAUSES[violation.clause].required and violation.mismatches
        for o in returned.values()
        for violation in o.violations
    ):
        return
    first = next(iter(returned), None)
    for process, outcome in returned.items():
        if first is not None and outcome.digest != returned[first].digest:
            text = f"ranks {first} and {process} each got an acceptable result, but not the same bytes"
            yield "values.identical", index, process, text
            return


def _barrier(
    phase: Phase,
    index: int,
    members: tuple[int, ...],
    outcomes: dict[int, Outcome],
    returned: dict[int, Outcome],
) -> Iterator[Disagreement]:
    # A member that was given no command never entered. Of one that hung or died in it, nothing is known.
    entered = {member: float("inf") for member in members if member not in phase.answers}
    entered |= {member: outcomes[member].start for member in members if member in outcomes}
    last = max(entered, key=entered.__getitem__, default=0)
    doubt = 2 * max(answer.clock_error for answer in phase.answers.values())
    for process, outcome in returned.items():
        if (early := entered[last] - outcome.end) > doubt:
            when = (
                f"{early * 1000:.1f} ms before rank {last} entered it"
                if early < 1e9
                else f"without rank {last}"
            )
            yield "barrier.waits", index, process, f"rank {process} left the barrier {when}"


def _ranks(form: FormWorld, index: int, returned: dict[int, Outcome]) -> Iterator[Disagreement]:
    size = len(form.processes)
    taken: set[int | None] = set()
    for process, outcome in returned.items():
        if outcome.size is None and form.ordered:
            continue
        place = form.processes.index(process)
        right = outcome.rank == place if form.ordered else outcome.rank in set(range(size)) - taken
        taken.add(outcome.rank)
        if not right or outcome.size != size:
            wanted = f"rank {place}" if form.ordered else "a rank of its own"
            text = f"process {process} is rank {outcome.rank} of {outcome.size} in the new world"
            yield "faults.ranks", index, process, f"{text}, expected {wanted} of {size}"


def _leaks(phase: Phase, index: int, returned: dict[int, Outcome]) -> Iterator[Disagreement]:
    for process, outcome in returned.items():
        for name, limit in phase.limits[process].items():
            if outcome.counts[name] > limit:
                text = f"rank {process} has grown to {outcome.counts[name]} {name}, expected at most {limit}"
                yield "faults.leaks", index, process, text
