"""Which round of a soak comes next."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import product

from conformance.generate.signatures import largest_buffer
from conformance.soak.suspects import ROUNDS
from conformance.spec.case import Case
from conformance.spec.sizes import size_of_bytes
from conformance.suite.soak import PAIRS, SOAK, pair_rounds

#: Sizes for the rounds that look for a culprit: one for latency, and one for bandwidth.
_SMALL, _LARGE = 2**14, 2**22
#: A round is left out of a pass if it has had more than this many seconds for each pass so far.
_SHARE_OF_A_PASS = 0.3


class Rotation:
    """Rounds in turn. Slow ones sit some passes out, so that the largest sizes do not take all of the time."""

    def __init__(self, cases: Iterable[Case] = ()) -> None:
        """The first pass has them as given, even if some are given twice."""
        cases = list(cases)
        self.cases = {case.id: case for case in cases}
        self.spent: dict[str, float] = defaultdict(float)
        self._queue: deque[str] = deque(case.id for case in cases)
        self._passes = 1

    def next(self) -> Case:
        while not self._queue or self._queue[0] not in self.cases:
            if self._queue:
                self._queue.popleft()
                continue
            self._passes += 1
            self._queue += (
                name for name in self.cases if self.spent[name] <= self._passes * _SHARE_OF_A_PASS
            )
        return self.cases[self._queue.popleft()]


def rounds_on_pairs(words: Sequence[str], device: str, world: int) -> list[Case]:
    found = (PAIRS.case([*words, str(number)], device, world) for number in range(pair_rounds(world)))
    return [case for case in found if case]


class Schedule:
    """The soak's own calls get half of the time, and the rounds that look for a culprit the rest."""

    def __init__(
        self,
        calls: Sequence[Sequence[str]],
        sizes: Sequence[int],
        device: str,
        world: int,
        asynchronous: bool,
    ) -> None:
        """`calls` have the words of a round up to its size."""
        self.device, self.world = device, world
        self._asynchronous = asynchronous
        by_bytes = {}
        for size, words in product(sizes, calls):
            if case := self._round(words, size):
                # Below one element for each rank, several sizes are the same call.
                by_bytes[(*words, largest_buffer(case))] = case
        self.main = Rotation(by_bytes.values())
        small, large = (min(max(size, sizes[0]), sizes[-1]) for size in (_SMALL, _LARGE))
        firsts = list({words[0]: words for words in reversed(calls)}.values())[::-1]
        arrivals = (self._round(words, small, "async") for words in firsts if asynchronous)
        self.arrivals = Rotation(case for case in arrivals if case)
        on_pairs = [*((words, small) for words in firsts), (firsts[0], large)]
        # Each call gets enough rounds to name a pair before the next begins, since a slow link leaves time for few.
        self.pairs = Rotation(
            case
            for words, size in on_pairs
            for case in rounds_on_pairs(self._words(words, size), device, world) * ROUNDS
        )
        #: The first call that went wrong, on every pair.
        self.follow_up = Rotation()
        self._spent = dict.fromkeys((self.main, self.arrivals, self.pairs, self.follow_up), 0.0)
        self._shares = dict(zip(self._spent, (5, 1, 4, 3), strict=True))
        self._current = self.main

    def _words(self, words: Sequence[str], size: int, mode: str = "") -> list[str]:
        # nccl-tests posts a ring's send and receive together.
        mode = mode or ("async" if words[0] == "sendrecv" and self._asynchronous else "blocking")
        return [*words, size_of_bytes(size), mode]

    def _round(self, words: Sequence[str], size: int, mode: str = "") -> Case | None:
        return SOAK.case(self._words(words, size, mode), self.device, self.world)

    def next(self) -> Case | None:
        if not self.main.cases:
            return None
        self._current = min(
            (each for each in self._spent if each.cases),
            key=lambda each: self._spent[each] / self._shares[each],
        )
        return self._current.next()

    def took(self, case: Case, seconds: float) -> None:
        self._current.spent[case.id] += seconds
        self._spent[self._current] += seconds

    def drop(self, case: Case) -> None:
        self._current.cases.pop(case.id, None)

    def follow(self, case: Case) -> None:
        """A round on the world has gone wrong."""
        if self.follow_up.cases or not self.pairs.cases:
            return
        words = case.id.split("/")[1].split("-")
        self.follow_up.cases = {each.id: each for each in rounds_on_pairs(words, self.device, self.world)}
        # It gets its share from now on, and nothing for the time before.
        self._spent[self.follow_up] = (
            self._spent[self.main] / self._shares[self.main] * self._shares[self.follow_up]
        )
