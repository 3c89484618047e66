"""Score the suite: run each mutant until the first case that catches it, and record that in kills.json."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatchcase

import click
from kills import Kill, read_kills, write_kills
from mutants import MUTANTS
from reference import Reference
from sim import Sim
from trials import HASTE, HERE, LIBRARY_CLAUSES, Trials, catching_clause, device_of

from conformance.generate.ids import Globs
from conformance.options import Options
from conformance.suite import catalog

SMOKE_TARGET = 0.8


def tiers(device="cpu"):
    """The cases that each profile adds to the one before. Those that can share ranks are together."""
    seen, added = set(), {}
    capabilities = (Reference if device == "cpu" else Sim).capabilities
    for profile in ("smoke", "default"):
        cases = catalog.select(Options(profile=profile), [device], capabilities)
        fresh = (case for case in cases if case.id not in seen)
        # Searches come last, because they go on to shrink what they find.
        added[profile] = sorted(fresh, key=lambda case: (not case.steps, case.disruptive, case.world_size))
        seen.update(case.id for case in cases)
    return added


def read_likely():
    lines = (HERE / "likely.txt").read_text().splitlines()
    return {words[0]: words[1:] for words in map(str.split, lines) if words and words[0] != "#"}


def rounds(added, globs, likely_only):
    likely = Globs(globs)
    for wanted in (True,) if likely_only else (True, False):
        for profile, cases in added.items():
            yield profile, [case for case in cases if (case.id in likely) == wanted]


def first_kill(trials, name, attempts, scale):
    """A kill counts if it repeats alone, and the reference passes that case under the same deadlines."""
    correct = None if device_of(name) == "cpu" else "Sim"
    for profile, cases in attempts:
        with contextlib.closing(trials.records(name, cases, scale)) as records:
            for case, record in zip(cases, records, strict=True):
                if not catching_clause(name, record):
                    if record.unexpected:
                        click.echo(f"  {name}: {case.id} breaks only {', '.join(record.broken)}")
                    continue
                again = trials.record(name, case, scale)
                clause = catching_clause(name, again)
                if clause and trials.record(correct, case, scale).verdict in ("pass", "unsupported"):
                    hung = any(rank.outcome == "hung" for rank in again.ranks)
                    return Kill(profile, case.id, clause, hung)
                click.echo(f"  {name}: {case.id} was not confirmed: {record.message.splitlines()[0]}")
    return None


def score(names, kills, jobs, likely_only, scale):
    added, likely = {device: tiers(device) for device in set(map(device_of, names))}, read_likely()
    with contextlib.closing(Trials()) as trials:

        def hunt(name):
            start = time.monotonic()
            attempts = rounds(added[device_of(name)], likely.get(name, ()), likely_only)
            kill = first_kill(trials, name, attempts, scale)
            return name, kill, time.monotonic() - start

        executor = ThreadPoolExecutor(jobs)
        try:
            for finished in as_completed([executor.submit(hunt, name) for name in names]):
                name, kill, seconds = finished.result()
                click.echo(f"{name}: {' '.join(kill[:3]) if kill else 'SURVIVED'} ({seconds:.1f} s)")
                kills.pop(name, None)
                kills.update({name: kill} if kill else {})
                write_kills(kills)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def summarise(kills):
    """Print the score, and say whether it meets the targets."""
    smoke = sum(kill.profile == "smoke" for kill in kills.values())
    uncaught = sorted(MUTANTS.keys() - kills.keys())
    idle = sorted(LIBRARY_CLAUSES - {kill.clause for kill in kills.values()})
    click.echo(
        f"{len(MUTANTS)} mutants: default catches {len(kills)}, smoke {smoke} ({smoke / len(MUTANTS):.0%})"
    )
    for title, missing in (("not caught", uncaught), ("clauses that catch none", idle)):
        if missing:
            click.echo(f"{title}: {', '.join(missing)}")
    return not uncaught and not idle and smoke >= SMOKE_TARGET * len(MUTANTS)


@click.command(help=__doc__)
@click.argument("patterns", metavar="[MUTANT]...", nargs=-1)
@click.option("--again", is_flag=True, help="Also score the mutants that have a recorded kill.")
@click.option("--likely-only", is_flag=True, help="Do not go on from likely.txt to the whole profiles.")
@click.option("-j", "--jobs", default=2, type=click.IntRange(1), help="Mutants to run at a time.")
@click.option("--timeout-scale", "scale", default=HASTE, type=click.FloatRange(0, min_open=True))
def main(patterns, again, likely_only, jobs, scale):
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in MUTANTS):
            raise click.UsageError(f"no mutant matches {pattern}")
    kills = {name: kill for name, kill in read_kills().items() if name in MUTANTS}
    chosen = (name for name in MUTANTS if any(fnmatchcase(name, pattern) for pattern in patterns or ["*"]))
    if names := [name for name in chosen if again or name not in kills]:
        score(names, kills, jobs, likely_only, scale)
    raise SystemExit(not summarise(kills))


if __name__ == "__main__":
    main()
