"""What the steps of one script share: the adapter's source text, and which ranks run a line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from conformance.errors import UsageError
from conformance.pool.target import Target
from conformance.spec.case import Case

if TYPE_CHECKING:
    from conformance.replay.script.calls import CallWriter


class NoSourceText(UsageError):
    pass


class Writer:
    def __init__(self, case: Case, seed: int, target: Target, source: dict[str, str]) -> None:
        self.case, self.seed, self.target, self.source = case, seed, target, source
        #: Source text that the steps need beside the imports.
        self.definitions = ""
        #: The calls so far, by step.
        self.calls: dict[int, CallWriter] = {}

    def text(self, name: str, /, **fields: object) -> str:
        if name not in self.source:
            raise NoSourceText(f"--script: the adapter of {self.target.spec} has no source text for {name}")
        return self.source[name].format(**fields)

    def members(self, group: int) -> tuple[int, ...]:
        return self.case.members(group, self.target.capabilities.group_order)

    def only(self, ranks: tuple[int, ...], lines: list[str]) -> list[str]:
        if len(ranks) == self.case.world_size or not lines:
            return lines
        test = f"rank == {ranks[0]}" if len(ranks) == 1 else f"rank in {ranks}"
        return [f"if {test}:", *(f"    {line}" for line in lines)]

    def waiting(self, index: int) -> list[str]:
        return [
            f"for work in works{index}:",
            f"    {self.text('wait', work='work')}",
            f"    check('completion after wait', torch.tensor({self.text('done', work='work')}), torch.tensor(True))",
        ]
