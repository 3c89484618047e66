"""Starting the backends of a run. Whatever can be wrong with one is found here, before any case runs."""

import contextlib
import resource
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from conformance.adapter.capabilities import Capabilities
from conformance.adapter.registry import locate, normalise, registered
from conformance.errors import UsageError
from conformance.execute.deadlines import DEADLINE
from conformance.execute.eligibility import RANK_BYTES, not_possible
from conformance.execute.executor import Executor
from conformance.execute.sweeps import columns
from conformance.forkserver.memory import memory
from conformance.generate.topic import WORLD_SIZES
from conformance.known.capability_files import read_capabilities
from conformance.known.failure_files import applicable, not_covered, read_entries, shipped_entries
from conformance.options import PROFILES, Options
from conformance.pool.cluster import Cluster
from conformance.pool.node import ForkserverProcess, Node, Session
from conformance.pool.pool import Process
from conformance.pool.target import Target
from conformance.protocol import messages as m
from conformance.spec.case import Case, Sync


def largest_world(options: Options) -> int:
    return max(options.world_sizes or WORLD_SIZES[PROFILES.index(options.profile)])


def ensure_descriptors(world: int) -> None:
    """A forkserver holds three for each rank, and a library a few for each peer of each group."""
    needed = 128 + 16 * world
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise UsageError(f"a world of {world} needs about {needed} open files, but `ulimit -n` allows {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**16) if hard > 0 else 2**16, hard))


def rank_settings(spec: str, options: Options) -> m.RankSettings:
    largest = max(options.sizes, default=2**28 if options.profile == "nightly" else 2**24)
    memory = options.rank_memory or (4 if options.devices in ((), ("cpu",)) else 16) * 2**30 + 16 * largest
    return m.RankSettings(locate(spec), list(options.preload), options.live, memory)


def describe(
    node: Node, devices: Sequence[str], seconds: float, adapter: tuple[str, str, str] | None = None
) -> m.Description:
    """Load the adapter and its library in a process of their own, where they may also hang or crash."""
    with contextlib.closing(Session(node)) as session:
        probe = Process(session, *session.spawn("probe", adapter=adapter))
        try:
            probe.answer(None, seconds)
            description = probe.answer(m.Describe(list(devices)), seconds)
        finally:
            probe.end()
    assert isinstance(description, m.Description)
    return description


class Backends:
    """The started backends. Closing this ends every process of theirs."""

    def __init__(
        self,
        specs: Sequence[str],
        options: Options,
        cluster: Cluster | None = None,
        widest: int = 0,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """`widest` is the most processes of a case that is not in the profile.

        `meanwhile` is called while a forkserver imports torch.
        """
        self._meanwhile = meanwhile
        self.options, self.cluster = options, cluster
        self.targets: list[Target] = []
        #: The backends that `all` left out, and why.
        self.left_out: dict[str, str] = {}
        self._servers: list[ForkserverProcess] = []
        named = list(dict.fromkeys(normalise(spec) for spec in specs if spec.lower() != "all"))
        rest = [name for name in registered() if name not in named] if "all" in map(str.lower, specs) else []
        self._expected = [entry for path in options.expect for entry in read_entries(path)]
        self._declared = read_capabilities(options.capabilities) if options.capabilities else None
        if options.rank_wrapper and not shutil.which(program := shlex.split(options.rank_wrapper)[0]):
            raise UsageError(f"--rank-wrapper: there is no program {program}")
        world = max(largest_world(options), widest)
        self._check_memory(world, 1 + len(cluster.followers) if cluster else 1)
        ensure_descriptors(world)
        try:
            for spec in (*named, *rest):
                self._add(spec, optional=spec in rest)
            if not self.targets:
                reasons = "".join(f"\n{spec}: {why}" for spec, why in self.left_out.items())
                raise UsageError(f"no backend can start:{reasons}")
            for target in self.targets:
                self._form_a_world(target)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()

    def _add(self, spec: str, optional: bool) -> None:
        try:
            target = self._start(spec, {})
            if not self.options.sweep:
                self.targets.append(target)
                return
            swept = columns(self.options.sweep, target.description.sweeps)
        except UsageError as error:
            if not optional:
                raise UsageError(f"backend {spec} cannot start: {error}") from None
            self.left_out[spec] = str(error).splitlines()[0]
            swept = {}
        self._servers.pop().close()
        for label, environment in swept.items():
            try:
                self.targets.append(replace(self._start(spec, environment), swept=label))
            except UsageError as error:
                raise UsageError(f"backend {spec} cannot start with {label}: {error}") from None

    def _start(self, spec: str, environment: dict[str, str]) -> Target:
        settings = replace(rank_settings(spec, self.options), environment=environment)
        host, terminal = self.cluster.host if self.cluster else "", self.options.debug_rank is not None
        self._servers.append(ForkserverProcess(settings, host=host, terminal=terminal))
        nodes = self.cluster.start(settings) if self.cluster else []
        self._meanwhile()
        return self._target(spec, [self._servers[-1].node(), *nodes])

    def _target(self, spec: str, nodes: list[Node]) -> Target:
        options = self.options
        seconds = 2 * DEADLINE * options.timeout_scale + 5
        descriptions = [describe(node, options.devices, seconds) for node in nodes]
        description = descriptions[0]
        if self._declared:
            description.capabilities = self._declared.over(description.capabilities)
        offered = description.capabilities.devices
        devices = [kind for kind in options.devices if kind in offered or "*" in offered]
        if not options.devices:
            devices = ["cpu" if "cpu" in offered or "*" in offered else offered[0]]
            if devices != ["cpu"]:
                descriptions = [describe(node, devices, seconds) for node in nodes]
        if not devices:
            raise UsageError(f"it runs on {', '.join(offered)}, not on {', '.join(options.devices)}")
        description.devices = descriptions[0].devices
        for node, other in zip(nodes, descriptions, strict=True):
            ours, theirs = description.library, other.library
            if (ours.version, description.torch_version) != (theirs.version, other.torch_version):
                raise UsageError(
                    f"{node.name} has {theirs.name} {theirs.version} on torch {other.torch_version}, "
                    f"but {nodes[0].name} has {ours.version} on torch {description.torch_version}"
                )
        if devices != ["cpu"] and description.capabilities.exclusive_devices:
            self._check_sharing(nodes, description.capabilities)
        nodes = [self._with_devices(node, each) for node, each in zip(nodes, descriptions, strict=True)]
        library = description.library
        versions = {library.name: library.version} | {"torch": description.torch_version}
        if options.expect:
            known, warning = applicable(self._expected, spec, versions), ""
        else:
            known = shipped_entries(description.known_failures, spec, versions)
            warning = not_covered(description.known_failures, versions)
        known = [entry for entry in known if entry.settings.items() <= library.settings.items()]
        return Target(spec, description, nodes, devices, known, not_covered=warning)

    def _check_sharing(self, nodes: list[Node], capabilities: Capabilities) -> None:
        if self.options.share_devices and not capabilities.shared_transport:
            raise UsageError("--share-devices: its ranks need a device each")
        hosts = Counter(node.machine or node.name for node in nodes)
        if not self.options.share_devices and (
            crowded := [host for host, tasks in hosts.items() if tasks > 1]
        ):
            raise UsageError(
                f"the launcher started {hosts[crowded[0]]} tasks on {crowded[0]}, whose ranks would meet on the same "
                "devices; start one task on each node, with all of its devices"
            )

    def _with_devices(self, node: Node, description: m.Description) -> Node:
        """A device that was asked for and is missing is an error, so that a job that lost its GPU is not green."""
        indices = {}
        for kind, names in description.devices.items():
            if not names:
                raise UsageError(
                    f"{node.name} has no {kind} device that torch {description.torch_version} can use"
                )
            if beyond := [index for index in self.options.device_ids if index >= len(names)]:
                raise UsageError(f"{node.name} has no {kind} device {beyond[0]}; it shows {len(names)}")
            indices[kind] = list(self.options.device_ids or range(len(names)))
        return replace(node, devices=indices)

    def _check_memory(self, world: int, machines: int) -> None:
        needed = -(-world // machines) * RANK_BYTES
        if needed > (available := memory().available):
            raise UsageError(
                f"a world of {world} needs about {needed / 2**30:.1f} GiB on each machine, "
                f"and {available / 2**30:.1f} GiB are available"
            )

    def _form_a_world(self, target: Target) -> None:
        """Form one small world. A backend that cannot has no verdicts to give."""
        if self.options.debug_rank is not None:
            return
        sizes = self.options.world_sizes or (2,)
        case = Case("start", "start", min(2, max(sizes)), (Sync(),), target.devices[0])
        case = replace(case, world_size=1) if not_possible(case, target, self.options.share_devices) else case
        try:
            with contextlib.closing(Executor(target, self.options)) as executor:
                result = executor.run(case, 0, short_deadline=True)
            judgement = result.judgement
            if trouble := judgement.problems[0].text if judgement.problems else judgement.refusal:
                output = "".join(result.trace.output.values()) if result.trace else ""
                raise UsageError(f"{trouble}\n{output[-2000:]}".strip())
        except UsageError as error:
            raise UsageError(f"backend {target.name} cannot start: {error}") from None
