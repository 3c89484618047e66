"""`torch.sim`: streams, events and graphs, with the names and the rules of `torch.cuda`. A process uses one card."""

import contextlib
import os
import threading
from collections import defaultdict

from simulated.scheduler import SCHEDULER

CARDS = 4
_current = threading.local()


def device_count():
    visible = os.environ.get("SIM_VISIBLE_DEVICES")
    return CARDS if visible is None else len(list(filter(None, visible.split(","))))


def is_available():
    return device_count() > 0


def get_device_name(index):
    return "simulated card (not a GPU)"


def set_device(index):
    if not 0 <= index < device_count():
        raise RuntimeError(f"there is no simulated card {index}")


def current_device():
    """torch gives every tensor of a backend written in Python the index 0."""
    return 0


class Event:
    """A point in a stream."""

    def __init__(self):
        self.after, self.capture = (), None

    def record(self, stream=None):
        stream = stream or current_stream()
        self.after, self.capture = stream.tail, stream.capture

    def query(self):
        if self.capture:
            raise RuntimeError("the host cannot wait for work that is being captured")
        return all(kernel.done for kernel in self.after)

    def synchronize(self):
        SCHEDULER.run_until(self.query)


class Stream:
    def __init__(self):
        #: What the next kernel must wait for: kernels, or during a capture the numbers of the graph's nodes.
        self.tail = ()
        self.capture = None
        #: The allocator's free blocks, by size. A stream reuses a block at once, even if queued work still uses it.
        self.free = defaultdict(list)

    def launch(self, issue, transfer=False):
        """`issue` returns the kernel's body. It is called now, or in a capture at each replay."""
        if self.capture:
            self.capture.nodes.append((issue, self.tail, transfer))
            self.tail = (len(self.capture.nodes) - 1,)
        else:
            self.tail = (SCHEDULER.launch(issue(), self.tail, transfer),)

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if event.capture and not self.capture:
            event.capture.include(self)
        if event.capture is not self.capture:
            raise RuntimeError("a stream that is being captured cannot wait for work outside its capture")
        self.tail = tuple(each for each in {*self.tail, *event.after} if self.capture or not each.done)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def query(self):
        return self.record_event().query()

    def synchronize(self):
        self.record_event().synchronize()


_DEFAULT = Stream()


def default_stream():
    return _DEFAULT


def current_stream(device=None):
    return getattr(_current, "stream", _DEFAULT)


def set_stream(new):
    _current.stream = new


@contextlib.contextmanager
def stream(new):
    old = current_stream()
    set_stream(new)
    try:
        yield
    finally:
        set_stream(old)


def is_current_stream_capturing():
    return current_stream().capture is not None


def synchronize(device=None):
    """Wait for every stream. Behind a collective that has lost a peer, that is for ever."""
    current_stream().synchronize()
    SCHEDULER.run_until(lambda: not SCHEDULER.unfinished)


class SIMGraph:
    def __init__(self):
        self.nodes = []
        #: The streams that are being captured, each with its tail from before.
        self.streams = {}

    def include(self, joining):
        self.streams[joining] = joining.tail
        joining.tail, joining.capture = (), self

    def end_capture(self, origin):
        joined = set(origin.tail)
        for number in reversed(range(len(self.nodes))):
            joined.update(self.nodes[number][1] if number in joined else ())
        while self.streams:
            each, each.tail = self.streams.popitem()
            each.capture = None
        return len(joined) == len(self.nodes)

    def replay(self):
        on, kernels = current_stream(), []
        for issue, after, transfer in self.nodes:
            kernels.append(SCHEDULER.launch(issue(), [kernels[each] for each in after] or on.tail, transfer))
        on.tail = tuple(kernels) or on.tail


@contextlib.contextmanager
def graph(captured, **options):
    """Like torch's, it first waits for the whole card. The capture's own stream keeps its memory private."""
    synchronize()
    origin = Stream()
    captured.include(origin)
    try:
        with stream(origin):
            yield
    finally:
        joined = captured.end_capture(origin)
    if not joined:
        raise RuntimeError("the capture has work on a stream that was never joined back")


def _sleep(cycles):
    """A kernel that only takes time. Here every kernel is late already."""
    current_stream().launch(lambda: lambda: None)
