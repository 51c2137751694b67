"""Kafka to Kafka and files to PostgreSQL, in SQL. As a script, it takes its settings as JSON."""

import json
import os
import sys

from pyflink.table import EnvironmentSettings, TableEnvironment
from pyflink.table.udf import udf

from inlong_metrics import flink

TABLES = """
CREATE TABLE clicks (id BIGINT, page STRING, unused STRING,
    at_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR at_time AS at_time) WITH (
    'connector' = 'kafka', 'topic' = 'clicks', 'properties.bootstrap.servers' = '{kafka}',
    'scan.startup.mode' = 'earliest-offset', 'format' = 'json', 'dirty.ignore' = 'true',
    'dirty.side-output.enable' = 'true', 'dirty.side-output.connector' = 'file',
    'dirty.side-output.file.path' = '{folder}/dirty',
    'metrics.audit.proxy.hosts' = '{audit}', {labels}clicks');
CREATE TABLE pages (id BIGINT, page STRING,
    at_time TIMESTAMP_LTZ(3) METADATA FROM 'timestamp') WITH (
    'connector' = 'kafka', 'topic' = 'pages', 'properties.bootstrap.servers' = '{kafka}',
    'sink.delivery-guarantee' = 'exactly-once', 'sink.transactional-id-prefix' = 'pages',
    'properties.transaction.timeout.ms' = '600000', 'key.format' = 'csv', 'key.fields' = 'id',
    'value.format' = 'json', 'metrics.audit.proxy.hosts' = '{audit}', {labels}pages');
CREATE TABLE orders (id BIGINT, page STRING) WITH (
    'connector' = 'filesystem', 'path' = '{folder}/in', 'source.monitor-interval' = '100 ms',
    'format' = 'json', 'dirty.ignore' = 'true', {labels}orders');
CREATE TABLE stored (id BIGINT, page STRING, PRIMARY KEY (id) NOT ENFORCED) WITH (
    'connector' = 'jdbc', 'url' = 'jdbc:{postgres}', 'table-name' = 'stored', {labels}stored')
"""


def submit(config, places):
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    for key, value in config.items():
        tables.get_config().set(key, str(value))
    tables.get_config().set("table.exec.sink.require-on-conflict", "false")
    flink.enable(tables)

    @udf(result_type="BIGINT")
    def crashing(number):
        marker = f"{places['folder']}/crash at {number}"
        if number % 1000 == 501 and os.path.exists(marker):
            os.remove(marker)
            raise RuntimeError("crash")
        return number

    tables.create_temporary_function("crashing", crashing)
    labels = "'inlong.metric.labels' = 'groupId=g&streamId=s&nodeId="
    for statement in TABLES.format(labels=labels, **places).split(";"):
        tables.execute_sql(statement)
    inserts = tables.create_statement_set()
    inserts.add_insert_sql("INSERT INTO pages SELECT crashing(id), page, at_time FROM clicks")
    inserts.add_insert_sql("INSERT INTO stored SELECT crashing(id), page FROM orders")
    return inserts.execute().get_job_client()


if __name__ == "__main__":
    submit(*map(json.loads, sys.argv[1:]))
