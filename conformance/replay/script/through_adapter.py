"""The source text of a script for an adapter that has none of its own: it makes each call through the adapter."""

from conformance.spec.apis import APIS
from conformance.spec.collectives import COLLECTIVES

NOTICE = "Its adapter has no source text for these calls, so this script imports the adapter, and collconf with it."

_IMPORTS = '''\
import subprocess
from datetime import timedelta

from conformance import GroupRequest, Handle, Rendezvous, Request, load_adapter

adapter = load_adapter(SPEC)


class Work:
    """A call. Results that the library returns take the place of the outputs."""

    def __init__(self, method, outputs, request):
        self.outputs, self.request, self.handle = outputs, request, method(request)
        self.results = None if request.asynchronous else self.wait()

    def wait(self):
        results = self.handle.wait() if isinstance(self.handle, Handle) else self.handle
        results = [t for t in (results if isinstance(results, (list, tuple)) else [results]) if torch.is_tensor(t)]
        for ours, theirs in zip(list(self.request.outputs), results):
            theirs.returned = True
            self.outputs[:] = [theirs if t is ours else t for t in self.outputs]
        return results

    def done(self):
        with contextlib.suppress(NotImplementedError):
            return self.handle.done() if isinstance(self.handle, Handle) else True
        return True


def call(method, members, inputs, outputs, **fields):
    return Work(method, outputs, Request(members, list(inputs), list(outputs), **fields))


def connect():
    address = open(sys.argv[1] + "/address").read()
    return adapter.connect(Rendezvous(rank, WORLD_SIZE, address, timedelta(seconds=TIMEOUT), device, process=rank))


class Meeting:
    """A barrier of files, which also works between ranks that the library's own launcher has started."""

    turn = 0

    def wait(self):
        self.turn += 1
        os.makedirs(f"{{sys.argv[1]}}/met/{{self.turn}}/{{rank}}")
        while len(os.listdir(f"{{sys.argv[1]}}/met/{{self.turn}}")) < WORLD_SIZE:
            time.sleep(0.01)
'''

START = """\
if __name__ == "__main__" and sys.argv[1:]:
    main(next(int(os.environ[name]) for name in sys.argv[2:] if name in os.environ), sys.argv[1], Meeting())
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        with open(directory + "/address", "w") as file:
            file.write(adapter.open_rendezvous(WORLD_SIZE, "127.0.0.1"))
        command, job = [sys.executable, __file__, directory], adapter.launcher(WORLD_SIZE)
        if job:
            jobs = [([*job.command, *command, *job.rank_variables], job.environment)]
        else:
            jobs = [([*command, "SCRIPT_RANK"], {"SCRIPT_RANK": str(index)}) for index in range(WORLD_SIZE)]
        ranks = [subprocess.Popen(words, env=os.environ | variables) for words, variables in jobs]
        deadline = time.monotonic() + 120
        while None in (codes := [process.poll() for process in ranks]) and not any(codes):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        for process in ranks:
            process.terminate()
    if any(codes) or None in codes:
        sys.exit(f"the ranks ended with {codes}" if any(codes) else "no answer within 120 s")
    print("right on every rank")
"""

_FIELDS = (
    "operator={operator!r}, factor={factor}, root={root}, input_splits={input_splits}, "
    "output_splits={output_splits}, dim={dim}"
)


def source_text(spec: str) -> dict[str, str]:
    group = "GroupRequest(tuple({ranks}), group0, timedelta(seconds=TIMEOUT), {members_only})"
    text = {
        "imports": _IMPORTS.replace("SPEC", repr(spec).replace("{", "{{").replace("}", "}}")),
        "connect": "group0 = connect()",
        **{name: f"adapter.{name}({group})" for name in ("new_group", "split_group", "shrink_group")},
        "torch_group": "torch.distributed.is_initialized() or adapter.init_default_group()",
        "free_group": "adapter.free_group({group})",
        "rank": "{group}.rank()",
        "op": "",
        "premul": "",
        "wait": "{work}.wait()",
        "done": "{work}.done()",
    }
    for name in {form.method for each in COLLECTIVES.values() for form in each.forms.values()}:
        arguments = f"{{members}}, {{inputs}}, {{outputs}}, {_FIELDS}"
        text[name] = f"call(({{group}} or group0).{name}, {arguments}, asynchronous={{asynchronous}})"
        for api in (api for api in APIS if APIS[api].returns):
            text[f"{name}_{api}"] = f"call({{group}}.{name}_{api}, {arguments}).results"
    for name, sides in (("send", "[{tensor}], []"), ("recv", "[], [{tensor}]")):
        for posted in (False, True):
            request = f"Request({{members}}, {sides}, peer={{peer}}, tag={{tag}}, asynchronous={posted})"
            text["i" * posted + name] = f"Work(({{group}} or group0).{name}, {{outputs}}, {request})"
    return text
