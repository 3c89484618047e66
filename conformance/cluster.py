import os


class Cluster:
    current = None

    @staticmethod
    def slots() -> int:
        return len(os.sched_getaffinity(0))


def launched_run(run):
    return run()
