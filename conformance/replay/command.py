"""`collconf replay`."""

import contextlib
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from conformance.errors import UsageError
from conformance.execute.eligibility import process_count
from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.flags import backend_specs, read_options
from conformance.known.toml_files import check_writable
from conformance.record.case_record import headline
from conformance.record.case_runner import CaseRunner
from conformance.replay.saved import earlier_cases, read_counterexample
from conformance.replay.transcript import transcript
from conformance.spec.case import Case
from conformance.suite import catalog
from reports.records import FAILING
from reports.text import printable


def replay_case(
    what: str,
    given: dict[str, Any],
    script: Path | None,
    history: Path | None,
    debug_rank: int | None,
    live: bool,
) -> int:
    """The exit status."""
    catalog.load_scenarios(read_options(given).scenarios)
    if Path(what).is_file() or what.endswith(".json"):
        saved = read_counterexample(Path(what))
        case = saved.counterexample
        given = given | {
            "backend": given["backend"] or [saved.backend],
            "seed": given["seed"] or str(saved.seed),
        }
    else:
        case = catalog.build(what.strip().lower())
    specs = backend_specs(given)
    if len(specs) > 1 or specs == ("all",):
        raise UsageError("replay takes one backend")
    if debug_rank is not None and debug_rank >= case.world_size:
        raise UsageError(f"--debug-rank: this case has ranks 0 to {case.world_size - 1}")
    if script:
        check_writable(script, "--script")
    options = replace(
        read_options(given),
        devices=(case.device,),
        world_sizes=(case.world_size,),
        live=live,
        debug_rank=debug_rank,
    )
    earlier: list[tuple[Case, int]] = []
    if history:
        seed = None if given["seed"] is None else options.seed
        earlier, seed = earlier_cases(history, case.id, specs[0] if given["backend"] else None, seed)
        options = replace(options, seed=seed)
    with contextlib.closing(Backends(specs, options, widest=process_count(case))) as backends:
        target = backends.targets[0]
        # Someone who names a case wants it run.
        target.known = [entry for entry in target.known if entry.run]
        with contextlib.closing(Executor(target, options)) as executor:
            executor.ranks.import_for([case, *(each for each, _ in earlier)])
            runner = CaseRunner(executor)
            if history:
                click.echo(f"first the {len(earlier)} cases that the same ranks ran before it")
            queue = [*earlier, (case, options.seed)]
            finished = [
                runner.run(each, seed, following) for (each, seed), following in zip_longest(queue, queue[1:])
            ]
    *others, record = [record for each in finished for record in (*each.late, each.record)]
    others = [other for other in others if other.unexpected]
    for other in others:
        click.echo(headline(other))
    if record.counterexample:
        case = msgspec.convert(record.counterexample, Case)
    click.echo(transcript(case, record))
    if script:
        # It builds the inputs, which takes torch.
        from conformance.replay.script import write_script

        notice = write_script(script, case, record, target, options)
        click.echo(printable(f"script: {script}\n{notice}".strip()))
    return (
        1
        if others or record.verdict in FAILING or record.required
        else 5
        if record.verdict == "skipped"
        else 0
    )
