"""What a dirty record is, and what can receive one."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any, Final, NamedTuple, Protocol, TypeVar

T = TypeVar("T")


class Skipped(Enum):
    """The type of `SKIPPED`."""

    SKIPPED = "SKIPPED"

    def __repr__(self) -> str:
        return "SKIPPED"


# As Any, it can be compared with a hook's result, whose declared type does not include it.
SKIPPED: Final[Any] = Skipped.SKIPPED
"""What a wrapped hook returns for a dirty record under `dirty.ignore`. Compare with `is`."""


def without_skipped(results: Iterable[T | Skipped]) -> Iterator[T]:
    """Yield only the good records, so that SKIPPED cannot reach a sink.

    write(list(without_skipped(map(decode, lines))))
    """
    return (result for result in results if not isinstance(result, Skipped))


class DirtyType(str, Enum):
    """InLong's reasons for a record being dirty."""

    UNDEFINED = "Undefined"
    FIELD_MAPPING_ERROR = "FieldMappingError"
    DATA_TYPE_MAPPING_ERROR = "DataTypeMappingError"
    DESERIALIZE_ERROR = "DeserializeError"
    SERIALIZE_ERROR = "SerializeError"
    KEY_DESERIALIZE_ERROR = "KeyDeserializeError"
    KEY_SERIALIZE_ERROR = "KeySerializeError"
    VALUE_DESERIALIZE_ERROR = "ValueDeserializeError"
    VALUE_SERIALIZE_ERROR = "ValueSerializeError"
    BATCH_LOAD_ERROR = "BatchLoadError"
    RETRY_LOAD_ERROR = "RetryLoadError"
    UNSUPPORTED_DATA_TYPE = "UnsupportedDataType"
    JSON_PROCESS_ERROR = "JsonProcessError"
    TABLE_IDENTIFIER_PARSE_ERROR = "TableIdentifierParseError"
    EXTRACT_SCHEMA_ERROR = "ExtractSchemaError"
    EXTRACT_ROWDATA_ERROR = "ExtractRowDataError"
    INDEX_GENERATE_ERROR = "IndexGenerateError"
    INDEX_ID_GENERATE_ERROR = "IndexIdGenerateError"
    INDEX_ROUTING_ERROR = "IndexRoutingError"
    DOCUMENT_PARSE_ERROR = "DocumentParseError"
    CREATE_TABLE_ERROR = "CreateTableError"
    EXTRACT_SCHEMA_CHANGE_TYPE_ERROR = "ExtractSchemaChangeTypeError"
    HANDLE_ALTER_TABLE_ERROR = "HandleAlterTableError"


class DirtyRecord(NamedTuple):
    """A record that was set aside, with the error's `message` and the `time` in epoch seconds.

    `labels`, `tag` and `identifier` come from the options, with their templates filled. Of a Kafka
    message, `data` is the value and `origin` has the rest. `emitted` is how many rows a generator
    had given before it raised.
    """

    data: Any
    type: DirtyType
    message: str
    time: float
    labels: Mapping[str, str]
    tag: str
    identifier: str
    origin: Mapping[str, Any] = {}
    emitted: int = 0


class DirtySink(Protocol):
    """Receives dirty records, on the thread that met them."""

    def write(self, record: DirtyRecord, /) -> object:
        """Keep one record. An exception counts in `dirtySideOutputErrors`."""
