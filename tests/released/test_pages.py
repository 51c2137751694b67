import pytest

from tests.released.programs import page_programs, run_page

PROGRAMS = page_programs(needing_flink=False)


def test_every_page_is_found():
    assert [*PROGRAMS] == ["README 0", "audit-and-dirty-data", "connectors", "reporters"]
    assert [*page_programs(needing_flink=True)] == ["README 1", "pyflink"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_python_blocks_run(tmp_path, name):
    assert "failed" not in run_page(PROGRAMS[name], tmp_path).stderr
