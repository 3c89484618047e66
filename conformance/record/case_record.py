"""From a result to its line in the results file."""

from collections.abc import Iterable
from textwrap import indent

from conformance.execute.executor import Executor
from conformance.execute.warm_ranks import Result
from conformance.generate.signatures import axes_of, largest_buffer, main_step, signature
from conformance.judge.at_risk import CONNECTS, step_at
from conformance.judge.coverage import checked_clauses
from conformance.judge.judgement import Judgement, Problem, without_numbers
from conformance.judge.timeline import detection_seconds, recovery_seconds, timeline
from conformance.protocol.trace import Trace
from conformance.record.replay_command import replay_command
from conformance.spec.axes import Call
from conformance.spec.case import Case, Step, Workload
from conformance.spec.clauses import SEVERITY
from conformance.suite.catalog import topic_of
from reports.records import FAILING, CaseRecord, RankEvidence
from reports.text import printable

#: How many statements a message has at most, and how many ranks' evidence a record keeps.
LINES = 6
RANKS = 16


def _message(case: Case, judgement: Judgement, problems: list[Problem]) -> str:
    """List the first problem of every clause before any second one, so that the line limit drops no clause."""
    seen: dict[str, int] = {}
    ranked = []
    for problem in problems:
        seen[problem.clause] = seen.get(problem.clause, -1) + 1
        step = None if problem.elsewhere else step_at(case, problem.step)
        named = len(case.calls) > 1 and isinstance(step, Call) and problem.verdict == "fail"
        where = f"step {problem.step} ({step.op}): " if named and isinstance(step, Call) else ""
        ranked.append((seen[problem.clause], where + problem.text))
    lines = list(dict.fromkeys(text for _, text in sorted(ranked, key=lambda each: each[0])))
    more = [f"and {len(lines) - LINES} more"] if len(lines) > LINES else []
    reason = [] if judgement.problems else [judgement.skipped or judgement.refusal]
    return "\n".join(filter(None, [*reason, *lines[:LINES], *more]))


def _evidence(trace: Trace, problems: list[Problem]) -> list[RankEvidence]:
    evidence = {
        rank: RankEvidence(rank, "ok", host, output=trace.output.get(rank, ""))
        for rank, host in trace.hosts.items()
    }
    for answer in trace.answers:
        entry = evidence[answer.process]
        if errors := [outcome.error for outcome in answer.outcomes if outcome.error]:
            entry.outcome, entry.detail = "raised", entry.detail or errors[0]
        if answer.state in ("hung", "died", "released"):
            entry.outcome, entry.exit, entry.stack = answer.state, answer.exit, answer.stack
    for victim in (
        victim for fault, _ in trace.injections if fault.kind != "storeloss" for victim in fault.victims
    ):
        evidence[victim].outcome = "victim"
    for problem in reversed(problems):
        if (
            problem.verdict == "fail"
            and not problem.elsewhere
            and evidence[problem.process].outcome not in ("hung", "died")
        ):
            evidence[problem.process].outcome, evidence[problem.process].detail = "wrong", problem.text
    kept = sorted(evidence.values(), key=lambda entry: (entry.outcome == "ok", not entry.output))[:RANKS]
    return sorted(kept, key=lambda entry: entry.rank)


def _clauses(problems: Iterable[Problem]) -> list[str]:
    return list(dict.fromkeys(problem.clause for problem in problems))


def _subject(case: Case, judgement: Judgement, problems: list[Problem]) -> Step | None:
    if not case.steps:
        return None
    own = [problem.step for problem in problems if not problem.elsewhere]
    step = step_at(case, own[0] if own else judgement.refused_step if judgement.refusal else -1)
    return step if isinstance(step, Call | Workload) else main_step(case)


def diagnoses(problems: Iterable[Problem]) -> list[str]:
    """Each once, as a known failure would pin it."""
    return sorted(
        {without_numbers(problem.diagnosis)[:160].strip() for problem in problems if problem.diagnosis}
    )


def build_record(
    executor: Executor, result: Result, seed: int, seconds: float
) -> tuple[CaseRecord, list[int]]:
    """The record, and the known failures that excuse it."""
    case, judgement, trace, known = result.case, result.judgement, result.trace, executor.known
    excuses = known.excuses(case, judgement)
    # What is new comes first, so that a known failure of the same case cannot hide it.
    problems = sorted(judgement.problems, key=lambda problem: bool(known.excusing(case, judgement, problem)))
    advisories = sorted(_clauses(judgement.advisories), key=SEVERITY.__getitem__)
    required = [each for each in judgement.advisories if each.clause in executor.options.require]
    listed = [known.excusing(case, judgement, each) for each in required]
    reasons = excuses + [index for entries in listed for index in entries]
    # The collective was never reached, so the record is not filed under it.
    unconnected = bool(problems) and problems[0].clause == CONNECTS
    subject = _subject(case, judgement, problems)
    axes = {"op": case.op} if unconnected else axes_of(case, subject)
    record = CaseRecord(
        executor.target.name,
        case.id,
        "connect" if unconnected else case.op,
        case.device,
        case.world_size,
        judgement.verdict,
        bool(excuses),
        problems[0].clause if problems else None,
        advisories,
        "\n".join([_message(case, judgement, problems + judgement.advisories), *result.remarks]),
        round(seconds, 5),
        topic=topic_of(case),
        axes=axes if axes["op"] != case.op else {name: value for name, value in axes.items() if name != "op"},
        bytes=largest_buffer(case),
        steps=len(case.steps),
        seed=seed,
        broken=_clauses(problems),
        reason=" ".join(dict.fromkeys(known.entries[index].reason for index in reasons[:3])),
        diagnoses=diagnoses(problems + required),
        required=bool(required),
        required_known=bool(required) and all(listed),
        pool=result.pool,
    )
    notes = list(result.notes)
    if record.verdict == "pass" and subject and not executor.capabilities.declares(signature(case, subject)):
        notes.append("right, although the adapter does not declare it")
    record.note = "; ".join(notes)
    if record.verdict != "pass" or advisories:
        record.replay = replay_command(executor, case.id, seed)
    if trace and record.verdict != "skipped":
        record.checked = sorted(
            {*checked_clauses(trace, judgement, executor.capabilities), *record.broken, *advisories}
        )
        if record.verdict in FAILING or advisories or trace.injections or any(trace.output.values()):
            record.ranks = _evidence(trace, problems)
        if trace.injections:
            record.timeline = timeline(trace, [problem for problem in problems if not problem.elsewhere])
            record.timeout_seconds = trace.timeout
            record.detection_seconds, record.recovery_seconds = (
                detection_seconds(trace),
                recovery_seconds(trace),
            )
    record.mismatches = [each for problem in problems + judgement.advisories for each in problem.mismatches][
        :12
    ]
    # An entry for an advisory is not stale while the advisory is seen, even in a run that does not require it.
    return record, excuses + [
        i for each in judgement.advisories for i in known.excusing(case, judgement, each)
    ]


def headline(record: CaseRecord) -> str:
    """A record as a few lines for a terminal."""
    clauses = ", ".join([record.clause] if record.clause else record.advisories)
    first = f"{record.case} on {record.backend}: {record.verdict}" + (f" ({clauses})" if clauses else "")
    rest = [record.message, record.note, record.reason and f"known: {record.reason}"]
    rest.append(record.replay and f"replay: {record.replay}")
    return printable("\n".join([first, *(indent(text, "  ") for text in rest if text)]))
