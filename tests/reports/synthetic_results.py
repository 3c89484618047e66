"""Made-up results with the shape of a real run, and faults whose causes are known."""

import itertools
import random

import msgspec
from msgspec.structs import replace

from reports.records import (
    Backend,
    CaseRecord,
    Clause,
    EndRecord,
    Event,
    Library,
    Mismatch,
    RankEvidence,
    RunRecord,
    SoakPair,
    SoakRecord,
    SoakSeries,
)

REDUCTIONS = ("allreduce", "reduce", "reduce_scatter")
MOVES = ("allgather", "alltoall", "broadcast", "gather", "scatter", "sendrecv")
DTYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool")
STRIDED = ("stepped", "column", "transposed", "channelslast")
SIZES = {"one": 4, "small": 68, "odd": 4100, "large": 8 << 20}
CLAUSES = [
    Clause("values.result", "The output equals the reference.", "arithmetic", True),
    Clause("values.nan", "MIN and MAX propagate NaN.", "IEEE 754", False),
    Clause("buffers.bounds", "Nothing is written outside the output.", "MPI 4.1", True),
    Clause("gradients.adjoint", "Backward is the adjoint of forward.", "arithmetic", True),
    Clause("faults.timeout", "A survivor gets an answer within the timeout.", "the library's docs", True),
]


def case(name="allreduce/sum-float32/cpu/w2", verdict="pass", **fields):
    defaults = {
        "backend": "gloo",
        "op": name.split("/")[0],
        "device": "cpu",
        "world_size": int(name.rpartition("/w")[2]) if name.rpartition("/w")[2].isdigit() else 2,
        "known": False,
        "clause": "values.result" if verdict == "fail" else None,
        "advisories": [],
        "message": "",
        "seconds": 0.004,
    }
    return CaseRecord(case=name, verdict=verdict, **defaults | fields)


def header(records, version="2.13.0", settings=None, library=None, **fields):
    library = library or Library("torch", version, f"/site-packages/torch-{version}", settings or {})
    defaults = {
        "started": "2026-03-01T02:00:00Z",
        "versions": {"collconf": "0.1.0", "python": "3.11.7", "torch": version},
        "machine": {"host": "node-a", "platform": "Linux-6.8-x86_64", "cpus": 2},
        "options": {"profile": "default", "seed": 0},
        "planned": len(records),
        "backends": [Backend(name, name, library) for name in dict.fromkeys(r.backend for r in records)],
        "clauses": CLAUSES,
        "scenarios": {"fault": "One rank fails while the others make a call."},
    }
    return RunRecord(schema=1, **defaults | fields)


def encode(records, end="finished", left_out=0, notes=(), **fields):
    lines = [
        header(records, **fields),
        *records,
        *([EndRecord(end, left_out=left_out, notes=list(notes))] if end else []),
    ]
    return msgspec.json.Encoder().encode_lines(lines)


def write(path, records, **fields):
    path.write_bytes(encode(records, **fields))
    return path


def passing_suite(backend="gloo", world_sizes=(2, 3)):
    """About 1,200 passing cases for each world size."""
    for size, op in itertools.product(world_sizes, REDUCTIONS + MOVES):
        operators = ("sum", "min", "max") if op in REDUCTIONS else ("",)
        shapes = [("small", layout) for layout in ("offset", *STRIDED)] + [(s, "contiguous") for s in SIZES]
        for operator, dtype, (count, layout) in itertools.product(operators, DTYPES, shapes):
            axes = {"api": "plain", "operator": operator, "dtype": dtype, "size": count, "layout": layout}
            yield _passing(backend, op, op, size, "values", ["values.result", "buffers.bounds"], axes)
        for operator, api, dtype in itertools.product(
            operators, ("autograd", "autograd_functional"), DTYPES[:4]
        ):
            axes = {"api": api, "operator": operator, "dtype": dtype, "size": "small", "layout": "contiguous"}
            yield _passing(backend, op, op, size, "gradients", ["gradients.adjoint"], axes)
        for fault, victim in itertools.product(("kill", "stop"), ("root", "leaf")):
            axes = {"form": op, "fault": fault, "moment": "between", "victim": victim}
            record = _passing(backend, "fault", op, size, "faults", ["faults.timeout"], axes)
            detection = (0.02 if fault == "kill" else 1.0) * random.Random(record.case).uniform(1, 1.5)
            timeline = [Event(0, 0.1, 0.1, fault, "fault")]
            timeline += [Event(rank, 0.1, 0.1 + detection, op, "raised") for rank in range(1, size)]
            yield replace(
                record,
                timeline=timeline,
                detection_seconds=detection,
                recovery_seconds=0.3,
                timeout_seconds=1.0,
            )


def _passing(backend, prefix, op, world_size, topic, checked, axes):
    axes = {name: value for name, value in axes.items() if value}
    spelled = "-".join(value for value in axes.values() if value not in ("plain", "small", "contiguous"))
    name, size = f"{prefix}/{spelled}/cpu/w{world_size}", SIZES[axes.get("size", "small")] * world_size
    return case(name, backend=backend, op=op, topic=topic, axes=axes, checked=checked, bytes=size)


def failed(record, clause="values.result", verdict="fail", **fields):
    rng = random.Random(record.case)
    expected, actual = str(rng.uniform(-9, 9)), str(rng.uniform(-9, 9))
    evidence = {
        "fail": RankEvidence(0, "wrong", "node-a", output="[W] a line of stderr\n"),
        "hang": RankEvidence(0, "hung", "node-a", stack='  File "c10d.py", line 7 in wait\n' * 12),
        "crash": RankEvidence(0, "died", "node-a", exit="SIGSEGV"),
        "error": RankEvidence(0, "raised", "node-a", detail="RuntimeError: invalid scalar type"),
    }[verdict]
    wrong = verdict == "fail"
    defaults = {
        "message": f"rank 0 output[1] is {actual}, expected {expected}"
        if wrong
        else f"rank 0 {evidence.outcome}",
        "broken": [clause] if clause else [],
        "replay": f"collconf replay {record.case} --backend {record.backend} --seed {record.seed}",
        "ranks": [evidence, *(RankEvidence(rank, "ok", "node-b") for rank in range(1, record.world_size))],
        "mismatches": [Mismatch(0, "output[1]", expected, actual)] if wrong else [],
    }
    return replace(record, verdict=verdict, clause=clause, **defaults | fields)


def with_faults(record, **fields):
    """`record` as a library with six faults, an advisory and one refusal would leave it."""
    op, axis = record.op, record.axes.get
    if axis("dtype") == "bool" and op in REDUCTIONS:
        return replace(
            record, verdict="unsupported", message="RuntimeError: bool is not supported", checked=[]
        )
    if axis("layout") in STRIDED and op in ("allreduce", "broadcast", "scatter"):
        return failed(
            record, "buffers.bounds" if axis("layout") in STRIDED[:2] else "values.result", **fields
        )
    if (axis("dtype"), axis("operator")) == ("uint8", "min"):
        return failed(record, **fields)
    if op == "allreduce" and axis("api") == "autograd" and axis("operator") == "max":
        return failed(record, "gradients.adjoint", **fields)
    if op == "broadcast" and axis("api") == "autograd_functional":
        return failed(record, "gradients.adjoint", **fields)
    if op == "alltoall" and axis("size") == "large":
        return failed(record, None, "crash", **fields)
    if op == "gather" and axis("fault") == "stop":
        return failed(record, "faults.timeout", "hang", **fields)
    if axis("operator") == "max" and axis("dtype") == "float16":
        return replace(record, advisories=["values.nan"], message="rank 0 output[1] is 1.0, expected nan")
    return record


def faulty_suite(backend="gloo", world_sizes=(2, 3), **fields):
    return [with_faults(record, **fields) for record in passing_suite(backend, world_sizes)]


HOSTILE = (
    "=1+1 <img src=x onerror=document.title=1></script><!--\"'&amp; [bold] \x1b[2J\u202e\0"
    "| ![a](b) *c* ~~d~~ {{ 7 * 7 }}\n```\n# heading\r<script>document.title=1</script>"
)


def hostile_results(directory):
    """Two nights in which every piece of text tries to be markup. The second has two failures."""
    text = HOSTILE
    named = {"backend": text, "op": text, "device": text, "axes": {text: text, "dtype": text, "fault": text}}
    before = [case(f"{text}/{number}", **named, checked=[text]) for number in range(2)]
    evidence = {
        **dict.fromkeys(("message", "reason", "note", "replay"), text),
        "advisories": [text],
        "ranks": [RankEvidence(0, *[text] * 6)],
        "mismatches": [Mismatch(0, text, text, text)],
        "timeline": [Event(0, 0, 1, text, text)],
        "counterexample": {text: text},
        "detection_seconds": 1.0,
    }
    after = [failed(record, text, known=bool(number), **evidence) for number, record in enumerate(before)]
    run = {
        **dict.fromkeys(("label", "version", "started", "end"), text),
        **{name: {text: text, "host": text} for name in ("settings", "machine", "options")},
        "filters": [text],
        "scenarios": {text.partition("/")[0]: text},
        "clauses": [Clause(text, text, text, True)],
    }
    return write(directory / "old.jsonl", before, **run), write(directory / "new.jsonl", after, **run)


def workload(name, verdict="pass", variant="plain", backend="gloo", **fields):
    axes = {"op": "workload", "scenario": "train", "workload": name, "variant": variant}
    record = case(f"train/{name}-{variant}/cpu/w2", backend=backend, topic="workloads", axes=axes)
    if verdict == "fail":
        return failed(record, fields.pop("clause", "workloads.values"), **fields)
    return replace(record, verdict=verdict, **fields)


def torchs_fault(variant="uneven", known=True, **fields):
    return workload("dtensor", "fail", variant, clause="torch.workloads", known=known, **fields)


def own_scenario(name, **fields):
    axes = {"op": "allreduce", "scenario": "user", "name": name}
    return case(f"user/{name}/cpu/w2", topic="user", axes=axes, **fields)


def series(op="allreduce", size=1024, median=1e-3, p99=None, calls=640, means=None, wrong=0):
    """`means` are the latencies over time; by default ten, all at the median."""
    name, p99 = f"soak/{op}-{size}b/cpu/w4", p99 or 1.5 * median
    points = [(number + 0.5, mean, 2 * mean) for number, mean in enumerate(means or [median] * 10)]
    figures = median, p99, 2 * p99, size / median, 1.5 * size / median
    return SoakSeries(name, op, "float32", "sum" * (op == "allreduce"), size, calls, wrong, *figures, points)


def write_soak(path, timed, failures=(), backend="gloo", end="finished", started="2026-03-01", **fields):
    """A soak on four ranks of two hosts, in which the pair of ranks 1 and 3 is slow."""
    pairs = [
        SoakPair(pair, "allreduce", 1024, 64, 0, 0.012 if pair == (1, 3) else 0.001)
        for pair in itertools.combinations(range(4), 2)
    ]
    defaults = {"hosts": list("aabb"), "calls": sum(each.calls for each in timed), "pairs": pairs}
    summary = SoakRecord(backend, "cpu", 4, 10.0, series=timed, **defaults | fields)
    rounds = {each.case: case(each.case, backend=backend, op=each.op, topic="soak") for each in timed}
    records = list((rounds | {record.case: record for record in failures}).values())
    run = header(records, planned=0, started=f"{started}T02:00:00Z")
    path.write_bytes(msgspec.json.Encoder().encode_lines([run, *records, summary, EndRecord(end)]))
    return path


def hostile_additions(directory):
    """Two soaks, and a sweep with a workload and a user's scenario, whose every text tries to be markup."""
    text = HOSTILE
    lines = {name: [text] for name in ("hosts", "suspects", "remarks", "too_slow")}
    lines["pairs"] = [SoakPair((0, 1), text, 8, 64, 0, 0.001)]
    quick, slow = (replace(series(text, median=median), dtype=text, operator=text) for median in (1e-3, 1))
    swept = [
        record
        for value, verdict in ((text, "unsupported"), ("b", "pass"))
        for record in (
            workload(text, verdict, backend=f"{text} (A={value})", message=text),
            own_scenario(text, backend=f"{text} (A={value})"),
        )
    ]
    return (
        write_soak(directory / "old-soak", [quick], backend=text, started="2026-02-28"),
        write_soak(directory / "new-soak", [slow], backend=text, **lines),
        write(directory / "sweep", swept, library=Library(text, text, text, {}, text, {text: text})),
    )
