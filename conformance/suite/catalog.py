"""Which cases a run has, and the case that an id names."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from types import ModuleType

from conformance.adapter.capabilities import Capabilities
from conformance.errors import UsageError
from conformance.generate import ids
from conformance.generate.calls import form_of
from conformance.generate.ids import Globs
from conformance.generate.signatures import signature
from conformance.generate.topic import DEFAULT, NIGHTLY, WORLD_SIZES, Scenario, Tier
from conformance.options import PROFILES, Options
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.case import MAX_WORLD, Case, Fault
from conformance.spec.collectives import COLLECTIVES

_ORDER = """values common groups handles threads timing buffers history frameworks functional objects gradients
devices user search workloads misuse faults recovery soak"""
#: In the order in which they run.
TOPICS: dict[str, ModuleType] = {name: import_module(f"conformance.suite.{name}") for name in _ORDER.split()}
SCENARIOS: dict[str, tuple[str, Scenario]] = {
    scenario.name: (topic, scenario) for topic, module in TOPICS.items() for scenario in module.SCENARIOS
}
_ID = re.compile(r"([a-z_]+)/([a-z0-9_.-]+)/([a-z][a-z0-9_]*)/w([1-9][0-9]{0,5})")


def load_scenarios(paths: Sequence[str]) -> None:
    """Add the user's own, to the profiles and to the ids that can be built."""
    if paths:
        _all_cases.cache_clear()
    TOPICS["user"].load(paths)


def build(case_id: str) -> Case:
    """The case that an id names, whether or not a profile holds it."""
    try:
        found = _ID.fullmatch(case_id)
        if not found or len(case_id) > 400:
            raise UsageError("an id looks like allreduce/sum-float32/cpu/w2")
        head, words, device, world = found.groups()
        if int(world) > MAX_WORLD:
            raise UsageError(f"a world has at most {MAX_WORLD} ranks")
        if head in SCENARIOS:
            return SCENARIOS[head][1].build(words, device, int(world))
        if head not in COLLECTIVES:
            raise UsageError(f"it starts with none of {', '.join([*COLLECTIVES, *SCENARIOS])}")
        case = ids.build(head, "exact" if words == "plain" else words, device, int(world))
        if case.id != case_id:
            raise UsageError(f"did you mean {case.id}?")
    except UsageError as error:
        raise UsageError(f"there is no case {case_id}: {error}") from None
    return case


def named(patterns: Iterable[str]) -> list[Case]:
    """The cases that are given by a whole id. Any other text is a glob, which may match nothing."""
    whole = (text for text in sorted(Globs(patterns).exact) if _ID.fullmatch(text))
    return [build(text) for text in whole if text.partition("/")[0] in (*COLLECTIVES, *SCENARIOS)]


def topic_of(case: Case) -> str:
    if (scenario := case.axes.get("scenario")) in SCENARIOS:
        return SCENARIOS[scenario][0]
    call = case.calls[0]
    return APIS[call.api].topic or (
        "misuse" if form_of(call).advisory else "groups" if call.group else "values"
    )


def costs_a_restart(case: Case, capabilities: Capabilities) -> bool:
    """Whether ranks that are slow to start would have to be started again after this case."""
    if not capabilities.slow_start:
        return False
    calls = (call for call in set(case.calls) if not call.optional)
    return case.disruptive or any(capabilities.refused(signature(case, call)) for call in calls)


@lru_cache(maxsize=1)
def _all_cases(options: Options, device: str) -> list[tuple[int, Case]]:
    """Each case with the level of its tier. Making them takes seconds, and a run selects from them more than once."""
    top = PROFILES.index(options.profile)
    chosen = options.world_sizes
    tiers = [Tier(level, device, chosen or WORLD_SIZES[level], bool(chosen)) for level in range(top + 1)]
    if options.sizes:
        return [(top, case) for case in TOPICS["values"].sized_cases(tiers[top], options.sizes)]
    return [(tier.level, case) for tier in tiers for module in TOPICS.values() for case in module.cases(tier)]


def _what_decides(options: Options) -> Options:
    return Options(
        options.profile, world_sizes=options.world_sizes, sizes=options.sizes, scenarios=options.scenarios
    )


def prepare(options: Options) -> None:
    """Make the cases that a run on the CPU will select from, while there is nothing else to do."""
    if options.devices in ((), ("cpu",)) and (Globs(options.cases).wild or not options.cases):
        _all_cases(_what_decides(options), "cpu")


def _is_spare_refusal(case: Case, dtypes: set[str], capabilities: Capabilities) -> bool:
    """Three in four of the single calls in a dtype that the adapter never declares, and of the sends that it refuses.

    The rest show how they are refused.
    """
    call = case.steps[-1] if case.steps and "scenario" not in case.axes else None
    if not (isinstance(call, Call) and call.has_tensors and zlib.crc32(case.id.encode()) >> 8 & 3):
        return False
    return dtypes.isdisjoint((call.dtype, "*")) or (
        # A refused send leaves its receiver waiting, so each of these costs new ranks.
        call.collective.point_to_point and capabilities.refused(signature(case, call))
    )


def profile_cases(options: Options, kinds: list[str], capabilities: Capabilities) -> Iterator[Case]:
    """The whole profile, perhaps with repeats. An undeclared optional collective gets only its plainest call."""
    named = {op for rule in capabilities.supports for op in rule.op}
    lacking = {op for op, collective in COLLECTIVES.items() if collective.optional and op not in named}
    dtypes = {dtype for rule in capabilities.supports for dtype in rule.dtype}
    options = _what_decides(options)
    top = PROFILES.index(options.profile)
    for level, case in (each for device in kinds for each in _all_cases(options, device)):
        # Of the cases that cost a restart, faults move up one profile and refusals to the last.
        thinned = top != NIGHTLY and not options.sizes and (level == top or not case.disruptive)
        if thinned and costs_a_restart(case, capabilities):
            continue
        if thinned and level == DEFAULT and _is_spare_refusal(case, dtypes, capabilities):
            continue
        if case.op not in lacking or case.steps == (Call(case.op),):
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
