"""A loopback connection to the companion operator. docs/companion.md describes the frames."""

import json
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.version import VERSION

MAX_FRAME_BYTES = 128 * 2**20
_CONNECT_SECONDS = 5


class Message(NamedTuple):
    type: str
    fields: Mapping[str, Any] = {}
    states: Sequence[str] = ()
    """Documents from `MetricState.to_json`."""
    version: str = VERSION


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._reader = connected.makefile("rb")

    @classmethod
    def to_companion(cls, uid: str, address: str | None) -> "Connection":
        """Connect to the `token@port` that the companion put among the task's job parameters."""
        if address is None:
            raise RuntimeError(
                f"{uid}: the companion operator is not in this task. Set parallelism, slot sharing "
                "and chaining on an operator before you add the instrumented stage that follows it."
            )
        token, _, port = address.partition("@")
        try:
            connected = socket.create_connection(("127.0.0.1", int(port)), _CONNECT_SECONDS)
        except OSError as error:
            raise RuntimeError(
                f"{uid}: cannot reach the companion operator on loopback ({error}). The Python "
                "worker must run on the TaskManager's own host, in the same network namespace."
            ) from None
        connected.settimeout(None)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = cls(connected)
        connection.send(Message("hello", {"token": token}))
        return connection

    def send(self, message: Message) -> None:
        head = {"version": message.version, "type": message.type, **message.fields}
        frame = "\n".join([json.dumps(head, separators=(",", ":")), *message.states]).encode()
        self._socket.sendall(len(frame).to_bytes(4, "big") + frame)

    def receive(self) -> Message | None:
        """Return the next message, or None once the companion has closed."""
        with suppress(OSError):
            length = int.from_bytes(self._reader.read(4), "big")
            if length > MAX_FRAME_BYTES:
                raise ValueError(f"a frame of {length} bytes is over the limit of 128 MiB")
            if length and len(frame := self._reader.read(length)) == length:
                head, *states = frame.decode().split("\n")
                fields = json.loads(head)
                kind, version = fields.pop("type"), fields.pop("version")
                return Message(kind, fields, states, version)
        return None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
