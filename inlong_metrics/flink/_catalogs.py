"""Finds the labelled tables of catalogs that make their own connectors, without asking us."""

import re
from collections.abc import Iterator
from typing import Any

from pyflink.java_gateway import get_gateway

from .._connector.options import LABELS_KEY, is_ours
from .._core.messages import logger, printable


def warn_of_catalogs(tables: Any, stream_graph: Any) -> None:
    """The graph does not say which tables it has, but its names and descriptions mention them."""
    for name in tables.listCatalogs():
        catalog = tables.getCatalog(name).get()
        if catalog.getFactory().isPresent():
            texts = [stream_graph.getJobName()]
            for node in stream_graph.getStreamNodes().toArray():
                texts.append(f"{node.getOperatorName()} {node.getOperatorDescription()}")
            for table in _labelled(catalog, texts, tables.getCurrentDatabase()):
                logger.warning(
                    "The table %s is not measured, because its catalog makes its connector. "
                    "Give the labels to a temporary table with the same connector.",
                    printable(f"{name}.{table}"),
                )


def _labelled(catalog: Any, texts: list[str], current_database: str) -> Iterator[str]:
    path = get_gateway().jvm.org.apache.flink.table.catalog.ObjectPath
    for database in catalog.listDatabases():
        if database == current_database or _mentions(texts, database):
            for table in catalog.listTables(database):
                if mentions := _mentions(texts, table):
                    options = catalog.getTable(path(database, table)).getOptions()
                    in_a_hint = any(LABELS_KEY in text for text in mentions)
                    if in_a_hint or any(map(is_ours, options)):
                        yield f"{database}.{table}"


def _mentions(texts: list[str], name: str) -> list[str]:
    return list(filter(re.compile(rf"(?<![^\W_]){re.escape(name)}(?!\w)").search, texts))
