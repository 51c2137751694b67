"""Compiles the folder `java` with the Janino that Flink ships, when the job is built."""

import atexit
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import to_jarray

from .._core.messages import MetricConfigError


class Library:
    """Our Java classes, in jars of their own."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        jvm = self._jvm = get_gateway().jvm
        self._folder = tempfile.mkdtemp(prefix="inlong-metrics-")
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        self._urls: list[str] = []
        self._more: dict[str, Any] = {}
        parent = jvm.Thread.currentThread().getContextClassLoader()
        self._loader = self._load("companion", sources, parent)
        if missing := list(self._class("Internals").getField("MISSING").get(None)):
            raise self._unsupported(f"it has no {', no '.join(missing)}")
        self.internals = self.new("Internals")

    def compile_more(self, class_name: str, source: str) -> Any:
        """Return a class that only some jobs need. It is compiled once."""
        if class_name not in self._more:
            loader = self._load(class_name, {f"{class_name}.java": source}, self._loader)
            self._more[class_name] = loader.loadClass(f"inlong_metrics.{class_name}")
        return self._more[class_name]

    def new(self, class_name: str, *arguments: object) -> Any:
        """Call the one public constructor of a class."""
        (constructor,) = self._class(class_name).getConstructors()
        return constructor.newInstance(to_jarray(self._jvm.Object, arguments))

    def ship_with(self, configuration: Any) -> None:
        """See to it that our jars go with the jobs that have this Java Configuration."""
        options = self._jvm.org.apache.flink.configuration
        jars = self._jvm.java.util.ArrayList()
        jars.addAll(configuration.get(options.PipelineOptions.JARS) or jars)
        jars.addAll(as_list([url for url in self._urls if url not in jars]))
        # `flink run` lists PyFlink's jar, but a job that sets `pipeline.jars` replaces that list.
        remote = not is_local(configuration)
        if remote and not any("flink-python" in jar for jar in jars):
            runner = self._loader.loadClass("org.apache.flink.python.PythonFunctionRunner")
            jars.add(runner.getProtectionDomain().getCodeSource().getLocation().toString())
        configuration.set(options.PipelineOptions.JARS, jars)

    def _class(self, name: str) -> Any:
        return self._loader.loadClass(f"inlong_metrics.{name}")

    def _load(self, name: str, sources: Mapping[str, str], parent: Any) -> Any:
        jar = Path(self._folder, f"inlong-metrics-{name}.jar")
        with zipfile.ZipFile(jar, "w") as archive:
            for path, bytecode in self._compile(sources, parent).items():
                archive.writestr(path, bytes(bytecode))
        self._urls.append(jar.as_uri())
        net = self._jvm.java.net
        return net.URLClassLoader(to_jarray(net.URL, [net.URL(jar.as_uri())]), parent)

    def _compile(self, sources: Mapping[str, str], loader: Any) -> Any:
        codehaus = self._jvm.org.codehaus
        resource = codehaus.commons.compiler.util.resource
        classes = self._jvm.java.util.HashMap()
        compiler = codehaus.janino.Compiler()
        compiler.setIClassLoader(codehaus.janino.ClassLoaderIClassLoader(loader))
        compiler.setClassFileCreator(resource.MapResourceCreator(classes))
        compiler.setTargetVersion(8)
        compiler.setDebugSource(True)
        compiler.setDebugLines(True)
        units = [resource.StringResource(name, text) for name, text in sources.items()]
        try:
            compiler.compile(to_jarray(resource.Resource, units))
        except Py4JJavaError as error:
            cause = error.java_exception
            while cause.getCause() is not None:
                cause = cause.getCause()
            raise self._unsupported(cause.getMessage()) from None
        return classes

    def _unsupported(self, why: str) -> MetricConfigError:
        version = self._jvm.org.apache.flink.runtime.util.EnvironmentInformation.getVersion()
        return MetricConfigError(
            f"Flink {version} is not supported by this release of inlong-metrics ({why}); "
            "Flink 1.20 and 2.3 are tested"
        )


def is_local(configuration: Any) -> bool:
    """Tell whether jobs with this Java Configuration run on the mini-cluster."""
    return bool(configuration.getString("execution.target", "") == "local")


def as_list(texts: list[str]) -> Any:
    jvm = get_gateway().jvm
    return jvm.java.util.Arrays.asList(to_jarray(jvm.Object, texts))


def sources() -> dict[str, str]:
    folder = files(__package__).joinpath("java")
    return {f.name: f.read_text("utf-8") for f in folder.iterdir() if f.name.endswith(".java")}


def library() -> Library:
    return _library_of(get_gateway())


@cache
def _library_of(gateway: object) -> Library:
    return Library(sources())
