"""The options that pytest, `collconf run` and `collconf replay` share, and how their text is read."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from conformance.errors import UsageError
from conformance.options import PROFILES, Options, byte_count, device_type, duration, listed, whole_number
from conformance.spec.clauses import CLAUSES

T = TypeVar("T")


class Flag(NamedTuple):
    #: Empty for one that takes no value.
    metavar: str
    help: str
    repeatable: bool = False
    #: `collconf replay` has it too.
    replay: bool = False


#: By the heading that `--help` lists them under.
FLAG_GROUPS = {
    "What to test": {
        "--backend": Flag(
            "SPEC", "NAME, c10d:NAME, module:Class, path.py:Class or all; gloo by default", True, True
        ),
        "--preload": Flag("MODULE", "import this in every rank before the backend starts", True, True),
        "--sweep": Flag(
            "NAME=a,b,c",
            "run once for each value of this variable, or give the name of an adapter's sweep",
            True,
        ),
        "--capabilities": Flag(
            "FILE", "what the backend offers, instead of what its adapter declares", replay=True
        ),
    },
    "Which cases": {
        "--profile": Flag("NAME", "smoke, default or nightly; each contains the one before"),
        "--case": Flag("GLOB", "only the cases whose id matches; * also matches /", True),
        "--exclude": Flag("GLOB", "leave out the cases whose id matches", True),
        "--no-faults": Flag("", "leave out the cases that inject faults"),
        "--sizes": Flag("1KiB,4GiB", "run each collective at these sizes, instead of a profile", True),
        "--scenarios": Flag("FILE", "add your own programs, from this Python file", True, True),
        "--shard": Flag("I/N", "only the I-th of N parts of the cases"),
        "--repeat": Flag("N", "run each case N times, with a new seed each time"),
        "--seed": Flag("N", "seeds the inputs and the searches; 0 by default", replay=True),
        "--time-budget": Flag("8h", "start no more cases after this long, and say what is left"),
        "--start-at": Flag("CASE", "begin with this case, where an earlier run was out of time"),
    },
    "Where the ranks run": {
        "--world-sizes": Flag("2,3,4", "numbers of ranks; `all` is one for each core or accelerator", True),
        "--devices": Flag("cpu,cuda", "the device types to run on", True),
        "--device-ids": Flag("0,1", "the accelerators that may be used", True, True),
        "--share-devices": Flag("", "put several ranks on one accelerator", replay=True),
        "--local": Flag("", "run on this machine alone, even if a launcher's variables are set"),
        "--timeout-scale": Flag("X", "multiply every deadline, for slow machines", replay=True),
        "--rank-wrapper": Flag("CMD", "start each rank under this command, such as valgrind", replay=True),
        "--rank-memory": Flag("SIZE", "end a rank that holds more memory than this", replay=True),
    },
    "What fails the run": {
        "--require": Flag("CLAUSE", "make this advisory clause fail the run", True, True),
        "--expect": Flag("FILE", "known failures to use instead of the shipped ones", True, True),
    },
    "What to write": {
        "--report-dir": Flag("DIR", "for results.jsonl and index.html; conformance-report by default"),
        "--label": Flag("TEXT", "name this run in reports and diffs"),
        "--write-expect": Flag("FILE", "write this run's failures as known failures"),
        "--write-capabilities": Flag("FILE", "write what this run found the backend to offer"),
    },
}
FLAGS = {name: flag for group in FLAG_GROUPS.values() for name, flag in group.items()}


#: Those that `collconf soak` has too.
SOAK_FLAGS = (
    *(
        "--backend",
        "--preload",
        "--world-sizes",
        "--devices",
        "--device-ids",
        "--share-devices",
        "--local",
        "--sweep",
    ),
    *(
        "--seed",
        "--timeout-scale",
        "--expect",
        "--capabilities",
        "--rank-wrapper",
        "--rank-memory",
        "--label",
        "--report-dir",
    ),
)


def destination(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def backend_specs(given: Mapping[str, Any]) -> tuple[str, ...]:
    return listed(given.get("backend") or ["gloo"], "--backend", str)


def read_options(given: Mapping[str, Any], slots: int = 0) -> Options:
    """`given` has each flag's text, by its destination. `slots` is what `--world-sizes all` stands for."""

    def one(flag: str, read: Callable[[str], T], default: T) -> T:
        text = given.get(destination(flag))
        try:
            return default if text is None else read(text)
        except ValueError as error:
            raise UsageError(f"{flag}: {error}") from None

    def many(flag: str, read: Callable[[str], T]) -> tuple[T, ...]:
        return listed(given.get(destination(flag)) or (), flag, read)

    return Options(
        profile=one("--profile", _profile, "default"),
        seed=one("--seed", lambda text: whole_number(text, 0), 0),
        world_sizes=tuple(
            sorted(many("--world-sizes", lambda t: slots if t.lower() == "all" else whole_number(t)))
        ),
        devices=many("--devices", device_type),
        device_ids=many("--device-ids", lambda text: whole_number(text, 0)),
        sizes=many("--sizes", byte_count),
        cases=many("--case", str.lower),
        exclude=many("--exclude", str.lower),
        no_faults=bool(given.get("no_faults")),
        shard=one("--shard", _shard, ()),
        repeat=one("--repeat", _repeat, 1),
        require=many("--require", _advisory),
        timeout_scale=one("--timeout-scale", _scale, 1.0),
        preload=many("--preload", str),
        expect=tuple(given.get("expect") or ()),
        capabilities=given.get("capabilities") or "",
        rank_wrapper=one("--rank-wrapper", lambda text: shlex.join(shlex.split(text)), ""),
        rank_memory=one("--rank-memory", byte_count, 0),
        sweep=tuple(map(_sweep, given.get("sweep") or ())),
        scenarios=tuple(str(Path(name).expanduser().resolve()) for name in given.get("scenarios") or ()),
        start_at=(given.get("start_at") or "").strip(),
        share_devices=bool(given.get("share_devices")),
        time_budget=one("--time-budget", duration, 0.0),
        label=one("--label", lambda text: text.encode(errors="backslashreplace").decode().strip(), ""),
    )


def report_directory(given: Mapping[str, Any]) -> Path:
    return Path(given.get("report_dir") or "conformance-report").expanduser().resolve()


def _sweep(text: str) -> str:
    name, equals, values = (part.strip() for part in text.partition("="))
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
        raise UsageError(f"--sweep: {text!r} is neither VARIABLE=a,b,c nor the name of a sweep")
    return f"{name}={','.join(listed([values], f'--sweep {name}', str))}" if equals else name


def _profile(text: str) -> str:
    if text.strip().lower() not in PROFILES:
        raise ValueError(f"{text!r} is none of {', '.join(PROFILES)}")
    return text.strip().lower()


def _repeat(text: str) -> int:
    if whole_number(text) > 10**6:
        raise ValueError(f"{text!r} is more than 1000000")
    return int(text)


def _scale(text: str) -> float:
    try:
        scale = float(text)
    except ValueError:
        scale = math.nan
    if not 0 < scale <= 1000:
        raise ValueError(f"{text!r} is not a number above 0 and up to 1000")
    return scale


def _shard(text: str) -> tuple[int, ...]:
    parts = tuple(whole_number(part) for part in text.split("/"))
    if len(parts) != 2 or parts[0] > parts[1]:
        raise ValueError(f"{text!r} is not I/N, with I from 1 to N")
    return parts


def _advisory(text: str) -> str:
    if text.lower() not in CLAUSES:
        advisory = ", ".join(clause.id for clause in CLAUSES.values() if not clause.required)
        raise ValueError(f"{text!r} is no clause; the advisory ones are {advisory}")
    return text.lower()
