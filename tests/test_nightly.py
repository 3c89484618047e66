"""The scheduled job's sequence, on the CPU."""

import gzip
from itertools import count

import msgspec
import pytest

from conformance.cli.nightly import NIGHTS, night
from reports.records import Backend, CaseRecord, EndRecord, RunRecord

CASE = "allreduce/sum-float32-s2x3/cpu/w2"
SHIFTING = """\
import os
from quirks import Cornered, Weary


class Shifting(Cornered if os.environ["BROKEN"] else Weary):
    pass
"""


def test_a_first_night_a_regression_and_a_lost_device(collconf, quirk):
    (collconf.directory / "shifting.py").write_text(SHIFTING)
    (collconf.directory / "quirks.py").symlink_to(quirk("").rstrip(":"))

    def night(*arguments, broken=""):
        run = collconf(
            "nightly", "--nights=nights", "--backend=shifting:Shifting", *arguments, env={"BROKEN": broken}
        )
        kept = len(list((collconf.directory / "nights").glob("night-*")))
        return run.code, kept, (run.directory / "job-summary.md").read_text()

    code, kept, summary = night("--case", CASE)
    assert (code, kept) == (0, 1) and "no earlier results" in summary
    code, kept, summary = night("--case", CASE, broken="yes")
    assert (code, kept) == (1, 2) and "Regressions" in summary and CASE in summary
    assert all(
        (collconf.directory / "conformance-report" / name).exists() for name in ("index.html", "diff.html")
    )
    code, kept, summary = night("--case", CASE, "--accept", broken="yes")
    assert (code, kept) == (1, 3) and "1 case regressed, which was accepted" in summary
    code, kept, summary = night("--devices=nosuchdevice")
    assert (code, kept) == (4, 3) and "did not start" in summary


class Job:
    """Nights whose runs are made up. Each keyword is a case and its verdict."""

    def __init__(self, directory):
        self.report, self.nights = directory / "report", directory / "nights"
        self.report.mkdir()
        self.nights.mkdir()
        self.days = count(1)

    def results(self, backend="gloo", filters=(), end="finished", **verdicts):
        started = f"2026-03-{next(self.days):02}T02:00:00Z"
        header = RunRecord(1, started=started, filters=list(filters), backends=[Backend(backend)])
        cases = [
            CaseRecord(
                backend, f"allreduce/{name}/cpu/w2", "allreduce", "cpu", 2, verdict, False, None, [], "", 0
            )
            for name, verdict in verdicts.items()
        ]
        return msgspec.json.Encoder().encode_lines([header, *cases, EndRecord(end)])

    def __call__(self, accept=False, code=0, **fields):
        def run():
            (self.report / "results.jsonl").write_bytes(self.results(**fields))
            return code

        (self.report / "results.jsonl").unlink(missing_ok=True)
        return night(run, self.report, self.nights, accept)

    @property
    def summary(self):
        return (self.report / "job-summary.md").read_text()

    @property
    def kept(self):
        return sorted(self.nights.glob("night-*"))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("regression", ["unsupported", "crash"])
def test_a_regression_stays_red_until_it_is_fixed(job, regression):
    assert [job(a=verdict) for verdict in ("pass", regression, regression, "pass")] == [0, 1, 1, 0]


def test_a_regression_stays_red_until_it_is_accepted(job):
    lost = {"a": "unsupported", "b": "unsupported"}
    assert [job(a="pass", b="pass"), job(**lost)] == [0, 1]
    assert "--accept" in job.summary
    assert job(accept=True, filters=["--case a"], a="unsupported") == 0
    assert job(**lost) == 1
    assert "allreduce/b/" in job.summary and "allreduce/a/" not in job.summary
    assert [job(accept=True, **lost), job(**lost)] == [0, 0]


def test_a_night_that_was_cut_short_accepts_nothing(job):
    job(a="pass")
    assert job(accept=True, code=1, end="stopped", a="unsupported") == 1
    assert job(a="unsupported") == 1


@pytest.mark.parametrize(
    "between",
    [
        {"filters": ["--case b"], "b": "pass"},
        {"a": "skipped", "b": "pass"},
        {"backend": "other", "a": "unsupported"},
    ],
)
def test_a_night_is_no_baseline_for_what_it_did_not_run(job, between):
    assert [job(a="pass", b="pass"), job(**between), job(a="unsupported", b="pass")] == [0, 0, 1]
    assert "Lost support (1)" in job.summary


@pytest.mark.parametrize("damage", [lambda data: b"rubbish", lambda data: data[:-30], lambda data: b""])
@pytest.mark.parametrize("name", ["night-*", "baseline*"])
def test_a_damaged_file_is_a_warning(job, name, damage):
    job(a="pass")
    job(a="pass")
    damaged = max(job.nights.glob(name))
    damaged.write_bytes(damage(damaged.read_bytes()))
    assert job(a="unsupported") == 1
    assert "A damaged file is left out" in job.summary and damaged.name in job.summary
    assert job(a="pass") == 0


def test_old_nights_are_pruned_and_their_regressions_are_not_forgotten(job):
    (job.nights / "notes.txt").touch()
    job(a="pass")
    (first,) = job.kept
    assert {job(a="unsupported") for _ in range(NIGHTS + 1)} == {1}
    assert len(job.kept) == NIGHTS and first not in job.kept
    assert (job.nights / "notes.txt").exists()


def test_nights_that_were_kept_without_a_baseline_add_up_to_one(job):
    kept = [job.results(a="pass", b="pass"), job.results(filters=["--case b"], b="unsupported")]
    for day, content in enumerate(kept, 1):
        (job.nights / f"night-2026030{day}T020000.jsonl.gz").write_bytes(gzip.compress(content))
    assert job(a="unsupported", b="unsupported") == 1
    assert "Lost support (2)" in job.summary
    assert job(a="pass", b="pass") == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_a_night_that_is_out_of_time_ends_in_order_and_the_next_goes_on(collconf, workers):
    cases = [f"allreduce/sum-float32-n{size}/cpu/w2" for size in range(1, 9)]
    arguments = "nightly", "--nights=nights", f"-n{workers}", "--time-budget=1ms", f"--case={','.join(cases)}"
    first = collconf(*arguments)
    done, end = list(first.cases), first.lines[-1]
    left = [case for case in cases if case not in done]
    assert (first.code, end["status"], len(done)) == (0, "out of time", max(workers, 1))
    assert f"{len(left)} cases left" in first.output and end["start_at"] == f"{left[0]}@gloo"
    second = collconf(*arguments)
    assert second.code == 0 and left[0] in second.cases and cases[0] not in second.cases
