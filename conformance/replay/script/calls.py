"""The lines of a script for one call: its data, the call itself, and its checks."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from math import prod

import numpy as np

from conformance.data.elements import Array, decode
from conformance.data.programs import streams_of
from conformance.data.reference import Reference, adjoint
from conformance.data.streams import converted, cycle, upstream_streams
from conformance.data.tolerance import gradient_bound, reduction_bound
from conformance.errors import UsageError
from conformance.generate.buffers import slots_of_side, source_of
from conformance.generate.calls import (
    form_of,
    has_gradient,
    layout_of,
    method_of,
    operator_of,
    plan_of,
    works_in_place,
)
from conformance.generate.keys import case_key
from conformance.replay.script.writer import Writer
from conformance.spec.apis import APIS, RETURNING_APIS
from conformance.spec.axes import WORLD, Call
from conformance.spec.collectives.plan import Buffer, Plan
from conformance.spec.contexts import CONTEXTS
from conformance.spec.dtypes import BITWISE, DTYPES, PREMUL_FACTOR, DType
from conformance.spec.layouts import CONJUGATE, NEGATED, place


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
        self.streams = streams_of(writer.case.steps, index, self.size, self.key[:-1])
        self.reference, self.dtype = Reference(self.streams), self.streams.dtype
        self.plans = [plan_of(call, rank, self.size) for rank in range(self.size)]
        self.returns = call.api in RETURNING_APIS
        #: A later call works in place on its result.
        self.superseded = False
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
        lazily = {CONJUGATE: ".conj_physical_().conj()", NEGATED: ".neg_()._neg_view()"}.get(layout, "")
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
        for side in ("inputs",) if plan.aliasing == "same" else ("inputs", "outputs"):
            yield from self._placed(side, rank)
        if plan.aliasing in ("block", "entry"):
            yield from self._nested(plan, rank)
        yield f"expected{n} = [{', '.join(self._expected(plan))}]"
        if plan.input_splits:
            yield f"input_splits{n}, output_splits{n} = {plan.input_splits}, {plan.output_splits}"
        yield from self._context_data()
        if plan.aliasing == "none" and not self.call.chained and self.call.use != "spoiled":
            yield f"kept{n} = [t.clone() for t in inputs{n}]"
        elif plan.aliasing == "entry":
            yield f"kept{n} = []"
        if has_gradient(self.call):
            yield from self._gradient_data(rank)
            yield f"inputs{n} = [t.requires_grad_() for t in inputs{n}]"

    def _expected(self, plan: Plan) -> list[str]:
        """Each result with its tolerance, in the dtype that the adapter declares for it."""
        results = copy.copy(self)
        results.dtype = DTYPES[
            self.writer.target.capabilities.result_dtype(self.streams.operator, self.dtype.name)
        ]
        if results.dtype != self.dtype:
            results.reference = Reference(converted(self.streams, results.dtype), plan.contributors)
        return [f"({results._content(each)}, {results._result_tolerance(each)})" for each in plan.outputs]

    def _context_data(self) -> Iterator[str]:
        n, tensors = self.n, CONTEXTS[self.call.context].tensors
        if tensors == "inference":
            yield "with torch.inference_mode():"
            yield f"    inputs{n}[:], outputs{n}[:] = [t.clone() for t in inputs{n}], [t.clone() for t in outputs{n}]"
        elif tensors in ("leaf", "nonleaf"):
            yield f"inputs{n}[:] = [t.requires_grad_(){' + 0' * (tensors == 'nonleaf')} for t in inputs{n}]"
        elif tensors == "saved":
            yield f"versions{n} = [t._version for t in outputs{n}]"

    def _placed(self, side: str, rank: int) -> Iterator[str]:
        """Move a side's tensors into the buffer that they share."""
        call, live = self.call, getattr(self.call, side)
        cells = slots_of_side(call, side, rank, self.size)
        if cells and (live or call.views != "separate") and not (call.chained and side == "inputs"):
            size = max(each.start + each.length for each in cells) * self.dtype.itemsize
            starts = [each.start + each.lead for each in cells]
            memory = f"buffers[{live!r}]" if live else f"memory({size})"
            yield f"{side}{self.n}[:] = placed({memory}, {side}{self.n}, {starts})"

    def _nested(self, plan: Plan, rank: int) -> Iterator[str]:
        gathers = len(plan.inputs) <= len(plan.outputs) and not self.call.collective.reduces
        part, whole = ("inputs", "outputs") if gathers else ("outputs", "inputs")
        part, whole = f"{part}{self.n}[0]", f"{whole}{self.n}"
        block = (
            f"{whole}[{rank}]"
            if plan.aliasing == "entry"
            else f"{whole}[0].chunk({self.size})[{rank}].view({part}.shape)"
        )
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
            "factor": PREMUL_FACTOR if operator == "premul" else 1.0,
            "members": self.members,
            "root": call.root,
            "global_root": self.members[call.root],
            "size": self.size,
            "count": f"len(inputs{n})",
            "dim": form_of(call).dim,
            "input_splits": f"input_splits{n}" if split else None,
            "output_splits": f"output_splits{n}" if split else None,
            "asynchronous": call.mode == "async",
        }

    def _messages(self, rank: int, postponed: bool) -> Iterator[str]:
        if form_of(self.call).batched or (form_of(self.call).alone and self.size > 2):
            raise UsageError(
                "--script covers neither batches of messages nor any-source receives from several ranks"
            )
        for message in (each for each in self.plans[rank].messages if each.postponed == postponed):
            posted = not postponed and (message.posted or self.call.mode == "async")
            name = "send" if message.send else "recv"
            text = self.writer.text(
                f"{name}_{self.call.api}" if self.returns else "i" * posted + name,
                **self._fields(),
                tensor=f"{'inputs' if message.send else 'outputs'}{self.n}[{message.buffer}]",
                global_peer=None if message.peer is None else self.members[message.peer],
                peer=message.peer,
                tag=message.tag,
            )
            yield f"works{self.index}.append({text})" if posted and not self.returns else text

    def _by_rank(self, lines: Callable[[int], Iterable[str]]) -> list[str]:
        return [
            line
            for rank, at in enumerate(self.members)
            for line in self.writer.only((at,), list(lines(rank)))
        ]

    def data(self) -> list[str]:
        where = f" on ranks {list(self.members)}" if self.call.group else ""
        return [f"# {method_of(self.call)}{where}", *self._by_rank(self._data)]

    @property
    def has_works(self) -> bool:
        return (self.call.mode == "async" and not self.returns) or self.call.collective.point_to_point

    def source(self, **fields: object) -> str:
        return self.writer.text(method_of(self.call), **self._fields() | fields)

    def start(self) -> list[str]:
        call, n = self.call, self.n
        lines = []
        if call.chained:
            source = self.writer.calls[source_of(self.writer.case.steps, self.index) or 0]
            source.superseded = works_in_place(call)
            lines.append(f"inputs{n}[0] = {source.results}[0].view(inputs{n}[0].shape)")
        if call.collective.point_to_point:
            return [
                *lines,
                f"works{self.index} = []",
                *self._by_rank(partial(self._messages, postponed=False)),
            ]
        if self.returns:
            return [*lines, *self._in_mode("call", [f"results{n} = listed({self.source()})"]), *self._use()]
        made = f"works{self.index} = [{self.source()}]" if self.has_works else self.source()
        return lines + self._in_mode("call", [made])

    def _in_mode(self, around: str, lines: list[str]) -> list[str]:
        mode = getattr(CONTEXTS[self.call.context], around)
        return [f"with torch.{mode}():", *(f"    {line}" for line in lines)] if mode and lines else lines

    def _use(self) -> Iterator[str]:
        n, use = self.n, self.call.use
        if use == "spoiled":
            yield f"[t.zero_() for t in inputs{n}]"
        elif use != "waited":
            used = "pickle.loads(pickle.dumps(t))" if use == "pickled" else "t.view(t.shape)"
            yield f"results{n} = [{used} for t in results{n}]"
        if APIS[self.call.api].lazy and "resolve" in self.writer.source:
            yield from self._in_mode(
                "wait", [f"results{n} = [{self.writer.text('resolve', result='t')} for t in results{n}]"]
            )

    def wait(self, how: str = "wait") -> list[str]:
        lines = (
            self._by_rank(partial(self._messages, postponed=True))
            if self.call.collective.point_to_point
            else []
        )
        if how == "drop":
            return [*lines, f"works{self.index} = None", "time.sleep(1)"]
        return lines + self._in_mode("wait", self.writer.waiting(self.index) if self.has_works else [])

    @property
    def results(self) -> str:
        return (
            f"{'results' if self.returns and not self.call.collective.point_to_point else 'outputs'}{self.n}"
        )

    def checks(self) -> Iterator[str]:
        call, n, aliasing = self.call, self.n, self.plans[0].aliasing
        if not self.superseded:
            yield f"for actual, wanted in zip({self.results}, expected{n}):"
            yield "    check('output', actual, *wanted)"
        if aliasing == "none" and not call.chained and call.use != "spoiled":
            yield f"for actual, wanted in zip(inputs{n}, kept{n}):"
            yield "    check('input', actual, wanted)"
        shared = call.inputs or call.outputs or call.views != "separate" or call.context != "default"
        if aliasing != "block" and not self.returns and not shared:
            yield f"for view in outputs{n}:"
            yield "    check_outside('the output', view)"
        if call.context == "saved":
            yield f"for t, version in zip(outputs{n}, versions{n}):"
            yield "    check('autograd knows of the write', torch.tensor(t._version > version), torch.tensor(True))"
        if call.like is not None:
            now, then = f"{self.results}[0].flatten()", f"{self.writer.calls[call.like].results}[0].flatten()"
            yield f"check('output, against that of step {call.like}', {now}, {then}[: len({now})])"
        if has_gradient(call):
            yield "given = [t.clone() for t in upstream]"
            backward = (
                f"torch.autograd.backward(results{n}, upstream or [torch.zeros_like(t) for t in results{n}])"
            )
            yield backward if call.use == "waited" else f"if results{n}[0].requires_grad: {backward}"
            yield f"for leaf, wanted in zip(inputs{n}, gradients):"
            yield "    check('gradient', torch.zeros_like(leaf) if leaf.grad is None else leaf.grad + 0, *wanted)"
            yield "for actual, wanted in zip(upstream, given):"
            yield "    check('upstream gradient after backward', actual, wanted)"
