"""Keeping ranks on one machine away from the name server.

torch's `TCPStore` looks up the name of every address that it connects to or accepts, loopback included. That is
traffic off the machine, and one lost answer stalls it for 5 s, which is longer than a fault case's timeout.
"""

import contextlib
import os
import socket


def stop_name_lookups() -> None:
    """For this process and those that it forks, unless the user has set `RES_OPTIONS`. /etc/hosts still works."""
    from torch.distributed import TCPStore

    if os.environ.setdefault("RES_OPTIONS", "attempts:0") != "attempts:0":
        return
    # After one lookup has failed, torch warns and makes no more. Let that happen here, and not in every rank.
    stderr = os.dup(2)
    with open(os.devnull, "w") as nothing, contextlib.suppress(RuntimeError):
        os.dup2(nothing.fileno(), 2)
        listener = socket.create_server(("127.0.0.1", 0))
        host, port = listener.getsockname()
        # The store's thread ends with it. libuv would leave global state behind for the forks.
        TCPStore(
            host,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
            use_libuv=False,
        )
    os.dup2(stderr, 2)
    os.close(stderr)
