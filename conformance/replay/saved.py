"""What a replay reads from an earlier run: a counterexample, or the history of a case's ranks."""

import codecs
from pathlib import Path

import msgspec

from conformance.errors import UsageError
from conformance.generate.buffers import why_no_program
from conformance.generate.calls import why_invalid
from conformance.generate.workloads import why_no_workload
from conformance.spec.axes import CALL_AXES, WORLD, Call
from conformance.spec.case import MAX_WORLD, Case, Fault, FormWorld, MakeGroup, Tolerate, Workload
from conformance.spec.clauses import CLAUSES
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.faults import FAULTS
from conformance.suite import catalog
from reports.reading.files import ResultsError, read
from reports.records import FAILING

_MAX_BYTES = 2**20
_MAX_STEPS = 5000


class Saved(msgspec.Struct):
    backend: str
    seed: int
    counterexample: Case


def read_counterexample(path: Path) -> Saved:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
        if len(raw) > _MAX_BYTES:
            raise UsageError(
                f"{path} is not a saved counterexample: it is larger than {_MAX_BYTES >> 20} MiB"
            )
        saved = msgspec.json.decode(raw.removeprefix(codecs.BOM_UTF8), type=Saved)
    except RecursionError:
        raise UsageError(f"{path} is not a saved counterexample: it is nested too deeply") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a saved counterexample: {error}") from None
    case = saved.counterexample
    if case.world_size < 1 or not case.steps or "scenario" not in case.axes:
        raise UsageError(f"{path} is not a saved counterexample: it has no ranks, steps or scenario")
    if case.world_size > MAX_WORLD or len(case.steps) > _MAX_STEPS:
        raise UsageError(f"{path} has more than {MAX_WORLD} ranks or {_MAX_STEPS} steps")
    for index in range(len(case.steps)):
        if problem := _why_invalid(case, index):
            raise UsageError(f"{path}, step {index}: {problem}")
    if misuse := why_no_program(case):
        raise UsageError(f"{path}, step {misuse[0]}: {misuse[1]}")
    return saved


def _why_invalid(case: Case, index: int) -> str | None:
    """Why a step cannot run, or None. People edit counterexamples to narrow them down."""
    step = case.steps[index]
    if isinstance(step, Fault) and step.kind not in FAULTS:
        return f"there is no fault {step.kind!r}"
    if isinstance(step, MakeGroup) and not (step.ranks and set(step.ranks) <= set(range(case.world_size))):
        return "the group's ranks are not in the world"
    if isinstance(step, FormWorld) and not (
        step.processes and all(0 <= each < MAX_WORLD for each in step.processes)
    ):
        return "these are no processes"
    if isinstance(step, Tolerate) and (step.clause not in CLAUSES or CLAUSES[step.clause].required):
        return f"there is no advisory clause {step.clause!r}"
    if not isinstance(step, Call):
        return why_no_workload(step, case.world_size) if isinstance(step, Workload) else None
    if step.group not in {WORLD, *(each.group for each in case.steps[:index] if isinstance(each, MakeGroup))}:
        return f"there is no group {step.group}"
    for axis in CALL_AXES:
        value = getattr(step, axis.name)
        if isinstance(value, str) and value != axis.default and not axis.takes(value):
            return f"there is no {axis.name} {value!r}"
    if step.op not in COLLECTIVES:
        return f"there is no op {step.op!r}"
    return None if case.disruptive else why_invalid(step, len(case.ranks(step.group)))


def earlier_cases(
    results: Path, case_id: str, backend: str | None, seed: int | None
) -> tuple[list[tuple[Case, int]], int]:
    """The cases, with their seeds, that ran before a case on the same ranks; and the case's own seed."""
    try:
        runs = read(results / "results.jsonl" if results.is_dir() else results)
    except ResultsError as error:
        raise UsageError(str(error)) from None
    # A replay command has an adapter file's full path, and the records have it as it was typed.
    names = {backend, *(each.name for run in runs for each in run.header.backends if each.spec == backend)}
    found = [
        (run.cases[:place], record)
        for run in runs
        for place, record in enumerate(run.cases)
        if record.case == case_id
        and not names.isdisjoint((None, record.backend))
        and seed in (None, record.seed)
    ]
    if not found:
        raise UsageError(f"{results} has no record of {case_id}" + (f" on {backend}" if backend else ""))
    before, record = max(found, key=lambda each: each[1].verdict in FAILING)
    # A case's second record, of something found later, took no time.
    same = [each for each in before if record.pool and each.pool == record.pool and each.seconds]
    return [(catalog.build(each.case), each.seed) for each in same], record.seed
