"""The loopback connections between a Python function and its companion operator."""

import socket
from contextlib import suppress
from typing import Any

MAX_FRAME_BYTES = 128 * 2**20
_CONNECT_SECONDS = 5


class Channel:
    """Frames of UTF-8 text, each behind its 4-byte length."""

    def __init__(self, context: Any, uid: str) -> None:
        port, token = _address(context, uid).split()
        try:
            self._socket = socket.create_connection(("127.0.0.1", int(port)), _CONNECT_SECONDS)
        except OSError as error:
            raise RuntimeError(
                f"{uid}: cannot reach the companion operator on loopback ({error}). The Python "
                "worker must run on the TaskManager's own host, in the same network namespace."
            ) from None
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        self.send(token)

    def send(self, text: str) -> None:
        frame = text.encode("utf-8", "backslashreplace")
        self._socket.sendall(len(frame).to_bytes(4, "big") + frame)

    def receive(self) -> str | None:
        """Return the next frame, or None once the companion has closed."""
        with suppress(OSError):
            length = int.from_bytes(self._reader.read(4), "big")
            if 0 < length <= MAX_FRAME_BYTES and len(frame := self._reader.read(length)) == length:
                return frame.decode()
        return None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def _address(context: Any, uid: str) -> str:
    # Thread mode hides job parameters from Python, but has the Java context at hand.
    java_context = getattr(context, "_runtime_context", None)
    if java_context is None:
        address = context.get_job_parameter(uid, None)
    else:
        address = java_context.getGlobalJobParameters().get(uid)
    if not address:
        raise RuntimeError(
            f"{uid}: the companion operator is not in this task. Set parallelism, slot sharing and "
            "chaining on an operator before you add the instrumented stage that follows it."
        )
    return str(address)
