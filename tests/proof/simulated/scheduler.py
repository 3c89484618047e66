"""When a card's queued work runs: as late as it may, and in the worst order that its dependencies allow.

Nothing runs until the host waits for something. Then, of all kernels that are ready, the newest runs first. So a
missing dependency between two streams shows every time, and not by luck.
"""

import heapq
import itertools
import threading
import time

import torch

#: Peers wait for a transfer even if its own host never does. So one starts unasked after this long without a launch.
IDLE_SECONDS = 0.05


class Kernel:
    def __init__(self, number, body, transfer):
        self.number, self.body, self.transfer = number, body, transfer
        self.done = False
        self.unmet = 0
        self.followers = []

    def __lt__(self, other):
        return self.number > other.number


class Scheduler:
    def __init__(self):
        self.changed = threading.Condition()
        self.numbers = itertools.count()
        self.ready = []
        self.unfinished = set()
        self.transfers = 0
        self.last_launch = 0.0
        self.background = None

    def launch(self, body, after, transfer=False):
        """The body of a `transfer` returns a function that may block on peers, and so gets a thread of its own."""
        with self.changed:
            kernel = Kernel(next(self.numbers), body, transfer)
            for earlier in after:
                if not earlier.done:
                    kernel.unmet += 1
                    earlier.followers.append(kernel)
            if not kernel.unmet:
                heapq.heappush(self.ready, kernel)
            self.unfinished.add(kernel)
            self.transfers += transfer
            self.last_launch = time.monotonic()
            if transfer and not self.background:
                self.background = threading.Thread(target=self._run_unasked, daemon=True)
                self.background.start()
            self.changed.notify_all()
        return kernel

    def run_until(self, reached, seconds=None):
        """Whether it was reached in time."""
        deadline = None if seconds is None else time.monotonic() + seconds
        with self.changed:
            while not reached():
                if self.ready:
                    self._run_newest()
                elif not self.changed.wait(deadline and max(deadline - time.monotonic(), 0)):
                    return bool(reached())
        return True

    def wake(self):
        with self.changed:
            self.changed.notify_all()

    def _run_newest(self):
        kernel = heapq.heappop(self.ready)
        # The tensors may have been made in either mode, and this one can write to both.
        with torch.inference_mode():
            rest = kernel.body()
        if kernel.transfer:
            threading.Thread(target=self._transfer, args=(kernel, rest), daemon=True).start()
        else:
            self._finish(kernel)

    def _transfer(self, kernel, rest):
        rest()
        with self.changed:
            self._finish(kernel)

    def _finish(self, kernel):
        followers, kernel.followers, kernel.body, kernel.done = kernel.followers, [], None, True
        self.unfinished.remove(kernel)
        self.transfers -= kernel.transfer
        for follower in followers:
            follower.unmet -= 1
            if not follower.unmet:
                heapq.heappush(self.ready, follower)
        self.changed.notify_all()

    def _run_unasked(self):
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.transfers and self.ready)
                early = self.last_launch + IDLE_SECONDS - time.monotonic()
                if early <= 0:
                    self._run_newest()
            time.sleep(max(early, 0))


SCHEDULER = Scheduler()
