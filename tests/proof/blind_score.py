"""Score the suite on the mutants that were written blind, and record the kills in blind/kills.json.

A survivor would cost a whole default profile. So that profile runs once, on a library that has every mutant and
only notes where each would have gone wrong. Each mutant is then switched on for the cases that reached it.
"""

import contextlib
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from blind.loader import BATCHES, mutants
from score import first_kill
from trials import HASTE, HERE, Trials

from conformance.suite import catalog

KILLS = HERE / "blind" / "kills.json"
#: Of the cases that reach a mutant, at most so many are tried.
TRIED = 60


def reached(log):
    """For each mutant, the cases that reached it: the first of each scenario or collective, then the second..."""
    kinds = defaultdict(lambda: defaultdict(list))
    for name, case_id in sorted({tuple(line.split()) for line in log.read_text().splitlines()}):
        kinds[name][case_id.partition("/")[0]].append(case_id)
    spread = {}
    for name, by_kind in kinds.items():
        samples = [ids[:: len(ids) // TRIED + 1] for ids in by_kind.values()]
        turns = sorted((turn, case_id) for ids in samples for turn, case_id in enumerate(ids))
        spread[name] = [case_id for _, case_id in turns[:TRIED]]
    return spread


@click.command(help=__doc__)
@click.argument("batch", type=click.Choice(BATCHES))
@click.argument("log", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--timeout-scale", "scale", default=HASTE, type=click.FloatRange(0, min_open=True))
def main(batch, log, scale):
    kills, cases = json.loads(KILLS.read_text()) if KILLS.exists() else {}, reached(log)
    with contextlib.closing(Trials()) as trials, ThreadPoolExecutor(3) as executor:

        def hunt(name):
            tried = [catalog.build(case_id) for case_id in cases.get(name, ())]
            return name, first_kill(trials, f"blind_{name}", [("default", tried)], scale)

        for name, kill in executor.map(hunt, [name for name in mutants(batch) if name not in kills]):
            click.echo(
                f"{name}: {' '.join(kill[1:3]) if kill else f'SURVIVED {len(cases.get(name, ()))} cases'}"
            )
            kills.update({name: kill._asdict()} if kill else {})
            KILLS.write_text(json.dumps(kills, indent=1, sort_keys=True) + "\n")
    click.echo(f"{batch}: {len(kills.keys() & mutants(batch))} of {len(mutants(batch))} are caught")


if __name__ == "__main__":
    main()
