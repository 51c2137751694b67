"""A Flink SQL job that copies orders from JSON Lines files, with InLong's metrics on both tables.

    python examples/flink_sql.py orders/ out/ --follow

Each line is like {"id": 1, "amount": 9.5}, and any other is skipped and counted. With --follow the
job waits for more files, and Flink's Prometheus reporter serves http://localhost:9249/metrics.
"""

import argparse
from pathlib import Path

from pyflink.table import StreamTableEnvironment

from inlong_metrics import flink


def quoted(path):
    return "'" + str(Path(path).absolute()).replace("'", "''") + "'"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--follow", action="store_true", help="keep running when the input is read")
    parser.add_argument("--port", type=int, default=9249, help="of Flink's Prometheus reporter")
    arguments = parser.parse_args()

    env = flink.local_environment(arguments.port)
    env.enable_checkpointing(1000)
    t_env = StreamTableEnvironment.create(env)
    flink.enable(t_env)

    follow = "'source.monitor-interval' = '1 s'," if arguments.follow else ""
    t_env.execute_sql(f"""
        CREATE TABLE orders (id BIGINT, amount DOUBLE) WITH (
            'connector' = 'filesystem', 'path' = {quoted(arguments.input)}, {follow}
            'format' = 'json', 'dirty.ignore' = 'true',
            'inlong.metric.labels' = 'groupId=shop&streamId=orders&nodeId=in')""")
    t_env.execute_sql(f"""
        CREATE TABLE cents (id BIGINT, cents BIGINT) WITH (
            'connector' = 'filesystem', 'path' = {quoted(arguments.output)}, 'format' = 'json',
            'inlong.metric.labels' = 'groupId=shop&streamId=orders&nodeId=out')""")
    result = t_env.execute_sql(
        "INSERT INTO cents SELECT id, CAST(ROUND(amount * 100) AS BIGINT) FROM orders"
    )
    totals = flink.totals(result, streamId="orders")
    print(
        "{numRecordsIn} read, {dirtyRecordsOut} skipped, {numRecordsOut} written".format(**totals)
    )


if __name__ == "__main__":
    main()
