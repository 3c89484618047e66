"""The lines of a script for one call: its data, the call itself, and its checks."""

from collections.abc import Iterator
from itertools import accumulate
from math import prod

import numpy as np

from conformance.data.elements import Array, decode
from conformance.data.reference import Reference, adjoint
from conformance.data.streams import cycle, input_streams, upstream_streams
from conformance.data.tolerance import gradient_bound, reduction_bound
from conformance.errors import UsageError
from conformance.generate.calls import form_of, has_gradient, layout_of, method_of, operator_of, plan_of
from conformance.generate.keys import case_key
from conformance.replay.script.writer import Writer
from conformance.spec.apis import APIS, RETURNING_APIS
from conformance.spec.axes import WORLD, Call
from conformance.spec.collectives.plan import Buffer, Plan
from conformance.spec.dtypes import BITWISE, PREMUL_FACTOR, DType
from conformance.spec.layouts import CONJUGATE, place


def _literal(numbers: Array, dtype: DType, period: int = 0) -> str:
    """What repeats is written once."""
    values = numbers.reshape(-1, dtype.parts)
    if 0 < period < len(values) and values[period:].tobytes() == values[:-period].tobytes():
        values = values[:period]
    if dtype.part:
        return "[" + ", ".join(f"complex({float(a)!r}, {float(b)!r})" for a, b in values) + "]"
    return repr((values.astype(np.float64) if dtype.kind == "float" else values).reshape(-1).tolist())


class CallWriter:
    def __init__(self, writer: Writer, index: int, call: Call) -> None:
        self.writer, self.index, self.call = writer, index, call
        self.members = writer.members(call.group)
        self.size = len(self.members)
        self.key = (*case_key(writer.seed, writer.case.id), index)
        self.streams = input_streams(call, self.size, self.key)
        self.reference, self.dtype = Reference(self.streams), self.streams.dtype
        self.plans = [plan_of(call, rank, self.size) for rank in range(self.size)]
        self.returns = call.api in RETURNING_APIS
        #: Variables carry the step's number only where there are several calls.
        self.n = str(index) if len(writer.case.calls) > 1 else ""

    def _tensor(
        self, values: str, shape: tuple[int, ...], layout: str = "contiguous", dtype: str = ""
    ) -> str:
        strides, offset = place(layout, shape)
        where = (
            ""
            if layout == "contiguous"
            else f", strides={strides}" + (f", offset={offset}" if offset else "")
        )
        lazily = ".conj_physical_().conj()" if layout == CONJUGATE else ""
        return f"tensor({values}, torch.{dtype or self.dtype.name}, {shape}{where}){lazily}"

    def _content(self, buffer: Buffer, layout: str = "contiguous") -> str:
        values = _literal(decode(self.reference.content(buffer), self.dtype), self.dtype, self.streams.period)
        return self._tensor(values, buffer.shape, layout)

    def _tolerance(self, bound: Array, shape: tuple[int, ...]) -> str:
        if not bound.any():
            return "0"
        largest = bound.reshape(-1, self.dtype.parts).sum(axis=1)
        texts = [f"{each * 1.01:.3g}" for each in largest.astype(np.float64).tolist()]
        period = self.streams.period
        texts = texts[:period] if texts[period:] == texts[:-period] else texts
        return self._tensor(f"[{', '.join(texts)}]", shape, dtype="float64") + ".cpu()"

    def _result_tolerance(self, buffer: Buffer) -> str:
        if self.dtype.kind != "float" or self.streams.operator in ("", *BITWISE):
            return "0"
        parts, bound = self.dtype.parts, reduction_bound(self.reference.terms)
        pieces = [cycle(bound, start * parts, length * parts) for _, start, length in buffer.pieces]
        return self._tolerance(np.concatenate(pieces), buffer.shape)

    def _data(self, rank: int) -> Iterator[str]:
        plan, n = self.plans[rank], self.n
        self.reference = Reference(self.streams, plan.contributors)
        layouts = {side: layout_of(self.call, side, rank, self.size) for side in ("inputs", "outputs")}
        yield f"inputs{n} = [{', '.join(self._content(each, layouts['inputs']) for each in plan.inputs)}]"
        outputs = ", ".join(self._tensor("[0]", each.shape, layouts["outputs"]) for each in plan.outputs)
        yield f"outputs{n} = " + (f"inputs{n}" if plan.aliasing == "same" else f"[{outputs}]")
        if plan.aliasing == "block":
            yield from self._nested(plan, rank)
        expected = (f"({self._content(each)}, {self._result_tolerance(each)})" for each in plan.outputs)
        yield f"expected{n} = [{', '.join(expected)}]"
        if plan.input_splits:
            yield f"input_splits, output_splits = {plan.input_splits}, {plan.output_splits}"
        if has_gradient(self.call):
            yield from self._gradient_data(rank)

    def _nested(self, plan: Plan, rank: int) -> Iterator[str]:
        gathers = not self.call.collective.reduces
        part, whole = ("inputs", "outputs") if gathers else ("outputs", "inputs")
        part, whole = f"{part}{self.n}[0]", f"{whole}{self.n}[0]"
        block = f"{whole}.chunk({self.size})[{rank}].view({part}.shape)"
        yield f"{part} = {block}" + (f".copy_({part})" if gathers else "")

    def _gradient_data(self, rank: int) -> Iterator[str]:
        upstream, outputs = upstream_streams(self.call, self.size, self.key), self.plans[rank].outputs
        starts = accumulate((prod(each.shape) for each in outputs), initial=0)
        contents = (
            cycle(upstream.bits[rank], at, prod(each.shape))
            for at, each in zip(starts, outputs, strict=False)
        )
        tensors = (
            self._tensor(_literal(decode(content, self.dtype), self.dtype), each.shape, self.call.upstream)
            for content, each in zip(contents, outputs, strict=True)
        )
        yield f"upstream = [{', '.join(tensors)}]"
        local = APIS[self.call.api].gradient == "local"
        scale = 1 if local else self.writer.target.capabilities.gradient_scale(self.call.op, self.size)
        wanted = adjoint(self.plans, rank, [rank] if local else range(self.size), self.streams, upstream)
        pairs = (
            f"({self._tensor(_literal(gradient * scale, self.dtype), each.shape)}, "
            f"{self._tolerance(gradient_bound(magnitude * scale, self.size, self.dtype), each.shape)})"
            for (gradient, magnitude), each in zip(wanted, self.plans[rank].inputs, strict=True)
        )
        yield f"gradients = [{', '.join(pairs)}]"

    def _fields(self) -> dict[str, object]:
        call, n, split = self.call, self.n, bool(self.plans[0].input_splits)
        operator = operator_of(call)
        return {
            "group": f"group{call.group}" if call.group != WORLD or call.addressing != "implicit" else "None",
            "inputs": f"inputs{n}",
            "outputs": f"outputs{n}",
            "operator": operator,
            "op": operator
            and self.writer.text(
                "premul" if operator == "premul" else "op", name=operator.upper(), factor=PREMUL_FACTOR
            ),
            "root": call.root,
            "global_root": self.members[call.root],
            "size": self.size,
            "input_splits": "input_splits" if split else None,
            "output_splits": "output_splits" if split else None,
            "asynchronous": call.mode == "async",
        }

    def _messages(self, rank: int) -> Iterator[str]:
        if form_of(self.call).batched or (form_of(self.call).alone and self.size > 2):
            raise UsageError(
                "--script covers neither batches of messages nor any-source receives from several ranks"
            )
        for send, buffer, peer, tag, posted in self.plans[rank].messages:
            tensor = f"{'inputs' if send else 'outputs'}{self.n}[{buffer}]"
            name = ("i" if posted or self.call.mode == "async" else "") + ("send" if send else "recv")
            text = self.writer.text(
                name,
                **self._fields(),
                tensor=tensor,
                global_peer=None if peer is None else self.members[peer],
                peer=peer,
                tag=tag,
            )
            yield f"works{self.index}.append({text})" if name.startswith("i") else text

    def lines(self) -> list[str]:
        writer, call, n = self.writer, self.call, self.n
        lines = [f"# {method_of(call)}" + (f" on ranks {list(self.members)}" if call.group else "")]
        for rank, member in enumerate(self.members):
            lines += writer.only((member,), list(self._data(rank)))
        action = [f"kept{n} = [t.clone() for t in inputs{n}]"] if self.plans[0].aliasing == "none" else []
        action += [f"inputs{n} = [t.requires_grad_() for t in inputs{n}]"] if has_gradient(call) else []
        waits = (call.mode == "async" and not self.returns) or call.collective.point_to_point
        if call.collective.point_to_point:
            action.append(f"works{self.index} = []")
            action += [
                line
                for rank, at in enumerate(self.members)
                for line in writer.only((at,), list(self._messages(rank)))
            ]
        else:
            made = writer.text(method_of(call), **self._fields())
            action.append(
                f"results{n} = {made}" if self.returns else f"works{self.index} = [{made}]" if waits else made
            )
        if waits and call.handle:
            writer.pending[call.handle] = (self.index, self.members, list(self._checks()))
        else:
            action += [*(writer.waiting(self.index) if waits else ()), *self._checks()]
        return lines + writer.only(self.members, action)

    def _checks(self) -> Iterator[str]:
        n = self.n
        if self.returns:
            yield f"results{n} = [results{n}] if torch.is_tensor(results{n}) else list(results{n})"
        yield f"for actual, wanted in zip({'results' if self.returns else 'outputs'}{n}, expected{n}):"
        yield "    check('output', actual, *wanted)"
        if self.plans[0].aliasing == "none":
            yield f"for actual, wanted in zip(inputs{n}, kept{n}):"
            yield "    check('input', actual, wanted)"
        if self.plans[0].aliasing != "block" and not self.returns:
            yield f"for view in outputs{n}:"
            yield "    check_outside('the output', view)"
        if has_gradient(self.call):
            yield "given = [t.clone() for t in upstream]"
            yield f"torch.autograd.backward(results{n}, upstream or [torch.zeros_like(t) for t in results{n}])"
            yield f"for leaf, wanted in zip(inputs{n}, gradients):"
            yield "    check('gradient', torch.zeros_like(leaf) if leaf.grad is None else leaf.grad + 0, *wanted)"
            yield "for actual, wanted in zip(upstream, given):"
            yield "    check('upstream gradient after backward', actual, wanted)"
