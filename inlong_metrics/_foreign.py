"""All that reaches into the private members of other Python libraries.

A new release of one of them can break only this file, and `flink/java/Internals.java`.
"""

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

# multiprocessing


def is_child_of_multiprocessing() -> bool:
    """A spawned child is one already while it imports its parent's main module."""
    process = sys.modules.get("multiprocessing.process")
    return process is not None and bool(
        process.parent_process() or getattr(process.current_process(), "_inheriting", False)
    )


def before_terminating_a_child(prepare: Callable[[int], None]) -> None:
    """Have multiprocessing call `prepare` with a child's process id before it sends SIGTERM."""
    from multiprocessing.popen_fork import Popen  # The other start methods inherit from it.

    terminate = Popen.terminate

    def prepare_and_terminate(self: Any) -> None:
        try:
            prepare(self.pid)
        finally:
            terminate(self)

    Popen.terminate = prepare_and_terminate  # type: ignore[method-assign]


# PyFlink


def java_stream(stream: Any) -> Any:
    return stream._j_data_stream


def java_environment(env: Any) -> Any:
    return env._j_stream_execution_environment


def java_table_environment(tables: Any) -> tuple[Any, Any]:
    """Return the Java TableEnvironment, and the StreamExecutionEnvironment that runs its jobs."""
    return tables._j_tenv, tables._get_j_env()


def java_sink(stream_sink: Any) -> Any:
    return stream_sink._j_data_stream_sink


def with_java_function(connector: Any, java_function: Any) -> Any:
    """Return a copy of a source or sink that stands for another Java object."""
    copied = copy.copy(connector)
    copied._j_function = java_function
    return copied


def without_keys(keyed_stream: Any) -> Any:
    """Return a stream of the same records, partitioned in the same way, but with no key."""
    return keyed_stream._values()


def in_thread_mode() -> bool:
    """Tell whether this interpreter runs inside a TaskManager's JVM."""
    return "_pemja" in sys.modules


def call_directly(process_element: Callable[[Any], Any]) -> None:
    """Have PyFlink give its records straight to the process function that is opening.

    That takes no context, and gives no result or one. PyFlink would set up a context for each
    record and sort out side outputs, in two generators that cost as much as all of our counting.
    """
    from pyflink.common import Row

    def with_times(value: Any) -> Any:
        timestamp, watermark, record = value
        for result in process_element(record):
            return (Row(timestamp, watermark, result),)
        return ()

    frame: Any = sys._getframe()
    while frame is not None:
        operation: Any = frame.f_locals.get("self") if frame.f_code.co_name == "open" else None
        around = getattr(operation, "_process_element_func", None)  # In thread mode.
        if around := around or getattr(operation, "process_element_func", None):
            inner: Any = inspect.getclosurevars(around).nonlocals
            if inner.get("process_element") is not process_element:
                return
            if in_thread_mode() and not inner["process_func"].__closure__:
                operation.process_element = process_element
            elif inner.get("has_side_output") is False:
                operation.process_element_func = with_times
            return
        frame = frame.f_back


def job_parameter(context: Any, key: str) -> str | None:
    # Thread mode hides job parameters from Python, but has the Java context at hand.
    java_context = getattr(context, "_runtime_context", None)
    if java_context is None:
        value = context.get_job_parameter(key, None)
    else:
        value = java_context.getGlobalJobParameters().get(key)
    return str(value) if value else None


def metric_group(context: Any) -> Any:
    """Return PyFlink's group for a function or a UDF, or None if its metrics are switched off."""
    if hasattr(context, "get_metrics_group"):
        return context.get_metrics_group()
    return context._base_metric_group  # A UDF's getter raises where the other returns None.


# Beam


def fused_operator() -> object:
    """Return an object that all functions of the calling thread's fused operator share."""
    from apache_beam.runners.worker.statesampler import get_current_tracker

    return get_current_tracker()


# pypaimon


def paimon_writers(write: Any) -> list[Any] | None:
    """Return None for a native writer. It swaps itself for another if asked for its attributes."""
    attributes = vars(vars(write).get("_python_writer") or write)
    store = attributes.get("file_store_write")
    return None if store is None else list(store.data_writers.copy().values())


def paimon_buffer_bytes(writer: Any) -> int:
    # Writers of blob and vector tables keep their ordinary columns in a buffer of their own.
    return int(getattr(writer, "_normal_buffer", writer._buffer).nbytes)
