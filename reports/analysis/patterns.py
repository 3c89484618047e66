"""When a fault shows, in words that claim no more than the cases do.

A condition is stated only if a passing case bears it out: one that is like the failing cases in every other
respect. Otherwise "only blocking calls" could mean merely that no async call of that kind was tried.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from reports.analysis import traits
from reports.analysis.traits import Conditions, Rows, Space
from reports.analysis.vocabulary import phrase, word
from reports.text import listing, one_line

#: Axes that cannot stay the same when another changes.
_FOLLOWERS = {
    "layout": ("side", "on"),
    "api": ("upstream",),
    "form": ("peers",),
    "world_size": ("peers",),
    "workload": ("scenario", "variant", "mesh"),
    "size": ("shape",),
    "shape": ("size",),
    "scope": ("group", "addressing"),
    "group": ("scope", "addressing"),
}
#: A fault that shows with this many values of an axis is taken not to depend on it, unless it is a condition.
_VARIED = 3
_MAX_NAMED = 7
#: A condition on these that most everyday calls meet is left out of a theme.
_MINOR = ("api", "form")


@dataclass(frozen=True)
class Pattern:
    #: The values that the failing cases have, on each axis that matters.
    values: dict[str, list[str]] = field(default_factory=dict)
    #: `with dtype uint8 and operator MIN`; empty if nothing is known to matter.
    when: str = ""
    #: The same without its finer points, so that related faults share it.
    theme: str = ""
    #: What like cases had instead, where all of those passed: `operator SUM or MAX`.
    contrast: list[str] = field(default_factory=list)
    #: `all 9 dtypes tried`.
    spread: str = ""
    #: How many passing cases meet the conditions too.
    spared: int = 0


def pattern_of(space: Space, failing: Rows, passing: Rows, other_failures: Rows) -> Pattern:
    unfounded: set[str] = set()
    while True:
        conditions = traits.shared(space, failing, passing, without=unfounded)
        conditions = traits.essential(space, conditions, failing, passing)
        instead = _counterparts(space, conditions, failing, passing)
        if all(instead.values()):
            break
        unfounded.update(axis for axis, values in instead.items() if not values)
    values = {axis: space.named(axis, conditions[axis]) for axis in sorted(conditions)}
    when, theme = _in_words(values, instead, traits.strided_axis(space, conditions))
    # A value that only shows another fault is no way around this one.
    unsafe = _counterparts(space, conditions, failing, other_failures)
    safe = {axis: [value for value in instead[axis] if value not in unsafe[axis]] for axis in values}
    contrast = [one_line(phrase(axis, safe[axis]), 300) for axis in safe if safe[axis]]
    alike = space.within(conditions, passing)
    return Pattern(values, when, theme, contrast, _spread(space, conditions, failing, alike), len(alike))


def _counterparts(space: Space, conditions: Conditions, failing: Rows, others: Rows) -> dict[str, list[str]]:
    """For each condition, its axis's values in those of `others` that differ from `failing` only there."""
    seen = {axis: space.count(axis, failing) > 0 for axis in space.codes}
    like_on = {axis: seen[axis] for axis in seen if axis in conditions or seen[axis].sum() < _VARIED}
    # A lone rank communicates with nobody, so its passes say little about more ranks.
    like_on.setdefault("world_size", seen["world_size"] | (np.array(space.values["world_size"]) != "1"))
    found = {}
    for axis in conditions:
        rows = space.within({axis: ~seen[axis]}, others)
        # A case outside a scenario, or without a fault, lacks all the axes that go with that.
        lacks = _blank(space, axis, rows)
        like = np.ones(len(rows), dtype=bool)
        for other, allowed in like_on.items():
            if other != axis and other not in _FOLLOWERS.get(axis, ()):
                like &= allowed[space.codes[other][rows]] | (lacks & _blank(space, other, rows))
        found[axis] = space.named(axis, space.count(axis, rows[like]) > 0)
    return found


def _blank(space: Space, axis: str, rows: Rows) -> NDArray[np.bool_]:
    return np.array([not value for value in space.values[axis]])[space.codes[axis][rows]]


def _in_words(
    values: dict[str, list[str]], instead: dict[str, list[str]], strided: str | None
) -> tuple[str, str]:
    """The conditions in full, and their theme."""
    phrases = {}
    for axis, own in values.items():
        unlisted = len(own) > _MAX_NAMED
        phrases[axis] = (
            f"cases other than those with {phrase(axis, instead[axis])}" if unlisted else phrase(axis, own)
        )
    main = [
        phrases[axis]
        for axis, own in values.items()
        if axis not in _MINOR or (len(own) < 3 and "plain" not in own)
    ]
    if strided:
        main = ["non-contiguous " + ("tensors" if strided == "layout" else "incoming gradients")]
        buffers = main[0]
        if strided == "layout" and len(sides := values.get("side", [])) == 1 and sides != ["both"]:
            buffers = f"non-contiguous {sides[0].removesuffix('s')}s"
            del phrases["side"]
        del phrases[strided]
        layouts = ", ".join(word(strided, each) for each in values[strided])
        phrases = {strided: f"{buffers} ({layouts})", **phrases}
    when, theme = (" and ".join(parts) for parts in (phrases.values(), main or phrases.values()))
    return (one_line(f"with {when}", 600), one_line(f"with {theme}", 200)) if when else ("", "")


def _spread(space: Space, conditions: Conditions, failing: Rows, alike: Rows) -> str:
    parts = []
    for axis in ("dtype", "operator", "world_size"):
        hit = set(space.named(axis, space.count(axis, failing) > 0)) - {""}
        tried = hit | set(space.named(axis, space.count(axis, alike) > 0)) - {""}
        if axis not in conditions and len(hit) > 1 and hit == tried:
            parts.append(f"{'both' if len(hit) == 2 else f'all {len(hit)}'} {axis.replace('_', ' ')}s")
    return f"{listing(parts)} tried" if parts else ""
