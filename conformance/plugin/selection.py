"""Checking the selection of cases before any runs, so that a slip in it cannot read as a pass."""

import difflib
import fnmatch
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from conformance.errors import UsageError
from conformance.options import Options
from conformance.pool.target import Target
from conformance.suite import catalog

#: pytest holds an item for each run of each case.
MAX_ITEMS = 5_000_000


class Selection(NamedTuple):
    #: The patterns that match nothing, each with the nearest id.
    notes: list[str]
    #: There are cases, but none in this shard.
    empty_shard: bool = False


def check_selection(options: Options, targets: list[Target]) -> Selection:
    if not (options.cases or options.exclude or options.shard or options.repeat > 1):
        return Selection([])

    def ids(**changes: Any) -> list[str]:
        changed = replace(options, **changes)
        return [
            case.id for each in targets for case in catalog.select(changed, each.devices, each.capabilities)
        ]

    def unmatched(flag: str, patterns: Sequence[str], among: list[str]) -> list[str]:
        exact = set(among)
        missing = [text for text in patterns if text not in exact and not fnmatch.filter(among, text)]
        profile = ids(cases=(), exclude=(), shard=()) if missing else []
        return [f"{flag} {text} matches no case{_nearest(text, profile)}" for text in missing[:5]]

    wanted = ids(exclude=(), shard=())
    typos = unmatched("--case", options.cases, wanted)
    if typos and wanted:
        raise UsageError("; ".join(typos))
    selected = ids()
    if len(selected) * options.repeat > MAX_ITEMS:
        raise UsageError(f"--repeat: {len(selected):,} cases that many times are more than {MAX_ITEMS:,}")
    notes = typos + unmatched("--exclude", options.exclude, wanted)
    return Selection(notes, not selected and bool(options.shard) and bool(ids(shard=())))


def _nearest(pattern: str, ids: list[str]) -> str:
    """Comparing with every id would take seconds, so the first word is matched first."""
    head = pattern.partition("/")[0].strip("*?")
    heads = difflib.get_close_matches(head, {each.partition("/")[0] for each in ids}, n=1)
    near = [each for each in ids if not heads or each.startswith(f"{heads[0]}/")][:3000]
    found = difflib.get_close_matches(pattern, near, n=1, cutoff=0)
    return f"; the nearest id is {found[0]}" if found else ""
