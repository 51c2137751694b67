"""Compiles the companion operator with the Janino that Flink ships, when the job is built."""

import atexit
import shutil
import tempfile
import zipfile
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from pyflink.java_gateway import get_gateway
from pyflink.util.java_utils import to_jarray


def new_companion(env: Any, uid: str, relaying: bool) -> Any:
    """Return a Java companion operator, and see to it that its jar goes with `env`'s job."""
    gateway = get_gateway()
    url, companion_class = _compiled(gateway)
    jars = gateway.jvm.org.apache.flink.configuration.PipelineOptions.JARS
    if url not in (env._j_stream_execution_environment.getConfiguration().get(jars) or ()):
        env.add_jars(url)
    arguments = to_jarray(gateway.jvm.Object, [uid, relaying])
    return companion_class.getConstructors()[0].newInstance(arguments)


@cache
def _compiled(gateway: Any) -> tuple[str, Any]:
    jvm = gateway.jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(loader)
    compiler.setTargetVersion(8)
    compiler.cook(files(__package__).joinpath("Companion.java").read_text("utf-8"))

    folder = tempfile.mkdtemp(prefix="inlong-metrics-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    jar = Path(folder, "inlong-metrics-companion.jar")
    with zipfile.ZipFile(jar, "w") as archive:
        for name, bytecode in compiler.getBytecodes().items():
            archive.writestr(name.replace(".", "/") + ".class", bytes(bytecode))
    urls = to_jarray(jvm.java.net.URL, [jvm.java.net.URL(jar.as_uri())])
    own_loader = jvm.java.net.URLClassLoader(urls, loader)
    return jar.as_uri(), own_loader.loadClass("inlong_metrics.Companion")
