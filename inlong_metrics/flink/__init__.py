"""InLong's metrics in PyFlink jobs. They appear in Flink's own reporters.

flink.enable(t_env)  # Then 'inlong.metric.labels' works in the WITH clause of any table.
orders = flink.deserialize(lines, json.loads, options)
out = flink.serialize(orders, json.dumps, sink_options, output_type=Types.STRING())
"""

from .._core.messages import needs_extra

with needs_extra("flink", ", on Python 3.12 or older"):
    from . import testing
    from ._connectors import enable, from_source, local_environment, sink_to, totals
    from ._keyed_state import timed_state
    from ._opening import cdc_metric, sink_metric, source_metric
    from ._stages import deserialize, instrument, serialize

__all__ = [
    "cdc_metric",
    "deserialize",
    "enable",
    "from_source",
    "instrument",
    "local_environment",
    "serialize",
    "sink_metric",
    "sink_to",
    "source_metric",
    "testing",
    "timed_state",
    "totals",
]
