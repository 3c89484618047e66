"""What a night is compared with: for each backend and case, the latest result that was no regression."""

from collections.abc import Sequence

from msgspec.structs import replace

from reports.analysis.changes import BREAKING, kind_of
from reports.reading.files import Run
from reports.records import Backend, CaseRecord, EndRecord
from reports.states import gravity

#: A made-up run for each backend, by its name.
Baseline = dict[str, Run]


def advanced(baseline: Baseline, runs: Sequence[Run], *, accept: bool = False) -> Baseline:
    """`baseline` after `runs`. A case that did not run keeps its result; so does one that regressed."""
    baseline = dict(baseline)
    for run in runs:
        tonight: dict[str, dict[str, CaseRecord]] = {}
        # Of a case's repeats, the gravest is written last.
        for record in sorted(run.cases, key=gravity, reverse=True):
            if record.verdict != "skipped":
                tonight.setdefault(record.backend, {})[record.case] = record
        for backend, records in tonight.items():
            cases = {record.case: record for record in baseline[backend].cases} if backend in baseline else {}
            for case, record in records.items():
                if accept or kind_of(cases.get(case), record, allow_known=True) not in BREAKING:
                    cases[case] = record
            baseline[backend] = _whole(run, backend, list(cases.values()))
    return baseline


def _whole(run: Run, backend: str, cases: list[CaseRecord]) -> Run:
    declared = [each for each in run.header.backends if each.name == backend] or [Backend(backend)]
    header = replace(run.header, backends=declared, filters=[], shard=[], planned=len(cases), clauses=[])
    loaded = [each for each in run.end.loaded if each.backend == backend] if run.end else []
    return Run(header, run.path, cases, EndRecord(loaded=loaded))
