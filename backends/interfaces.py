"""Choosing the network interface on which a library's ranks listen."""

import os

import psutil

from conformance import Rendezvous


def interface_of(address: str) -> str | None:
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            return name
    return None


def keep_on_loopback(rendezvous: Rendezvous) -> None:
    """Gloo and NCCL otherwise listen on whichever interface the host name resolves to.

    On several machines, Gloo gets the interface over which they found each other, unless the user has chosen.
    """
    if rendezvous.host == "127.0.0.1":
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    elif "GLOO_SOCKET_IFNAME" not in os.environ and (name := interface_of(rendezvous.host)):
        os.environ["GLOO_SOCKET_IFNAME"] = name
