"""A loopback connection to the task's Java side. docs/companion.md describes the frames."""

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

    @classmethod
    def from_frame(cls, frame: str) -> "Message":
        head, *states = frame.split("\n")
        fields = json.loads(head)
        kind, version = fields.pop("type"), fields.pop("version")
        return cls(kind, fields, states, version)

    def to_frame(self) -> str:
        head = {"version": self.version, "type": self.type, **self.fields}
        return "\n".join([json.dumps(head, separators=(",", ":")), *self.states])


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._reader = connected.makefile("rb")

    @classmethod
    def to_host(cls, address: str, **hello: str | None) -> "Connection":
        """Connect to the `token@port` that Java put among the task's job parameters."""
        token, _, port = address.partition("@")
        try:
            connected = socket.create_connection(("127.0.0.1", int(port)), _CONNECT_SECONDS)
        except OSError as error:
            raise RuntimeError(
                f"inlong_metrics cannot reach its task on loopback ({error}). Take metrics in "
                "open(), and run the Python worker in the TaskManager's own network namespace."
            ) from None
        connected.settimeout(None)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = cls(connected)
        connection.send(Message("hello", {"token": token, **hello}))
        return connection

    def send(self, message: Message) -> None:
        frame = message.to_frame().encode()
        self._socket.sendall(len(frame).to_bytes(4, "big") + frame)

    def receive(self) -> Message | None:
        """Return the next message, or None once Java has closed."""
        with suppress(OSError):
            length = int.from_bytes(self._reader.read(4), "big")
            if length > MAX_FRAME_BYTES:
                raise ValueError(f"a frame of {length} bytes is over the limit of 128 MiB")
            if length and len(frame := self._reader.read(length)) == length:
                return Message.from_frame(frame.decode())
        return None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
