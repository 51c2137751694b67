"""Audit counts once they are sealed. A packet never changes, so that its resends are alike."""

from typing import NamedTuple


class Row(NamedTuple):
    minute: int
    """The start of the minute of data time, in epoch ms."""
    audit_id: int
    records: int
    size: int
    delay: int
    """The sum over the records of the ms from data time to recording."""


class Packet(NamedTuple):
    packet_id: int
    sealed_at: int
    """In epoch ms."""
    ip: str
    group_id: str
    stream_id: str
    rows: tuple[Row, ...]
