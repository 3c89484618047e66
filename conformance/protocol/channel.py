"""The control channel: validated messages over a socket. It carries no pickles and no tensors."""

import hashlib
import hmac
import socket
import struct
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_LENGTH = struct.Struct("!I")
MAX_MESSAGE = 64 * 2**20


class Closed(Exception):
    """The other end is gone, or does not speak the protocol."""


@cache
def _decoder(incoming: Any) -> Any:
    return msgspec.msgpack.Decoder(incoming)


class Channel(Generic[T]):
    def __init__(self, connection: socket.socket, incoming: Any, limit: int = MAX_MESSAGE) -> None:
        self.socket = connection
        self.incoming = incoming
        self.limit = limit
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def send(self, message: object) -> None:
        body = msgspec.msgpack.encode(message)
        try:
            self.socket.sendall(_LENGTH.pack(len(body)) + body)
        except OSError as error:
            raise Closed(str(error)) from None

    def fill(self) -> None:
        """Read once from the socket."""
        try:
            data = self.socket.recv(2**16)
        except OSError as error:
            raise Closed(str(error)) from None
        if not data:
            raise Closed("the connection was closed")
        self._buffer += data

    def next(self) -> T | None:
        """A message that has been read whole, if there is one."""
        if len(self._buffer) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
        if end > self.limit:
            raise Closed("a message is too long")
        if len(self._buffer) < end:
            return None
        body = self._buffer[_LENGTH.size : end]
        del self._buffer[:end]
        try:
            message: T = _decoder(self.incoming).decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Closed(f"a message is malformed: {error}") from None
        return message

    def receive(self) -> T:
        while (message := self.next()) is None:
            self.fill()
        return message


def endpoint(address: str) -> tuple[socket.AddressFamily, Any]:
    """`@NAME` is an abstract Unix socket, which leaves no file behind; anything else is `HOST:PORT`."""
    if address.startswith("@"):
        return socket.AF_UNIX, "\0" + address[1:]
    host, port = address.rsplit(":", 1)
    return socket.AF_INET, (host, int(port))


def tune(connection: socket.socket) -> None:
    """Between machines, send small messages at once, and notice a peer that vanishes within 30 seconds."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (
            (socket.TCP_NODELAY, 1),
            (socket.TCP_KEEPIDLE, 10),
            (socket.TCP_KEEPINTVL, 5),
            (socket.TCP_USER_TIMEOUT, 30_000),
        ):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)


def proof(secret: str, challenge: bytes) -> bytes:
    return hmac.digest(secret.encode(errors="surrogateescape"), challenge, hashlib.sha256)


def dial(address: str, secret: str, incoming: Any, timeout: float) -> Channel[Any]:
    """Connect, and answer the listener's challenge. The secret itself is never sent."""
    family, target = endpoint(address)
    channel: Channel[Any] = Channel(socket.socket(family), bytes)
    try:
        channel.socket.settimeout(timeout)
        channel.socket.connect(target)
        tune(channel.socket)
        channel.send(proof(secret, channel.receive()))
    except (OSError, Closed) as error:
        channel.close()
        raise Closed(str(error)) from None
    channel.incoming = incoming
    return channel
