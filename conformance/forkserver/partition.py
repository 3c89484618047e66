"""Faults of the network, on the ranks' own connections: a filter that silently drops everything, and a reset.

This runs in the forkserver, which as the ranks' ancestor may borrow their sockets. Nothing else on the machine
is touched. Recent kernels want CAP_NET_ADMIN for the filter, which an ordinary user has under `unshare -Urn`.
"""

import contextlib
import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator

import psutil

Connection = tuple[str, str]

_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
#: One BPF instruction: return 0, which is to keep nothing of the packet.
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))


def _endpoint(address: tuple[str, int]) -> str:
    return f"{address[0].removeprefix('::ffff:')}:{address[1]}"


def _sockets(pids: list[int]) -> Iterator[tuple[int, int, Connection]]:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(pid)
            for process in (parent, *parent.children(recursive=True)):
                for each in process.net_connections("tcp"):
                    if each.laddr and each.raddr:
                        yield process.pid, each.fd, (_endpoint(each.laddr), _endpoint(each.raddr))


def connections(pids: list[int]) -> list[Connection]:
    return [connection for _, _, connection in _sockets(pids)]


def _syscall(name: str, *arguments: int) -> int:
    if (result := int(ctypes.CDLL(None, use_errno=True).syscall(*arguments))) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _borrow(pid: int, descriptor: int) -> socket.socket:
    # conda's builds of Python have no `os.pidfd_open`.
    process = _syscall("pidfd_open", _PIDFD_OPEN, pid, 0)
    try:
        return socket.socket(fileno=_syscall("pidfd_getfd", _PIDFD_GETFD, process, descriptor, 0))
    finally:
        os.close(process)


def set_filters(pids: list[int], wanted: list[Connection], drop: bool) -> None:
    for pid, descriptor, connection in _sockets(pids):
        if connection in wanted:
            with _borrow(pid, descriptor) as borrowed:
                if drop:
                    program = struct.pack("HP", 1, ctypes.addressof(_DROP_ALL))
                    borrowed.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
                else:
                    borrowed.setsockopt(socket.SOL_SOCKET, _SO_DETACH_FILTER, 0)


def reset(pids: list[int], wanted: list[Connection]) -> None:
    """Connecting a TCP socket to no address aborts its connection: the peer gets a reset, and so does its owner."""
    nowhere = struct.pack("H14x", socket.AF_UNSPEC)
    for pid, descriptor, connection in list(_sockets(pids)):
        if connection in wanted:
            try:
                borrowed = _borrow(pid, descriptor)
            except OSError as error:
                # A library that has seen one reset may close its other connections.
                if error.errno in (errno.EBADF, errno.ENOTSOCK):
                    continue
                raise
            with borrowed:
                if ctypes.CDLL(None, use_errno=True).connect(borrowed.fileno(), nowhere, len(nowhere)):
                    raise OSError(ctypes.get_errno(), f"connect: {os.strerror(ctypes.get_errno())}")
