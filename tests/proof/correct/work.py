"""An operation in flight."""

import concurrent.futures
import threading

from conformance import Handle


class Future(concurrent.futures.Future):
    wait = concurrent.futures.Future.result


class Work(Handle):
    """Each operation has a thread, so that one which waits for a peer holds up no other."""

    def __init__(self, method, task):
        self.method = method
        self.outcome = Future()
        self.start(task)

    def start(self, task):
        self.thread = threading.Thread(target=self.run, args=(task,), daemon=True)
        self.thread.start()

    def run(self, task):
        try:
            self.outcome.set_result(task())
        except Exception as error:
            self.outcome.set_exception(error)

    def wait(self):
        self.thread.join()
        return self.outcome.result()

    def wait_for(self, timeout):
        self.thread.join(timeout.total_seconds())
        return self.done()

    def done(self):
        return self.outcome.done()

    def future(self):
        return self.outcome
