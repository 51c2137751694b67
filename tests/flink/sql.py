"""Tables in files, for jobs that need no server."""

from pyflink.table import EnvironmentSettings, TableEnvironment

from inlong_metrics import flink
from tests.flink import jobs


def table_environment(values, enabled=True):
    settings = EnvironmentSettings.new_instance().with_configuration(jobs.configuration(values))
    tables = TableEnvironment.create(settings.build())
    if enabled:
        flink.enable(tables)
    return tables


def create(tables, name, columns, options):
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    tables.execute_sql(f"CREATE TABLE {name} ({columns}) WITH ({listed})")


def files(path, format="json", **more):
    return {"connector": "filesystem", "path": path, "format": format, **more}


def insert(tables, *statements):
    inserts = tables.create_statement_set()
    for statement in statements:
        inserts.add_insert_sql(f"INSERT INTO {statement}")
    return inserts.execute()
