"""`inlong-metrics dashboard`: a Grafana dashboard."""

import itertools
import json
from argparse import Namespace
from typing import Any

from .panels import Panel, rows
from .promql import Queries

_VARIABLES = {"groupId": "group", "streamId": "stream", "nodeId": "node"}
_DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 8


def run(arguments: Namespace) -> int:
    print(json.dumps(build(arguments.naming, arguments.labels), indent=2))
    return 0


def build(naming: str, keys: str) -> dict[str, Any]:
    plain = Queries(naming, keys, "$__rate_interval")
    variables = {key: name for key, name in _VARIABLES.items() if key in plain.keys}
    # Raw strings, because Grafana escapes the chosen values for a regex with backslashes.
    matchers = [f"{key}=~`${{{name}:regex}}`" for key, name in variables.items()]
    queries = Queries(naming, keys, plain.window, ", ".join(matchers))

    panels: list[dict[str, Any]] = []
    ids, top = itertools.count(1), 0
    for title, members in rows(queries).items():
        position = {"h": 1, "w": 24, "x": 0, "y": top}
        row = {"type": "row", "id": next(ids), "title": title, "collapsed": False, "panels": []}
        panels.append({**row, "gridPos": position})
        for index, panel in enumerate(members):
            line, column = divmod(index, _COLUMNS)
            place = {"h": _HEIGHT, "w": _WIDTH, "x": column * _WIDTH, "y": top + 1 + line * _HEIGHT}
            panels.append({"id": next(ids), "gridPos": place, **_time_series(panel, plain.keys)})
        top = panels[-1]["gridPos"]["y"] + _HEIGHT

    choices = [
        _variable(
            name,
            key,
            plain.series("(numSnapshotCreate|numSnapshotError)(_total)?", *matchers[:index]),
        )
        for index, (key, name) in enumerate(variables.items())
    ]
    datasource = {"type": "datasource", "name": "datasource", "query": "prometheus"}
    return {
        "uid": f"inlong-metrics-{naming}",
        "title": f"InLong connectors ({naming} naming)",
        "tags": ["inlong"],
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [datasource, *choices]},
        "panels": panels,
    }


def _variable(name: str, key: str, selector: str) -> dict[str, Any]:
    return {
        "type": "query",
        "name": name,
        "datasource": _DATASOURCE,
        "query": f"label_values({selector}, {key})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def _time_series(panel: Panel, keys: list[str]) -> dict[str, Any]:
    labels = " ".join(f"{{{{{key}}}}}" for key in (*(keys if panel.of_node else ()), *panel.by))
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": _DATASOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": f"{labels} {legend}"}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }
