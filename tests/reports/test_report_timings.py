import math

import pytest
from synthetic_results import case, failed, write

from reports.analysis.timings import detection, plot, recovery
from reports.reading.columns import merge
from reports.reading.files import read


def fault(name, **fields):
    return case(f"fault/{name}/cpu/w2", **{"axes": {"fault": "kill"}, "topic": "faults"} | fields)


@pytest.fixture
def row_of(tmp_path):
    def only_row(measure, *records):
        (row,) = plot(merge(read(write(tmp_path / "results.jsonl", records))), measure).rows
        return row, {why.words: count for why, count in row.untimed.items()}

    return only_row


def test_a_backend_that_hangs_is_the_slowest(row_of):
    quick = fault("a", detection_seconds=0.01, timeout_seconds=2.0)
    hung = [failed(fault(name, detection_seconds=0.01), "faults.timeout", "hang") for name in "bc"]
    row, untimed = row_of(detection, quick, *hung, fault("d"))
    assert (row.seconds, row.median, row.slowest, row.timeouts) == ([0.01], math.inf, math.inf, [2.0])
    assert untimed == {"hung": 2, "raised no error": 1}


def test_wrong_data_is_not_timed_as_noticing(row_of):
    row, untimed = row_of(detection, failed(fault("a", detection_seconds=0.01), "faults.no_wrong_data"))
    assert (row.slowest, untimed) == (math.inf, {"gave wrong data": 1})


def test_a_recovery_is_timed_only_if_it_worked_after_a_fault_that_was_noticed(row_of):
    row, untimed = row_of(
        recovery,
        fault("a", topic="recovery", detection_seconds=1.0, recovery_seconds=0.5),
        fault("b", topic="recovery", recovery_seconds=0.1),
        failed(fault("c", topic="recovery", detection_seconds=1.0), "faults.recovery", "error"),
        fault("d", detection_seconds=1.0),
    )
    assert (row.seconds, row.slowest) == ([0.5], math.inf)
    assert untimed == {"had noticed no fault": 1, "did not recover": 1}
