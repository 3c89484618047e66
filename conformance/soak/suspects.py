"""Naming the rank, host or link that the evidence singles out. Where it singles out nobody, nobody is named.

A busy machine makes some calls slow on every rank. So a suspect must be slow or late nearly always, and the
others must not be.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from statistics import median

from conformance.generate.calls import bytes_of
from conformance.soak.evidence import LATE, Evidence, Pair, Timed
from conformance.spec.axes import Call
from reports.text import listing, plural

#: A pair is slow if even its fastest tenth of calls takes this many times as long as the other pairs' does.
SLOWER = 3
#: It takes this many rounds to name a pair. On a busy machine a healthy pair is slow for whole rounds, so the
#: calls of one round count as a single try. With this many, one fast round still fills the fastest tenth.
ROUNDS = 6
#: It takes this many watched arrivals, and wrong calls, to name anybody.
_ARRIVALS, _WRONG = 40, 3


def suspects(evidence: Evidence) -> tuple[list[str], list[str]]:
    """A line for each suspect, and remarks on what is not settled."""
    late = dict(_late(evidence))
    corrupt = list(_corrupt(evidence))
    lines = [*corrupt, *_absent(evidence), *late.values(), *_slow(evidence, set(late))]
    remarks = []
    if evidence.wrong and not corrupt:
        remarks.append(f"the {plural(evidence.wrong, 'wrong call')} do not single out a rank or a link")
    if not lines and not remarks:
        remarks.append("the evidence singles out no rank, host or link")
    return lines, remarks


def _rank(evidence: Evidence, rank: int) -> str:
    return f"rank {rank} (host {evidence.hosts[rank]})"


def _late(evidence: Evidence) -> Iterator[tuple[int, str]]:
    for rank in range(evidence.world_size):
        habits = {
            op: (each.late[rank], each.calls)
            for op, each in evidence.arrivals.items()
            if each.calls >= _ARRIVALS and rank in each.late and each.late[rank].count >= 0.8 * each.calls
        }
        if habits:
            late, calls = (
                sum(each.count for each, _ in habits.values()),
                sum(calls for _, calls in habits.values()),
            )
            delay = median(each.quantile(0.5) for each, _ in habits.values())
            text = f"enters {listing(list(habits), limit=6)} {delay * 1000:.3g} ms after the others"
            yield rank, f"{_rank(evidence, rank)}: {text} in {late / calls:.0%} of {calls:,} calls"


def _absent(evidence: Evidence) -> Iterator[str]:
    for (verdict, rank), count in sorted(evidence.missing.items()):
        if 2 * count > evidence.stops[verdict]:
            what = "died" if verdict == "crash" else "was the missing rank"
            kind = "crashes" if verdict == "crash" else "hangs"
            yield f"{_rank(evidence, rank)}: {what} in {count:,} of {evidence.stops[verdict]:,} {kind}"


def _corrupt(evidence: Evidence) -> Iterator[str]:
    certain = {cause: count for cause, count in evidence.causes.items() if cause.how and count >= _WRONG}
    named = {rank for cause in certain for rank in cause.ranks}
    # What most ranks do is the library's doing.
    if 2 * len(named) > evidence.world_size:
        return
    of_all = f"of {plural(evidence.wrong, 'wrong call')}"
    for cause, count in certain.items():
        what = "its own input was changed" if cause.how == "input" else "its result alone was wrong"
        yield f"{_rank(evidence, min(cause.ranks))}: {what} in {count:,} {of_all}"
    rest = {cause: count for cause, count in evidence.causes.items() if named.isdisjoint(cause.ranks)}
    votes: Counter[int] = Counter()
    for cause, count in rest.items():
        votes.update(dict.fromkeys(cause.ranks, count))
    # A call that points to nobody, as most do that are wrong on every rank, speaks for nobody either.
    total = sum(count for cause, count in rest.items() if cause.ranks)
    leaders = [rank for rank, count in votes.items() if count > 0.75 * total]
    if total <= _WRONG or not leaders or min(votes[rank] for rank in leaders) < 0.9 * total:
        return
    in_pairs = Counter[Pair]()
    for pairs in evidence.pairs.values():
        in_pairs.update({pair: timed.wrong for pair, timed in pairs.items() if timed.wrong})
    if len(leaders) == 1 and (len(in_pairs) > 1 or 2 * total >= sum(rest.values())):
        text = f"a corrupt contribution of its own explains {votes[leaders[0]]:,} {of_all}"
        yield f"{_rank(evidence, leaders[0])}: {text}" + (
            f", on {len(in_pairs)} of its pairs alone too" if in_pairs else ""
        )
    elif list(in_pairs) == [tuple(sorted(leaders))] and in_pairs.total() >= 3 * _WRONG:
        yield f"link {min(leaders)}-{max(leaders)}: the only pair with wrong results, in {in_pairs.total():,} calls"


def _how_much_slower(evidence: Evidence, pairs: dict[Pair, Timed], chosen: set[Pair]) -> float:
    """The least factor by which each chosen pair is slower than the median of the others; 0 unless all are slow.

    Pairs within a host are compared only with each other, since they are meant to be faster.
    """
    factors = []
    for pair in chosen:
        alike = [
            t.latencies
            for p, t in pairs.items()
            if p not in chosen and _crosses(evidence, p) == _crosses(evidence, pair)
        ]
        ours = pairs[pair].latencies
        if not alike:
            continue
        fast, usual = (median(each.quantile(share) for each in alike) for share in (0.1, 0.5))
        if ours.quantile(0.1) < max(SLOWER * fast, fast + usual, fast + LATE):
            return 0
        factors.append(ours.quantile(0.5) / usual)
    return min(factors, default=0) if len(factors) >= min(len(chosen), 2) else 0


def _crosses(evidence: Evidence, pair: Pair) -> bool:
    return evidence.hosts[pair[0]] != evidence.hosts[pair[1]]


def pairs_measured(evidence: Evidence) -> dict[Call, dict[Pair, Timed]]:
    """The calls that every pair has made often enough to be compared."""
    count = evidence.world_size * (evidence.world_size - 1) // 2
    return {
        call: pairs
        for call, pairs in evidence.pairs.items()
        if len(pairs) == count
        and all(timed.rounds >= ROUNDS and timed.latencies.count for timed in pairs.values())
    }


def _slow(evidence: Evidence, late: set[int]) -> Iterator[str]:
    """Hosts first, then ranks, then links. What one of them explains is not held against the next."""
    every = set(combinations(range(evidence.world_size), 2))
    if not (measured := pairs_measured(evidence)):
        return
    candidates = [
        (
            f"host {host}: its links to other hosts are",
            {p for p in every if _crosses(evidence, p) and host in map(evidence.hosts.__getitem__, p)},
        )
        for host in dict.fromkeys(evidence.hosts)
    ]
    candidates += [
        (f"{_rank(evidence, rank)}: all of its pairs are", {p for p in every if rank in p})
        for rank in range(evidence.world_size)
    ]
    candidates += [(f"link {pair[0]}-{pair[1]}:", {pair}) for pair in sorted(every)]
    explained = {pair for pair in every if not late.isdisjoint(pair)}
    for name, chosen in candidates:
        if not (chosen := chosen - explained) or (len(chosen) < 2 and not name.startswith("link")):
            continue
        factors = {
            call: factor
            for call, pairs in measured.items()
            if (
                factor := _how_much_slower(
                    evidence, {p: t for p, t in pairs.items() if p not in explained}, chosen
                )
            )
        }
        if factors:
            explained |= chosen
            worst = max(factors, key=factors.__getitem__)
            where = f"{worst.op} of {bytes_of(worst, 2):,} bytes; slow in {len(factors)} of {len(measured)} calls tried"
            yield f"{name} {factors[worst]:.0f} times slower than the median pair ({where})"
