"""When things happened in a fault case."""

from conformance.judge.at_risk import name_of, step_at
from conformance.judge.judgement import Problem
from conformance.protocol.trace import Trace
from reports.records import Event

#: A case of many cycles keeps its last ones: they hold what went wrong, and the fault that is timed.
EVENTS = 120


def timeline(trace: Trace, problems: list[Problem]) -> list[Event]:
    zero = min((o.start for a in trace.answers for o in a.outcomes if o.start), default=trace.start)
    wrong = {(problem.step, problem.process) for problem in problems if problem.verdict == "fail"}

    def event(rank: int | None, start: float, end: float, what: str, outcome: str) -> Event:
        return Event(rank, round(start - zero, 4), round(end - zero, 4), what, outcome)

    events = [
        event(victim, at, at, fault.kind, "fault")
        for fault, at in trace.injections
        for victim in ([None] if fault.kind == "storeloss" else fault.victims)
    ]
    for phase in trace.phases:
        for rank, answer in phase.answers.items():
            for outcome in answer.outcomes:
                how = "raised" if outcome.error else "wrong" if (outcome.step, rank) in wrong else "ok"
                if outcome.start:
                    events.append(
                        event(rank, outcome.start, outcome.end, _name(trace, phase.what, outcome.step), how)
                    )
            if answer.state == "hung":
                name = _name(trace, phase.what, answer.step)
                events.append(event(rank, answer.heard, answer.heard + phase.deadline, name, "hung"))
    return sorted(events, key=lambda each: each.start)[-EVENTS:]


def _name(trace: Trace, what: str, index: int) -> str:
    step = step_at(trace.case, index)
    return what if what != "run" else name_of(step)


def detection_seconds(trace: Trace) -> float | None:
    """From the last fault to the moment when the last survivor that noticed it first got an error."""
    fault, landed = trace.injections[-1]
    noticed: dict[int, float] = {}
    for answer in trace.answers:
        for outcome in answer.outcomes:
            if outcome.error and outcome.end >= landed and answer.process not in fault.victims:
                noticed.setdefault(answer.process, outcome.end)
    return round(max(noticed.values()) - landed, 4) if noticed else None


def recovery_seconds(trace: Trace) -> float | None:
    """From the survivors' last call on the broken world until every member has joined the new one."""
    if detection_seconds(trace) is None:
        # No survivor noticed the fault, so there was nothing to recover from.
        return None
    broken = [place for place, phase in enumerate(trace.phases) if phase.fault and phase.what == "run"]
    for phase in trace.phases[broken[-1] :] if broken else ():
        answers = phase.answers.values()
        if phase.what in ("connect", "reconfigure") and all(
            a.state == "done" and not a.raised for a in answers
        ):
            start = max(answer.heard for answer in trace.phases[broken[-1]].answers.values())
            return round(max(answer.heard for answer in answers) - start, 4)
    return None
