import os
from pathlib import Path

import pytest

from tests.support.helpers import child_environment, program


@pytest.fixture(scope="session", autouse=True)
def flink_home(tmp_path_factory):
    """Set up the environment that PyFlink's one JVM starts with."""
    program("java")
    home = Path(pytest.importorskip("pyflink").__file__).parent
    plugins = [
        *home.glob("plugins/metrics-prometheus/*.jar"),
        *home.glob("plugins/metrics-slf4j/*.jar"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PATH", "PYTHONPATH", "JVM_ARGS"):
            patch.setenv(name, child_environment()[name])
        patch.setenv("HADOOP_CLASSPATH", os.pathsep.join(map(str, plugins)))
        patch.setenv("FLINK_LOG_DIR", str(tmp_path_factory.mktemp("flink-log")))
        yield home


@pytest.fixture
def flink_log():
    """Return a function that gives what the JVM has logged."""
    return lambda: "".join(p.read_text() for p in Path(os.environ["FLINK_LOG_DIR"]).glob("*.log*"))


@pytest.fixture(params=["process", "thread"])
def mode(request):
    return request.param
