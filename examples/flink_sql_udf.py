"""A Table UDF with a source's metrics, used from SQL.

python examples/flink_sql_udf.py
"""

import json
import sys

from pyflink.table import EnvironmentSettings, ScalarFunction, TableEnvironment
from pyflink.table.udf import udf

from inlong_metrics import SKIPPED, MetricOption, flink

OPTIONS = {
    "inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=sql",
    "dirty.ignore": "true",
}


class Amount(ScalarFunction):
    def __init__(self, options):
        # Read here, so that a bad option fails when the job is built.
        self.option = MetricOption.from_options(options)

    def open(self, context):
        self.decode = flink.source_metric(context, self.option).wrap_deserialize(json.loads)

    def eval(self, raw):
        order = self.decode(raw)
        return None if order is SKIPPED else order["amount"]


def register(tables):
    tables.create_temporary_function("amount", udf(Amount(OPTIONS), result_type="BIGINT"))


if __name__ == "__main__":
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set_python_executable(sys.executable)
    flink.enable(tables)
    register(tables)
    tables.execute_sql(
        """SELECT amount(line) FROM (VALUES ('{"amount": 42}'), ('not json')) AS orders(line)"""
    ).print()
