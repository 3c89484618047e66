"""The suite passes a correct library, and catches each of its mutants."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from kills import read_kills
from mutants import BLIND, MUTANTS
from score import SMOKE_TARGET, tiers
from trials import HASTE, HERE, LIBRARY_CLAUSES, REFERENCE, Trials

from conformance.spec.clauses import CLAUSES
from conformance.suite import catalog

KILLS = read_kills()
BLIND_KILLS = {f"blind_{name}": kill for name, kill in read_kills(HERE / "blind" / "kills.json").items()}
#: A few mutants are races, which a case does not lose every time.
TRIES = 6


def collconf_run(directory, backend, *options):
    command = [sys.executable, "-m", "conformance", "run", "--backend", backend, "--report-dir", directory]
    finished = subprocess.run([*command, "-q", *options], capture_output=True, text=True)
    records = map(json.loads, (directory / "results.jsonl").read_text().splitlines())
    return finished, [record for record in records if record["type"] == "case"]


def test_the_default_profile_catches_every_mutant():
    assert KILLS.keys() == MUTANTS.keys()


def test_smoke_catches_most_mutants():
    assert sum(kill.profile == "smoke" for kill in KILLS.values()) >= SMOKE_TARGET * len(MUTANTS)


def test_every_clause_catches_a_mutant():
    assert {kill.clause for kill in KILLS.values()} == LIBRARY_CLAUSES


def test_killing_cases_are_still_in_their_profiles():
    on_each = zip(tiers("cpu").values(), tiers("sim").values(), strict=True)
    smoke, added = ({case.id for case in (*cpu, *simulated)} for cpu, simulated in on_each)
    held = {"smoke": smoke, "default": smoke | added}
    assert [name for name, kill in KILLS.items() if kill.case not in held[kill.profile]] == []


def test_the_default_profile_catches_the_blind_mutants():
    held = {case.id for cases in tiers().values() for case in cases}
    # That one takes 65,536 messages, which is beyond the default profile.
    assert BLIND.keys() - BLIND_KILLS.keys() == {"blind_SequenceWrapLosesMessage"}
    assert [kill.case for kill in BLIND_KILLS.values() if kill.case not in held] == []


@pytest.mark.parametrize("blind", [False, True])
def test_each_mutant_is_caught_by_its_recorded_case(blind):
    kills = BLIND_KILLS if blind else KILLS

    def replay(name):
        kill = kills[name]
        case, scale = catalog.build(kill.case), HASTE if kill.hangs else 1
        records = (trials.record(name, case, scale) for _ in range(TRIES))
        return any(kill.clause in record.broken + record.advisories for record in records)

    # Those that hang start first, and cost no CPU while they do.
    names = sorted(kills, key=lambda name: not kills[name].hangs)
    with contextlib.closing(Trials()) as trials, ThreadPoolExecutor(3) as executor:
        caught = list(executor.map(replay, names))
    assert [name for name, killed in zip(names, caught, strict=True) if not killed] == []


@pytest.mark.parametrize("name", ["InPlaceSumFromFourRanks", "MinMaxDropNan"])
def test_a_caught_mutant_fails_the_run(name, tmp_path):
    kill = KILLS[name]
    require = () if CLAUSES[kill.clause].required else ("--require", kill.clause)
    finished, (record,) = collconf_run(
        tmp_path, f"{HERE / 'mutants.py'}:{name}", "-n", "0", "--case", kill.case, *require
    )
    assert finished.returncode == 1, finished.stdout + finished.stderr
    assert kill.clause in (record["clause"], *record["advisories"])


def test_the_reference_passes_smoke_without_advisories(tmp_path):
    finished, records = collconf_run(tmp_path, REFERENCE, "--profile", "smoke")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert [record["case"] for record in records if record["advisories"]] == []
    unsupported = [record["message"] for record in records if record["verdict"] == "unsupported"]
    assert all("complex numbers have no order" in message for message in unsupported)
