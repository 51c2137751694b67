"""Measures PyFlink's own connectors, which are Java, without sending a record to Python."""

import json
from collections.abc import Mapping
from typing import Any

from pyflink.datastream import DataStream, SinkFunction, SourceFunction, StreamExecutionEnvironment
from pyflink.datastream.connectors import Sink, Source
from pyflink.datastream.data_stream import DataStreamSink
from pyflink.java_gateway import get_gateway
from pyflink.table import TableEnvironment, TableResult

from .. import _foreign
from .._connector import catalog
from .._core.messages import printable
from ._jobs import Connector, Jobs
from ._local import environment_with_reporter
from ._opening import Options, as_option
from ._placement import UID_PREFIX


def enable(env: TableEnvironment | StreamExecutionEnvironment) -> None:
    """Measure each table that has our options, in the jobs that are submitted through `env`.

    flink.enable(t_env)
    t_env.execute_sql("CREATE TABLE orders (...) WITH (..., 'inlong.metric.labels' = '...')")

    Each Python function or UDF that takes a metric in `open()` then follows checkpoints too.
    For tables, give the TableEnvironment, before its first query. A second call does nothing.
    """
    if isinstance(env, TableEnvironment):
        tables, java_env = _foreign.java_table_environment(env)
        (jobs := Jobs.of(java_env)).watch_tables(tables)
    elif isinstance(env, StreamExecutionEnvironment):
        jobs = Jobs.of(_foreign.java_environment(env))
    else:
        raise TypeError(
            "env must be a TableEnvironment or a StreamExecutionEnvironment, "
            f"not {type(env).__name__}"
        )
    jobs.enabled = True


def local_environment(prometheus_port: int = 9249) -> StreamExecutionEnvironment:
    """Return an enabled environment whose jobs serve their metrics while they run.

    env = flink.local_environment()  # Then: inlong-metrics top

    Flink's Prometheus reporter listens on all interfaces, and its REST API on the first free
    loopback port from 8081. Under `flink run` it is the cluster's environment instead.
    """
    env = environment_with_reporter(prometheus_port)
    enable(env)
    return env


def from_source(
    env: StreamExecutionEnvironment,
    source: Source | SourceFunction,
    watermark_strategy: Any,
    name: str,
    options: Options,
    type_info: Any = None,
) -> DataStream:
    """As `env.from_source`, with a source's metrics.

    orders = flink.from_source(env, kafka_source, watermarks, "orders", options)

    It also takes a SourceFunction, whose `watermark_strategy` may be None.
    """
    if not isinstance(source, Source | SourceFunction):
        raise TypeError(f"source must be a Source, not {type(source).__name__}")
    jobs = Jobs.of(_foreign.java_environment(env))
    number = jobs.number(Connector("source", as_option(options), f"The source {printable(name)}"))
    if isinstance(source, Source):
        stream = env.from_source(_copy(source), watermark_strategy, name, type_info)
    else:
        stream = env.add_source(_copy(source), name, type_info)
    jobs.marks.source(number, _foreign.java_stream(stream).getTransformation(), None)
    if isinstance(source, SourceFunction) and watermark_strategy is not None:
        return stream.assign_timestamps_and_watermarks(watermark_strategy)
    return stream


def sink_to(stream: DataStream, sink: Sink | SinkFunction, options: Options) -> DataStreamSink:
    """As `stream.sink_to`, with a sink's metrics. It also takes a SinkFunction.

    flink.sink_to(orders, file_sink, options).uid("archive")
    """
    if not isinstance(stream, DataStream) or not isinstance(sink, Sink | SinkFunction):
        given = f"{type(stream).__name__} and {type(sink).__name__}"
        raise TypeError(f"sink_to takes a DataStream and a Sink, not {given}")
    jobs = Jobs.of(_foreign.java_stream(stream).getExecutionEnvironment())
    number = jobs.number(Connector("sink", as_option(options), f"The {type(sink).__name__}"))
    added = stream.sink_to(_copy(sink)) if isinstance(sink, Sink) else stream.add_sink(_copy(sink))
    transformation = _foreign.java_sink(added).getTransformation()
    jobs.marks.sink(number, transformation.getInputs()[0], transformation, None)
    return added


def totals(result: Any, **labels: str) -> dict[str, int]:
    """Wait for a job to end, and return the counters of its nodes that have these labels.

    flink.totals(t_env.execute_sql("INSERT INTO ..."), nodeId="in")["numRecordsIn"]

    `result` is a JobExecutionResult, or the TableResult of an INSERT. Counters are summed over
    nodes and subtasks, but a checkpoint counts once. Labels that match no node raise LookupError.
    """
    if isinstance(result, TableResult):
        if (client := result.get_job_client()) is None:
            raise ValueError("this statement ran no job, and so has no totals")
        result = client.get_job_execution_result().result()
    if not hasattr(result, "get_all_accumulator_results"):
        given = type(result).__name__
        raise TypeError(f"result must be a JobExecutionResult or a TableResult, not {given}")
    subtasks = _last_attempts(result.get_all_accumulator_results())
    wanted = {key: str(value) for key, value in labels.items()}
    counts: dict[str, list[int]] = {}
    for subtask in subtasks:
        if wanted.items() <= subtask["labels"].items():
            for name, count in subtask["counters"].items():
                counts.setdefault(name, []).append(count)
    if not counts:
        known = sorted({"&".join(map("=".join, s["labels"].items())) for s in subtasks})
        raise LookupError(f"no node has the labels {wanted}; the job has {known or 'none'}")
    return {name: catalog.merge_of(name)(values) for name, values in counts.items()}


def _last_attempts(accumulators: Mapping[str, Any]) -> list[Any]:
    """Return each subtask of each node. An accumulator is named by a subtask and an attempt."""
    attempts = sorted(
        (int(attempt), subtask, documents[0])
        for name, documents in accumulators.items()
        if name.startswith(UID_PREFIX)
        for subtask, attempt in [name.rsplit(" ", 1)]
    )
    last = {subtask: document for _, subtask, document in attempts}
    return [node for document in last.values() for node in json.loads(document)]


def _copy(connector: Any) -> Any:
    """Its format is going to be replaced, and the program may use the original elsewhere."""
    jvm = get_gateway().jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    clone = jvm.org.apache.flink.util.InstantiationUtil.clone(connector.get_java_function(), loader)
    return _foreign.with_java_function(connector, clone)
