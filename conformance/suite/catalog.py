"""Which cases a run has, and the case that an id names."""

import re
import zlib
from collections.abc import Iterable, Iterator
from types import ModuleType

from conformance.adapter.capabilities import Capabilities
from conformance.errors import UsageError
from conformance.execute.eligibility import costs_a_restart
from conformance.generate import ids
from conformance.generate.calls import has_gradient
from conformance.generate.topic import NIGHTLY, WORLD_SIZES, Family, Scope
from conformance.known.failures import Globs
from conformance.options import PROFILES, Options
from conformance.spec.case import Case, Fault
from conformance.spec.collectives import COLLECTIVES
from conformance.suite import (
    devices,
    faults,
    functional,
    gradients,
    groups,
    handles,
    misuse,
    objects,
    recovery,
    search,
    threads,
    timing,
    values,
)

TOPICS: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        *(values, groups, handles, threads, timing, functional, objects, gradients, devices),
        *(search, misuse, faults, recovery),
    )
}
_FAMILIES: dict[str, tuple[str, Family]] = {
    family.name: (topic, family) for topic, module in TOPICS.items() for family in module.FAMILIES
}
_ID = re.compile(r"([a-z_]+)/([a-z0-9_.-]+)/([a-z][a-z0-9_]*)/w([1-9][0-9]{0,5})")


def build(case_id: str) -> Case:
    """The case that an id names, whether or not a profile holds it."""
    try:
        found = _ID.fullmatch(case_id)
        if not found:
            raise UsageError("an id looks like allreduce/sum-float32/cpu/w2")
        head, words, device, world = found.groups()
        if head in _FAMILIES:
            return _FAMILIES[head][1].build(words, device, int(world))
        if head not in COLLECTIVES:
            raise UsageError(f"it starts with none of {', '.join([*COLLECTIVES, *_FAMILIES])}")
        case = ids.build(head, "exact" if words == "plain" else words, device, int(world))
        if case.id != case_id:
            raise UsageError(f"did you mean {case.id}?")
    except UsageError as error:
        raise UsageError(f"there is no case {case_id}: {error}") from None
    return case


def named(patterns: Iterable[str]) -> list[Case]:
    """The cases that are given by a whole id. Any other text is a glob, which may match nothing."""
    whole = (text for text in sorted(Globs(patterns).exact) if _ID.fullmatch(text))
    return [build(text) for text in whole if text.partition("/")[0] in (*COLLECTIVES, *_FAMILIES)]


def topic_of(case: Case) -> str:
    if (scenario := case.axes.get("scenario")) in _FAMILIES:
        return _FAMILIES[scenario][0]
    call = case.calls[0]
    if call.api != "plain":
        return "gradients" if has_gradient(call) else {"object": "objects"}.get(call.api, call.api)
    return "misuse" if call.form == "self" else "groups" if call.group else "values"


def profile_cases(options: Options, kinds: list[str], capabilities: Capabilities) -> Iterator[Case]:
    """The whole profile, perhaps with repeats."""
    top = PROFILES.index(options.profile)
    for device in kinds:
        if options.sizes:
            yield from values.sized_cases(
                Scope(top, device, options.world_sizes or WORLD_SIZES[top]), options.sizes
            )
            continue
        for tier in range(top + 1):
            scope = Scope(tier, device, options.world_sizes or WORLD_SIZES[tier])
            for module in TOPICS.values():
                for case in module.cases(scope):
                    # Of the cases that cost a restart, faults move up one profile and refusals to the last.
                    thinned = top != NIGHTLY and (tier == top or not case.disruptive)
                    if not (thinned and costs_a_restart(case, capabilities)):
                        yield case


def select(options: Options, kinds: list[str], capabilities: Capabilities) -> list[Case]:
    """The cases of a run. An id given in full need not be in the profile."""
    wanted, unwanted = Globs(options.cases), Globs(options.exclude)
    found: dict[str, Case] = {}
    if wanted.wild or not options.cases:
        for case in profile_cases(options, kinds, capabilities):
            if not options.cases or case.id in wanted:
                found.setdefault(case.id, case)
    for case in named(wanted.exact - found.keys()):
        if case.device in kinds and case.world_size in (options.world_sizes or [case.world_size]):
            found[case.id] = case
    cases = [case for case in found.values() if case.id not in unwanted]
    if options.no_faults:
        cases = [case for case in cases if not _injects_faults(case)]
    if options.shard:
        index, count = options.shard
        cases = [case for case in cases if zlib.crc32(case.id.encode()) % count == index - 1]
    return cases


def _injects_faults(case: Case) -> bool:
    return case.op == "schedules" or any(isinstance(step, Fault) for step in case.steps)
