"""Builds one reporter, with its filters, from the settings under `metrics.reporter.<name>.`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._core import settings
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError, bad_option
from .._core.reading import Kind, Sample
from ._config_files import parse_yaml
from ._credentials import split_credentials
from ._log import LogReporter
from ._naming import FLINK_SCOPE
from ._scheduled import ScheduledReporter
from ._service import Keep, Service

ENTRY_POINT_GROUP = "inlong_metrics.reporters"

# The last two shape Flink's own variables and label values, which these reporters leave alone.
_COMMON = (
    "class factory.class interval filter.includes filter.excludes scope.delimiter "
    "scope.variables.additional scope.variables.excludes filterLabelValueCharacters"
)

_VARIABLES = "scope.variables.additional"
Settings = Mapping[str, Any]
_FORM = "<scope>[:<name>[,<name>][:<type>[,<type>]]], such as '*:numRecords*:counter,meter'"


def build(
    registry: MetricRegistry, name: str, given: Settings, passed_over: list[str]
) -> Service | None:
    """Add what only Flink knows to `passed_over`. That may be the whole reporter."""
    given = _with_variables_gathered(given)
    class_key = "factory.class" if "factory.class" in given or "class" not in given else "class"
    class_name = settings.text(given, class_key).strip()
    short_name = class_name.rpartition(".")[2].removesuffix("Factory")
    ours = class_name.startswith(("org.apache.flink.", "inlong_metrics.")) or "." not in class_name
    if ours and short_name in _BUILT_IN:
        make, own_keys = _BUILT_IN[short_name]
        unknown = _unknown(given, f"{_COMMON} {own_keys}".split())
        passed_over += [f"{name}.{key}" for key in unknown]
        return make(registry, given, _common(name, given))
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.name == class_name:
            reporter = entry_point.load()(dict(given))
            return ScheduledReporter(registry, reporter, **_common(name, given))
    if not class_name:
        _unknown(given, ["factory.class", "class"])
    elif meant := settings.nearest(short_name, _BUILT_IN, 0.85) if ours else None:
        raise bad_option(class_key, class_name, f"a class that exists, such as {meant}")
    elif "." not in class_name:
        expected = f"a Java class, or the name of an entry point in {ENTRY_POINT_GROUP}"
        raise bad_option(class_key, class_name, expected)
    passed_over.append(f"{name} ({short_name or 'no factory.class'})")
    return None


def _common(name: str, given: Settings) -> dict[str, Any]:
    includes, excludes = given.get("filter.includes"), given.get("filter.excludes")
    common: dict[str, Any] = {"name": name, "keep": parse_filters(includes, excludes)}
    if given.get("interval") is not None:
        common["interval"] = settings.duration(given, "interval")
    return common


def _unknown(given: Settings, known: list[str]) -> list[str]:
    """Flink ignores such keys. One that looks like a slip for one of ours is refused."""
    unknown = [key for key in given if key not in known]
    for key in unknown:
        if meant := settings.nearest(key, known, 0.82):
            raise MetricConfigError(f"{key}: there is no such setting; did you mean {meant!r}?")
    return unknown


def _with_variables_gathered(given: Settings) -> Settings:
    """Flink also takes a map as one key for each of its entries."""
    start = f"{_VARIABLES}."
    entries = {key[len(start) :]: value for key, value in given.items() if key.startswith(start)}
    rest = {key: value for key, value in given.items() if not key.startswith(start)}
    return {_VARIABLES: entries, **rest} if entries else rest


def _pairs(given: Settings, key: str, between: str, within: str) -> dict[str, str]:
    value = given.get(key)
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse_yaml(f"{key}: {value}", key)[key]
    if isinstance(value, Mapping):
        return {str(name): str(inner) for name, inner in value.items()}
    parts = [part.partition(within) for part in settings.text(given, key).split(between)]
    if any(name.strip() and not found for name, found, _ in parts):
        raise MetricConfigError(f"{key}: expected name{within}value pairs joined by '{between}'")
    return {name.strip(): inner.strip() for name, _, inner in parts if name.strip()}


def _labels(given: Settings) -> dict[str, str]:
    return _pairs(given, _VARIABLES, ",", ":")


def _naming(given: Settings) -> str:
    return settings.choice(given, "naming", ("inlong", "flink"), "inlong")


def _log(registry: MetricRegistry, given: Settings, common: dict[str, Any]) -> Service:
    delimiter = settings.text(given, "scope.delimiter") or "."
    return LogReporter(registry, delimiter=delimiter, **common)


def _prometheus(registry: MetricRegistry, given: Settings, common: dict[str, Any]) -> Service:
    from ._prometheus import PrometheusReporter

    common.pop("interval", None)
    port, host = settings.text(given, "port", "9249"), settings.text(given, "host", "127.0.0.1")
    return PrometheusReporter(
        registry, port, host.strip(), _naming(given), labels=_labels(given), **common
    )


def _pushgateway(registry: MetricRegistry, given: Settings, common: dict[str, Any]) -> Service:
    from ._pushgateway import THIS_PROCESS, PushgatewayReporter

    host, port = settings.text(given, "host"), settings.text(given, "port", "9091")
    url = settings.text(given, "hostUrl").strip() or (host and f"{host.strip()}:{port.strip()}")
    split_credentials(url if "://" in url else f"http://{url}", "host" if host else "hostUrl")
    # Flink keeps processes apart by a random job name. An instance key leaves the name alone.
    key = _pairs(given, "groupingKey", ";", "=")
    if settings.flag(given, "randomJobNameSuffix", True):
        key["process" if "instance" in key else "instance"] = THIS_PROCESS
    user = settings.text(given, "username")
    return PushgatewayReporter(
        registry,
        url,
        settings.text(given, "jobName") or "inlong",
        grouping_key=key,
        delete_on_close=settings.flag(given, "deleteOnShutdown", False),
        auth=(user, settings.text(given, "password")) if user else None,
        naming=_naming(given),
        labels=_labels(given),
        **common,
    )


def _otlp(registry: MetricRegistry, given: Settings, common: dict[str, Any]) -> Service:
    from ._otlp import OtlpReporter

    def choice(key: str, *choices: str) -> str | None:
        return settings.choice(given, key, choices, "") or None

    # Flink's default is gRPC, and its HTTP endpoint may leave out the path.
    protocol = choice("exporter.protocol", "grpc", "http", "http/protobuf") or "grpc"
    endpoint = settings.text(given, "exporter.endpoint").strip()
    if "://" in endpoint or (endpoint and protocol != "grpc"):
        split_credentials(endpoint, "exporter.endpoint")
        if protocol != "grpc" and urlsplit(endpoint).path in ("", "/"):
            endpoint = urlsplit(endpoint)._replace(path="/v1/metrics").geturl()
    timeout, batch_size = given.get("exporter.timeout"), settings.text(given, "batch.size", "0")
    if not re.fullmatch(r"\s*-?[0-9]{1,10}\s*", batch_size):
        raise bad_option("batch.size", batch_size, "a number of points, or 0 for no limit")
    service = {key: settings.text(given, key) for key in ("service.name", "service.version")}
    return OtlpReporter(
        registry,
        endpoint or None,
        timeout=0 if settings.is_zero(timeout) else settings.duration(given, "exporter.timeout"),
        batch_size=int(batch_size) if int(batch_size) > 0 else None,
        protocol=protocol,
        temporality=choice("temporality", "cumulative", "delta"),
        headers=_pairs(given, "exporter.headers", ",", "="),
        compression=choice("exporter.compression", "none", "gzip"),
        resource={key: value for key, value in service.items() if value},
        labels=_labels(given),
        **common,
    )


_Factory = Callable[[MetricRegistry, Settings, dict[str, Any]], Service]
_LOG: tuple[_Factory, str] = (_log, "")
_PUSHGATEWAY: tuple[_Factory, str] = (
    _pushgateway,
    "hostUrl host port jobName randomJobNameSuffix deleteOnShutdown groupingKey username password "
    "naming",
)
_OTLP: tuple[_Factory, str] = (
    _otlp,
    "exporter.endpoint exporter.protocol exporter.timeout exporter.compression exporter.headers "
    "service.name service.version temporality batch.size",
)
_BUILT_IN: dict[str, tuple[_Factory, str]] = {
    "Slf4jReporter": _LOG,
    "LogReporter": _LOG,
    "PrometheusReporter": (_prometheus, "port host naming"),
    "PrometheusPushGatewayReporter": _PUSHGATEWAY,
    "PushgatewayReporter": _PUSHGATEWAY,
    "OpenTelemetryMetricReporter": _OTLP,
    "OtlpReporter": _OTLP,
}


class _Rule(NamedTuple):
    scope: re.Pattern[str]
    name: re.Pattern[str]
    kinds: set[Kind]

    def matches(self, keys: tuple[str, ...], name: str, kind: Kind) -> bool:
        scopes = (".".join(keys), ".".join(FLINK_SCOPE + keys))
        return (
            kind in self.kinds
            and self.name.fullmatch(name) is not None
            and any(map(self.scope.fullmatch, scopes))
        )


def parse_filters(includes: object, excludes: object) -> Keep:
    included = _rules(includes, "filter.includes")
    excluded = _rules(excludes, "filter.excludes")
    if not included and not excluded:
        return None

    @lru_cache(maxsize=4096)
    def decide(keys: tuple[str, ...], name: str, kind: Kind) -> bool:
        wanted = not included or any(rule.matches(keys, name, kind) for rule in included)
        return wanted and not any(rule.matches(keys, name, kind) for rule in excluded)

    def keep(sample: Sample) -> bool:
        keys = tuple(key for key, _ in sample.scope.path)
        return decide(keys, sample.spec.name, sample.spec.kind)

    return keep


def _rules(given: object, key: str) -> list[_Rule]:
    if given is None:
        return []
    if isinstance(given, str) and given.lstrip().startswith("["):
        given = parse_yaml(f"{key}: {given}", key)[key]
    if isinstance(given, str) or not isinstance(given, Sequence):
        given = str(given).split(";")
    return [_rule(str(text).strip(), key) for text in given if str(text).strip()]


def _rule(text: str, key: str) -> _Rule:
    parts = [[item.strip() for item in (part or "*").split(",")] for part in text.split(":")]
    try:
        scopes, names, kinds = parts + [["*"]] * (3 - len(parts))
        return _Rule(
            _pattern(scopes),
            _pattern(names),
            set(Kind) if "*" in kinds else {Kind(kind.lower()) for kind in kinds},
        )
    except (ValueError, re.error):
        raise bad_option(key, text, _FORM) from None


def _pattern(alternatives: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(alternatives).replace("*", ".*"))
