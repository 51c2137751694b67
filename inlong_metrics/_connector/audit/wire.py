"""InLong Audit's frames: a 4-byte length, then a protobuf BaseCommand."""

from typing import Any

from ..._core.messages import encodable, needs_extra
from .ledger import AuditPacket

with needs_extra("audit"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

AUDIT_REQUEST, AUDIT_REPLY = 2, 3
SUCCESS = 0

# Built at run time: generated code only loads on some of the protobuf versions that Flink allows.
# Fields are numbered from 1 in this order. Enums are int32 on the wire.
_MESSAGES = {
    "Header": "string ip, string docker_id, string thread_id, uint64 sdk_ts, uint64 packet_id",
    "Body": "uint64 log_ts, string inlong_group_id, string inlong_stream_id, string audit_id, "
    "uint64 count, uint64 size, int64 delay, string audit_tag, uint64 audit_version",
    "Request": "uint64 request_id, Header msg_header, *Body msg_body",
    "Reply": "uint64 request_id, int32 rsp_code, string message",
    "BaseCommand": "int32 type, Request audit_request, Reply audit_reply",
}
_NO_TAG, _NO_VERSION = "-1", 2**64 - 1
_LARGEST = 2**63 - 1


def _build_classes() -> dict[str, Any]:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="audit.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(", "), 1):
            kind, field_name = declaration.lstrip("*").split()
            repeated = declaration.startswith("*")
            field = message.field.add(name=field_name, number=number)
            field.label = field_proto.LABEL_REPEATED if repeated else field_proto.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        for name in _MESSAGES
    }


# All are held: protobuf 4 crashes once the class of a nested message has been collected.
_CLASSES = _build_classes()
_BaseCommand = _CLASSES["BaseCommand"]


def request_frame(packet: AuditPacket, request_id: int) -> bytes:
    command = _BaseCommand(type=AUDIT_REQUEST)
    request = command.audit_request
    request.request_id = request_id
    header = request.msg_header
    header.ip, header.thread_id = packet.ip, "1"
    header.sdk_ts, header.packet_id = packet.sealed_at, packet.packet_id
    for row in packet.rows:
        request.msg_body.add(
            log_ts=row.minute,
            inlong_group_id=encodable(packet.group_id),
            inlong_stream_id=encodable(packet.stream_id),
            audit_id=str(row.audit_id),
            count=min(row.records, _LARGEST),
            size=min(row.size, _LARGEST),
            delay=max(-_LARGEST, min(row.delay, _LARGEST)),
            audit_tag=_NO_TAG,
            audit_version=_NO_VERSION,
        )
    payload: bytes = command.SerializeToString()
    return len(payload).to_bytes(4, "big") + payload


def is_success(payload: bytes, request_id: int) -> bool:
    """Tell whether `payload` is the proxy's SUCCESS for this very request."""
    command = _BaseCommand.FromString(payload)
    reply = command.audit_reply
    return (command.type, reply.request_id, reply.rsp_code) == (AUDIT_REPLY, request_id, SUCCESS)
