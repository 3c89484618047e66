"""Adapters that only the tests use."""

from dataclasses import replace
from datetime import timedelta

from msgspec import structs

from backends.torchft import BabyGloo, Gloo, TorchFT
from backends.torchft.managed import Managed


class Dummy(TorchFT):
    """torchft's group that discards everything and reports success."""

    capabilities = Gloo.capabilities
    known_failures = ()

    def create(self, timeout):
        from torchft.process_group import ProcessGroupDummy

        return ProcessGroupDummy(0, 1)


class ImpatientBaby(BabyGloo):
    """Its child may take long to start, but its calls time out soon."""

    capabilities = structs.replace(BabyGloo.capabilities, shortest_timeout=2.0)

    def connect(self, rendezvous):
        group = super().connect(replace(rendezvous, timeout=timedelta(minutes=2)))
        group.pg.set_timeout(rendezvous.timeout)
        return group


class Forgetful(Managed):
    """A new replica takes over the step's number, but not the weights that go with it."""

    def prepare(self, rendezvous):
        replica = super().prepare(rendezvous)
        load = replica.state.update
        replica.manager._load_state_dict_fns["default"] = lambda state: load(
            state, **{"weights": -state["weights"]} if state else {}
        )
        return replica
