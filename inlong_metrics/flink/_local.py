"""The mini-cluster, which does not load Flink's `plugins` folder as a real cluster does."""

import re
import socket
from pathlib import Path
from typing import Any

import pyflink
from py4j.protocol import Py4JJavaError
from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import add_jars_to_context_class_loader

from .. import _foreign
from .._core.messages import MetricConfigError, WarnOnce, bad_option, printable
from ._java import is_local

_PROMETHEUS = "org.apache.flink.metrics.prometheus.PrometheusReporterFactory"
_warn = WarnOnce()
_added: set[str] = set()
"""Factories whose jars were given to the submitting thread, which other threads cannot see."""


def environment_with_reporter(port: int) -> StreamExecutionEnvironment:
    if isinstance(port, bool) or not isinstance(port, int) or not 0 < port < 65536:
        raise bad_option("prometheus_port", port, "a number from 1 to 65535")
    env = StreamExecutionEnvironment.get_execution_environment(Configuration())
    configuration = _foreign.java_environment(env).getConfiguration()
    if not is_local(configuration):
        return env
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        # Flink would only log this, and run the job with no page.
        raise MetricConfigError(
            f"prometheus_port: {port} cannot be used ({error.strerror}); choose another"
        ) from None
    jars = Path(pyflink.__file__).parent.glob("plugins/metrics-prometheus/*.jar")
    add_jars_to_context_class_loader([jar.as_uri() for jar in jars])
    _added.add(_PROMETHEUS)
    for key, value in {
        "metrics.reporter.prom.factory.class": _PROMETHEUS,
        "metrics.reporter.prom.port": str(port),
        # The filter would report tables such as `a-b` and `a_b` as one series.
        "metrics.reporter.prom.filterLabelValueCharacters": "false",
        "rest.bind-address": "127.0.0.1",
        "rest.bind-port": "8081-8099",
    }.items():
        configuration.setString(key, value)
    return env


def warn_of_missing_reporters(configuration: Any) -> None:
    """Flink says this only in its log file, and runs the job without them."""
    if not is_local(configuration):
        return
    loader = get_gateway().jvm.Thread.currentThread().getContextClassLoader()
    for key, factory in configuration.toMap().items():
        if re.fullmatch(r"metrics\.reporter\.[^.]+\.factory\.class", key) and factory not in _added:
            try:
                loader.loadClass(factory)
            except Py4JJavaError:
                _warn(
                    factory,
                    "%s: the mini-cluster has no %s, so that reporter will not start. For "
                    "Prometheus, use flink.local_environment(). For another, put its jar on "
                    "HADOOP_CLASSPATH.",
                    printable(key),
                    printable(factory),
                )
