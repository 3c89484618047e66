"""The body of a script: the steps of a case, in order."""

import importlib
import inspect
import re
from itertools import takewhile

from conformance.errors import UsageError
from conformance.generate.buffers import bytes_needed
from conformance.generate.calls import form_of
from conformance.generate.keys import case_key
from conformance.replay.script.calls import CallWriter
from conformance.replay.script.writer import Writer
from conformance.spec.apis import APIS
from conformance.spec.axes import CALL_AXES, Call
from conformance.spec.case import (
    Allocate,
    Check,
    FormWorld,
    FreeGroup,
    MakeGroup,
    Pause,
    Query,
    Step,
    Stretch,
    Sync,
    Tolerate,
    Wait,
    Workload,
)
from conformance.spec.workloads import WORKLOADS

_OWN_IMPORT = re.compile(r"^from (conformance\S*) import .*\n", re.MULTILINE)


def workload_source(step: Workload) -> str:
    """The files that a workload is made of, as one text."""
    texts = {}

    def add(name: str) -> None:
        source = inspect.getsource(importlib.import_module(name))
        for needed in _OWN_IMPORT.findall(source):
            add(needed)
        texts[name] = _OWN_IMPORT.sub("", source)

    add(f"conformance.workloads.{WORKLOADS[step.kind].module}")
    return "\n\n".join(["from types import SimpleNamespace", *texts.values()])


def _can_write(call: Call) -> bool:
    plain = all(axis.scripted or getattr(call, axis.name) == axis.default for axis in CALL_AXES)
    return plain and not call.thread and APIS[call.api].has_tensors and call.context != "temporary"


class StepWriter:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.case = writer, writer.case
        self.everyone = tuple(range(self.case.world_size))
        self.in_flight: dict[int, CallWriter] = {}
        #: In a stretch, the checks that wait for its end.
        self.unchecked: list[CallWriter] | None = None

    def lines(self) -> list[str]:
        body = self.writer.text("connect").splitlines()
        if any(call.use != "waited" for call in self.case.calls):
            # The first functional call imports this, which takes longer than a rank is late by.
            body += ["__import__('torch._dynamo')", "meet.wait()"]
        return body + [line for index, step in enumerate(self.case.steps) for line in self._step(index, step)]

    def _prepare(self, index: int, call: Call) -> list[str]:
        if not _can_write(call):
            raise self._refusal(index)
        self.writer.calls[index] = CallWriter(self.writer, index, call)
        return self.writer.calls[index].data()

    def _refusal(self, index: int) -> UsageError:
        return UsageError(
            f"--script covers calls on tensors, handles and groups; step {index} of this case is none"
        )

    def _step(self, index: int, step: Step) -> list[str]:
        writer = self.writer
        match step:
            case Call():
                return self._call(index, step)
            case Wait():
                made = self.in_flight.pop(step.handle, None)
                return writer.only(made.members, [*made.wait(step.how), *self._over(made)]) if made else []
            case Stretch():
                self.unchecked = []
                inside = takewhile(
                    lambda each: not isinstance(each[1], Check), enumerate(self.case.steps[index:], index)
                )
                return [
                    line for at, each in inside if isinstance(each, Call) for line in self._prepare(at, each)
                ]
            case Check():
                over, self.unchecked = self.unchecked or [], None
                return [line for made in over for line in writer.only(made.members, list(made.checks()))]
            case Allocate():
                name = f"buffers[{step.buffer!r}]"
                new = (
                    f"{name}.detach()"
                    if step.same_address
                    else f"memory({bytes_needed(self.case)[step.buffer]})"
                )
                return writer.only(step.ranks or self.everyone, [f"{name} = {new}"])
            case Pause():
                # Longer than in the case, since a script's ranks are cold.
                return (
                    writer.only(
                        (step.rank,), [f"time.sleep({max(step.seconds, min(10 * step.seconds, 1)):g})"]
                    )
                    if step.seconds
                    else []
                )
            case MakeGroup():
                text = writer.text(step.method, ranks=list(step.ranks), members_only=step.members_only)
                asked = step.ranks if step.members_only or step.how == "shrunk" else self.everyone
                return writer.only(asked, [f"group{step.group} = {text}"])
            case FreeGroup():
                return [writer.text("free_group", group=f"group{step.group}")]
            case Query():
                told, members = writer.text("rank", group=f"group{step.group}"), writer.members(step.group)
                line = f'check("rank", torch.tensor({told}), torch.tensor({members}.index(rank)))'
                return writer.only(members, [line])
            case Workload() if step.kind != "healing":
                writer.definitions = workload_source(step)
                fields = {name: getattr(step, name) for name in ("variant", "mesh", "shape", "placements")}
                return [
                    *writer.text("torch_group").splitlines(),
                    f"place = Place(rank, WORLD_SIZE, device, {sum(case_key(writer.seed, self.case.id))})",
                    f"{step.kind}(place, SimpleNamespace(**{fields}))",
                    'wrong.extend(text.replace(" is ", ":\\n  actual   ", 1) for text, _ in place.wrong)',
                ]
            case Sync():
                return ["meet.wait()"]
            case FormWorld(self.everyone, "recreate") if index > 0:
                again = ['directory += "/next"', "os.makedirs(directory, exist_ok=True)"]
                return [
                    "meet.wait()",
                    writer.text("disconnect"),
                    *again,
                    *writer.text("connect").splitlines(),
                ]
            case FormWorld(self.everyone, "recreate") | Tolerate():
                return []
        raise self._refusal(index)

    def _over(self, made: CallWriter) -> list[str]:
        if self.unchecked is None:
            return list(made.checks())
        self.unchecked.append(made)
        return []

    def _call(self, index: int, call: Call) -> list[str]:
        data = self._prepare(index, call) if self.unchecked is None else []
        made = self.writer.calls[index]
        if call.joined != "alone":
            return (
                [] if made in (self.unchecked or ()) else self.writer.only(made.members, self._joined(made))
            )
        lines = made.start()
        if made.has_works and call.handle:
            self.in_flight[call.handle] = made
        else:
            lines += [*made.wait(), *self._over(made)]
        return data + self.writer.only(made.members, lines)

    def _joined(self, first: CallWriter) -> list[str]:
        """A call and its joined neighbours. A block is written as a blocking one."""
        how, writer = first.call.joined, self.writer
        later = (made for index, made in writer.calls.items() if index >= first.index)
        joined = list(takewhile(lambda made: made.call.joined == how, later))
        if how != "abandoned":
            self.unchecked = [*(self.unchecked or ()), *joined]
        if how == "fused":
            sides = {
                side: f"({' + '.join(side + made.n for made in joined)})" for side in ("inputs", "outputs")
            }
            if form_of(first.call).method == "allgather_coalesced":
                lists = ", ".join(f"outputs{made.n}" for made in joined)
                sides["outputs"] = (
                    f"[t for r in range({first.size}) for o in [{lists}] for t in o[3 * r :][:3]]"
                )
            text = first.source(**sides, count=f"len({sides['inputs']})", asynchronous=False)
            shares = (f"results{made.n} = [next(results) for _ in outputs{made.n}]" for made in joined)
            return [f"results = iter({text})", *shares] if first.returns else [text]
        block = writer.text("block", group=f"group{first.call.group}")
        body = [f"    {made.source(asynchronous=False)}" for made in joined]
        if how == "abandoned":
            return [f"with contextlib.suppress(KeyError), {block}:", *body, "    raise KeyError"]
        return [f"with {block}:", *body]
