"""What the steps of one script share: the adapter's source text, and which ranks run a line."""

from conformance.errors import UsageError
from conformance.pool.target import Target
from conformance.spec.case import Case


class Writer:
    def __init__(self, case: Case, seed: int, target: Target) -> None:
        self.case, self.seed, self.target = case, seed, target
        #: For each handle, the lines that come once it has been waited for.
        self.pending: dict[int, tuple[int, tuple[int, ...], list[str]]] = {}

    def text(self, name: str, /, **fields: object) -> str:
        if name not in self.target.description.script:
            raise UsageError(f"--script: the adapter of {self.target.spec} has no source text for {name}")
        return self.target.description.script[name].format(**fields)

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
