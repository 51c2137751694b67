"""What `flink.enable` does while an environment's jobs are built: Java asks, and this decides."""

import json
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pyflink.common import Types
from pyflink.datastream import DataStream
from pyflink.java_gateway import get_gateway

from .. import _foreign
from .._connector.options import MetricOption, is_ours
from .._connector.parts.dirty import check_destination
from .._core.messages import MetricConfigError, logger, printable
from ._catalogs import warn_of_catalogs
from ._functions import ROLES, Plan, Relay
from ._hosts import give_hosts
from ._java import library
from ._local import warn_of_missing_reporters
from ._placement import UID_PREFIX
from ._relay import Abilities

_MODULE = "inlong-metrics"
_UTC = "Z"
# Java keeps each of these alive for as long as its environment, but cannot hand it back.
_by_name: "WeakValueDictionary[str, Jobs]" = WeakValueDictionary()


class Connector(NamedTuple):
    """A Java source or sink that has been given our options."""

    role: str
    option: MetricOption | None
    described: str
    is_table: bool = False
    table: str | None = None
    """The name of a table that has one."""
    time_column: str | None = None
    zone: str = _UTC
    local_watermarks: bool | None = False
    """Whether its watermarks are local times, as those of a TIMESTAMP are. None if not known."""


class Jobs:
    """The jobs of one StreamExecutionEnvironment, and of the table environments on it."""

    class Java:
        implements = ("java.util.function.BiFunction",)

    def __init__(self, planning: Any) -> None:
        self.enabled = self.has_stages = False
        self._planning = planning
        self.marks = library().new("Marks")
        self._connectors: list[Connector] = []
        self._table_environments: list[Any] = []
        self._local_watermarks: set[bool] = set()

    @classmethod
    def of(cls, java_env: Any) -> "Jobs":
        planning = library().new("Planning")
        if (name := planning.nameInstalledIn(java_env)) is not None:
            return _by_name[name]
        jobs = cls(planning)
        _by_name[name := str(id(jobs))] = jobs
        planning.install(java_env, jobs, name)
        return jobs

    def watch_tables(self, java_tables: Any) -> None:
        if _MODULE not in [entry.name() for entry in java_tables.listFullModules()]:
            modules = library().internals.moduleManager(java_tables)
            module = library().new("Tables", modules, self.marks, self._planning)
            java_tables.loadModule(_MODULE, module)
            self._table_environments.append(java_tables)

    def number(self, connector: Connector) -> int:
        """Return the number under which Java is to mark a connector."""
        if connector.option is not None:
            check_destination(connector.option.dirty, own_sink=False)
        if connector not in self._connectors:
            self._connectors.append(connector)
        return self._connectors.index(connector)

    def apply(self, question: str, objects: Sequence[Any] | None) -> str:
        """Answer Java. An exception would reach the user without its message."""
        fields = json.loads(question)
        try:
            if fields["type"] == "table":
                return json.dumps({"type": "done", **self._plan_table(fields)})
            if fields["type"] == "lookup":
                _warn_of_lookup(self._connectors[fields["number"]])
            else:
                assert objects is not None
                self._finish_job(objects[0], objects[1], fields["restoring"])
        except Exception as error:
            reason = str(error) if isinstance(error, MetricConfigError) else traceback.format_exc()
            return json.dumps({"type": "failed", "reason": reason})
        return json.dumps({"type": "done"})

    def _plan_table(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        role, name, options = fields["role"], fields["name"], fields["options"]
        table = None if name.startswith("*anonymous") else name
        option = MetricOption.from_options(options)
        zone, local = fields["zone"], fields["localWatermarks"]
        if role == "source" and local is not None:
            self._local_watermarks.add(local and zone != _UTC)
        described = f"The table {printable(name)}"
        time_column = fields["timeColumn"]
        connector = Connector(role, option, described, True, table, time_column, zone, bool(local))
        # A table that has no labels now may have had them in the savepoint.
        number = self.number(connector) if _has_work(option) or fields["restoring"] else None
        return {"keys": list(filter(is_ours, options)), "number": number}

    def _finish_job(self, stream_graph: Any, configuration: Any, restoring: bool) -> None:
        graph = cache(partial(library().new, "Graph", stream_graph))  # Making it fixes the ids.
        if self.has_stages:
            graph().moveCompanionsAside()
        measures = self._measure_connectors(stream_graph, graph, configuration, restoring)
        if measures or self.has_stages or self.enabled:
            if give_hosts(stream_graph, self.enabled) or measures:
                library().ship_with(configuration)
            warn_of_missing_reporters(configuration)
            library().new("Functions$Finder").noteIfBounded(stream_graph)

    def _measure_connectors(
        self, stream_graph: Any, get_graph: Callable[[], Any], configuration: Any, restoring: bool
    ) -> bool:
        """Tell whether any operator was added."""
        uses = [(self._connectors[use.number()], use) for use in self.marks.findIn(stream_graph)]
        for tables in self._table_environments:
            warn_of_catalogs(tables, stream_graph)
        holds = restoring and stream_graph.isChainingEnabled()
        if not any(holds or _has_work(connector.option) for connector, _ in uses):
            return False
        graph = get_graph()
        # Measured uses come first, so that their numbers do not depend on the others.
        uses.sort(key=lambda pair: not _has_work(pair[0].option))
        for (connector, use), uid in zip(uses, _state_uids(uses, graph), strict=True):
            if connector.is_table and connector.role == "sink":
                # Its watermarks come from the sources, and mean nothing if those differ in kind.
                kinds = self._local_watermarks
                connector = connector._replace(
                    local_watermarks=any(kinds) if len(kinds) < 2 else None
                )
            if _has_work(connector.option):
                _measure(graph, uid, connector, use, stream_graph, configuration)
            elif holds:
                graph.hold(use.node(), uid, library().new("Companion", uid, False))
        return True


def _has_work(option: MetricOption | None) -> bool:
    return option is not None and bool(option.labels or option.skips_dirty)


def _warn_of_lookup(connector: Connector) -> None:
    if _has_work(connector.option):
        logger.warning(
            "%s is not measured where it is looked up, as in a lookup join: only scans and sinks "
            "have InLong's metrics.",
            connector.described,
        )


def _state_uids(uses: list[tuple[Connector, Any]], graph: Any) -> Iterator[str]:
    """Name each connector's metric state by what stays the same when labels come and go."""
    names = Counter(use.node().getOperatorName() for _, use in uses)
    seen: Counter[str] = Counter()
    for connector, use in uses:
        node = use.node()
        if connector.table is not None:
            name = f"table:{connector.table}"
        elif connector.is_table or graph.hadUid(node) or names[node.getOperatorName()] > 1:
            name = f"id:{graph.idOf(node)}"
        else:
            name = f"name:{node.getOperatorName()}"
        seen[uid := f"{UID_PREFIX}{connector.role}:{name}"] += 1
        yield uid if seen[uid] == 1 else f"{uid}#{seen[uid]}"


def _measure(
    graph: Any, uid: str, connector: Connector, use: Any, stream_graph: Any, configuration: Any
) -> None:
    option, reads = connector.option, connector.role == "source"
    assert option is not None
    skips = option.skips_dirty
    formats = library().new("Formats", use.node().getOperatorFactory(), reads)
    has_format = bool(formats.exist())
    abilities = Abilities(has_format, has_format and not formats.ignoreErrors(), use.hasKinds())
    _say_what_is_missing(connector, abilities, skips)
    if has_format:
        formats.measure(uid)
    rows = use.rows(connector.time_column)
    rows.inZone(connector.zone, connector.local_watermarks)
    tally = library().new("Tally", uid, rows)
    keeps = skips and bool(option.dirty and option.dirty.side_output)
    tally.configure(has_format, option.audit is not None, skips, keeps)
    function = Relay(Plan(ROLES[connector.role], option, uid, None), abilities)
    companion = library().new("Companion", uid, True)
    operator = _python_operator(function, stream_graph, configuration)
    if not graph.measure(use.node(), reads, tally, companion, operator):
        raise MetricConfigError(
            f"{connector.described} cannot be measured, because nothing can be chained to its "
            "operator. Leave operator chaining on, for the job and for that operator."
        )


def _say_what_is_missing(connector: Connector, abilities: Abilities, skips: bool) -> None:
    if abilities.has_format and not abilities.sees_errors:
        dropped = f"{connector.described} has ignore-parse-errors, which drops bad messages unseen"
        if skips:
            raise MetricConfigError(f"dirty.ignore: {dropped}; remove one of the two options")
        logger.warning("%s. It has no count of errors; dirty.ignore would give one.", dropped)
    elif skips and not abilities.has_format:
        logger.warning(
            "%s has no format that takes one message at a time. So dirty.ignore skips nothing "
            "there, and it has no count of dirty records.",
            connector.described,
        )


def _python_operator(function: Relay, stream_graph: Any, configuration: Any) -> Any:
    """Have PyFlink make the operator for `function`, in an environment that runs nothing."""
    flink = get_gateway().jvm.org.apache.flink
    env = flink.streaming.api.environment.StreamExecutionEnvironment(configuration.clone())
    applied = DataStream(env.fromSequence(0, 0)).process(function, Types.LONG())
    flink.python.util.PythonConfigUtil.configPythonOperator(env)
    # That has listed the files which the workers need, such as those of `python.files`.
    files = flink.configuration.PipelineOptions.CACHED_FILES
    if (listed := env.getConfiguration().get(files)) is not None:
        stream_graph.getJobConfiguration().set(files, listed)
        if "addUserArtifact" in dir(stream_graph):  # Flink 1.20 has only the configuration.
            for entry in env.getCachedFiles():
                stream_graph.addUserArtifact(entry.getField(0), entry.getField(1))
    return _foreign.java_stream(applied).getTransformation().getOperatorFactory()
