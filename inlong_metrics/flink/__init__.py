"""InLong's metrics in PyFlink jobs. They appear in Flink's own reporters.

orders = flink.deserialize(lines, json.loads, options)
out = flink.serialize(orders, json.dumps, sink_options, output_type=Types.STRING())
"""

from .._core.messages import needs_extra

with needs_extra("flink", ", on Python 3.12 or older"):
    from ._keyed_state import timed_state
    from ._opening import cdc_metric, sink_metric, source_metric
    from ._stages import deserialize, instrument, serialize

__all__ = [
    "cdc_metric",
    "deserialize",
    "instrument",
    "serialize",
    "sink_metric",
    "source_metric",
    "timed_state",
]
