"""The scheduled job's sequence, on the CPU."""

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
        kept = len(list((collconf.directory / "nights").iterdir()))
        return run.code, kept, (run.directory / "job-summary.md").read_text()

    code, kept, summary = night("--case", CASE)
    assert (code, kept) == (0, 1) and "no earlier results" in summary
    code, kept, summary = night("--case", CASE, broken="yes")
    assert (code, kept) == (1, 2) and "Regressions" in summary and CASE in summary
    assert all(
        (collconf.directory / "conformance-report" / name).exists() for name in ("index.html", "diff.html")
    )
    code, kept, summary = night("--devices=nosuchdevice")
    assert (code, kept) == (4, 2) and "did not start" in summary
