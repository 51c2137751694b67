"""Puts a companion operator into the job graph without splitting PyFlink's fused functions.

PyFlink fuses neighbouring Python functions into one operator, and a Java operator between two
would cost each record another trip to Python. So the companion goes before the first function of
the fused run. What comes later in the job then makes no difference to it. Once it has its id from
that place, `Graph.java` moves it onto a side output, where it sees no record.
"""

from typing import Any

from pyflink.datastream import DataStream
from pyflink.java_gateway import get_gateway

from .._core.messages import MetricConfigError
from .._foreign import java_stream
from ._java import library

UID_PREFIX = "inlong-metrics:"

_UNCHAINED = "the companion operator of inlong_metrics has to be chained to the Python function"


def choose_uid(env: Any, name: str, short: str, relaying: bool) -> str:
    """Return the uid of a new stage's state: the short one, unless another stage wants that too.

    Then both go by their full names, so that neither can ever be restored with the other's totals.
    """
    if relaying and not env.isChainingEnabled():
        raise MetricConfigError(f"operator chaining is off for this job, but {_UNCHAINED}")
    uid = wanted = UID_PREFIX + short
    for transformation in env.getTransformations():
        inputs = transformation.getInputs()
        while inputs and _is_companion(other := inputs[0]):
            if other.getOperator().name() == name:
                raise MetricConfigError(
                    f"uid: two stages would keep their metric state under {name!r}; "
                    "give each its own nodeId in inlong.metric.labels, or its own uid="
                )
            if other.getName() == _operator_name(wanted):
                other.setUid(other.getOperator().name())
                uid = name
            inputs = other.getInputs()
    return uid


def is_batch(env: Any) -> bool:
    mode = get_gateway().jvm.org.apache.flink.configuration.ExecutionOptions.RUNTIME_MODE
    return bool(env.getConfiguration().get(mode).name() == "BATCH")


class InstrumentedStream(DataStream):  # type: ignore[misc]
    """A Python function's output. Settings apply to the function, and the companion follows."""

    def __init__(self, stream: Any, name: str, short: str, uid: str, relaying: bool) -> None:
        super().__init__(java_stream(stream))
        self._companion_name = _operator_name(UID_PREFIX + short)
        self._operator = library().new("Companion", name, relaying)
        self._place(uid)

    def set_parallelism(self, parallelism: int) -> "InstrumentedStream":
        return self._resettle(super().set_parallelism, parallelism)

    def set_max_parallelism(self, max_parallelism: int) -> "InstrumentedStream":
        return self._resettle(super().set_max_parallelism, max_parallelism)

    def force_non_parallel(self) -> "InstrumentedStream":
        return self._resettle(super().force_non_parallel)

    def slot_sharing_group(self, slot_sharing_group: Any) -> "InstrumentedStream":
        return self._resettle(super().slot_sharing_group, slot_sharing_group)

    def start_new_chain(self) -> "InstrumentedStream":
        return self._resettle(super().start_new_chain)

    def disable_chaining(self) -> "InstrumentedStream":
        raise MetricConfigError(
            f"disable_chaining: {_UNCHAINED}; call start_new_chain() here and on the next operator"
        )

    def _resettle(self, change: Any, *arguments: Any) -> "InstrumentedStream":
        self._remove()
        try:
            change(*arguments)
        finally:
            self._place(self._companion.getUid())
        return self

    def _place(self, uid: str) -> None:
        flink = get_gateway().jvm.org.apache.flink
        head = self._head = self._fused_head()
        source = head.getInputs()[0]
        companion = self._companion = flink.streaming.api.transformations.OneInputTransformation(
            source,
            self._companion_name,
            flink.streaming.api.operators.SimpleOperatorFactory.of(self._operator),
            source.getOutputType(),
            head.getParallelism(),
            head.isParallelismConfigured(),
        )
        companion.setUid(uid)
        if head.getMaxParallelism() > 0:
            companion.setMaxParallelism(head.getMaxParallelism())
        if head.getSlotSharingGroup().isPresent():
            companion.setSlotSharingGroup(head.getSlotSharingGroup().get())
        companion.setChainingStrategy(_strategy(head))
        head.setChainingStrategy(flink.streaming.api.operators.ChainingStrategy.ALWAYS)
        library().internals.setInput(head, companion)

    def _remove(self) -> None:
        consumer = self._head
        while not consumer.getInputs()[0].equals(self._companion):
            consumer = consumer.getInputs()[0]
        consumer.setChainingStrategy(_strategy(self._companion))
        library().internals.setInput(consumer, self._companion.getInputs()[0])

    def _fused_head(self) -> Any:
        """Return the first of the Python functions that PyFlink will fuse with this one."""
        python_config = get_gateway().jvm.org.apache.flink.python.util.PythonConfigUtil
        head = java_stream(self).getTransformation()
        while _strategy(head).name() == "ALWAYS":
            above = head.getInputs()[0]
            while _is(above, "PartitionTransformation") and _is(
                above.getPartitioner(), "ForwardPartitioner"
            ):
                above = above.getInputs()[0]
            if not (
                # Nothing can be chained before a function with two inputs.
                _is(above, "OneInputTransformation")
                and python_config.isPythonDataStreamOperator(above)
                and _strategy(above).name() != "NEVER"
                and _settings(above) == _settings(head)
            ):
                break
            head = above
        return head


def _is(java_object: Any, class_name: str) -> bool:
    return bool(java_object.getClass().getSimpleName() == class_name)


def _is_companion(transformation: Any) -> bool:
    return bool((transformation.getUid() or "").startswith(UID_PREFIX))


def _operator_name(uid: str) -> str:
    return uid.replace(":", " ")


def _strategy(transformation: Any) -> Any:
    return transformation.getOperatorFactory().getChainingStrategy()


def _settings(transformation: Any) -> tuple[Any, ...]:
    sharing = transformation.getSlotSharingGroup()
    group = sharing.get().getName() if sharing.isPresent() else None
    return transformation.getParallelism(), transformation.getMaxParallelism(), group
