"""Several processes that report as one."""

import gc
import multiprocessing
import os
import pickle
import stat
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from inlong_metrics import MetricConfigError, MetricRegistry
from tests.support import workers
from tests.support.helpers import eventually, run_python, run_script

METHODS = ["fork", "spawn", "forkserver"]
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def shared(folder):
    return MetricRegistry(shared=folder)


def values(registry):
    return {sample.spec.name: sample.value for sample in registry.read().samples}


def run(context, target, *arguments):
    child = context.Process(target=target, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("method", METHODS)
def test_counters_and_histograms_of_pools_add_up(method):
    registry, context = MetricRegistry(shared=True), multiprocessing.get_context(method)
    workers.read(registry, 1)
    with ProcessPoolExecutor(2, context) as executor:
        list(executor.map(workers.read, [registry] * 10, [100] * 10))
    assert values(registry)["numRecordsIn"] == 1001
    pool = context.Pool(2)
    pool.starmap(workers.read, [(registry, 100)] * 10)
    pool.close()
    pool.join()
    run(context, workers.read, registry, 5)
    found = values(registry)
    assert [found[name] for name in ("numRecordsIn", "numBytesIn", "deserializeTime")] == [
        2006,
        4012,
        2006,
    ]


@pytest.mark.parametrize("method", METHODS)
def test_a_registry_at_the_top_of_a_module_is_shared_and_its_folder_goes(method, tmp_path):
    (tmp_path / "job.py").write_text(f"""
import multiprocessing
from inlong_metrics import MetricRegistry
registry = MetricRegistry(shared=True)
handled = registry.counter("handled")

def work(_):
    handled.inc()

if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        pool.map(work, range(1000))
    print(registry.read().samples[0].value, registry.branch.tree.share.path)
""")
    done = run_python(tmp_path / "job.py")
    total, folder = done.stdout.split()
    assert (total, done.stderr, os.path.exists(folder)) == ("1000", "", False)


def test_each_gauge_merges_as_it_means_and_goes_with_its_process(shared):
    release, children = FORK.Event(), []
    for number in (5, 2):
        children.append(
            FORK.Process(
                target=workers.hold,
                args=(shared, number, ready := FORK.Event(), release),
                daemon=True,
            )
        )
        children[-1].start()
        assert ready.wait(20)
    found = values(shared)
    assert [found[name] for name in ("connections", "depth", "deepest", "setting")] == [7, 7, 5, 2]
    assert 300_000 <= found["currentEmitEventTimeLag"] < 360_000
    release.set()
    for child in children:
        child.join()
    found = values(shared)
    assert found["numRecordsIn"] == 7
    assert not {"connections", "depth", "deepest", "setting", "currentEmitEventTimeLag"} & set(
        found
    )


def test_a_job_stays_bounded_after_its_workers_have_gone(shared):
    for _ in range(2):
        run(FORK, lambda: workers.source_of(shared, **{"inlong.metric.bounded": True}).close())
    assert values(shared)["isBounded"] == 1


def test_neither_files_nor_series_grow_with_churn(shared, folder):
    def after(count):
        for _ in range(count):
            run(FORK, workers.read, shared, 1)
        return len(shared.read().samples), len(list(folder.iterdir()))

    assert after(4) == after(60)
    assert values(shared)["numRecordsIn"] == 64


def test_a_killed_worker_loses_at_most_a_second_and_no_total_goes_down(shared):
    truth, seen = FORK.RawValue("q"), []
    child = FORK.Process(target=workers.count_until_killed, args=(shared, truth), daemon=True)
    child.start()
    eventually(lambda: truth.value > 100)
    a_second_before, deadline = truth.value, time.monotonic() + 1
    while time.monotonic() < deadline:
        seen.append(values(shared).get("c", 0))
    child.kill()
    child.join()
    seen += [values(shared)["c"] for _ in range(3)]
    assert seen == sorted(seen)
    assert a_second_before <= seen[-1] <= truth.value + 1


def test_a_restored_total_that_the_folder_has_is_not_counted_twice(shared):
    with ProcessPoolExecutor(1, FORK) as executor:
        state = executor.submit(workers.read, shared, 10).result()
    with workers.source_of(shared, type(state).from_json(state.to_json())) as source:
        source.output_metrics(1, 0)
        assert source.values()["numRecordsIn"] == values(shared)["numRecordsIn"] == 11


def test_a_copy_in_this_process_leaves_its_totals_when_it_is_collected(shared):
    shared.counter("c").inc()
    for _ in range(3):
        pickle.loads(pickle.dumps(shared)).counter("c").inc(10)
    gc.collect()
    assert values(shared) == {"c": 31}


def test_only_its_owner_can_write_there_and_damage_is_left_out(shared, folder, caplog):
    shared.counter("c").inc()
    shared.read()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {
        0
    }
    (folder / f"inlong-{'0' * 32}.alive").touch()
    (folder / f"inlong-{'0' * 32}.json").write_bytes(pickle.dumps(os.getpid))
    assert values(shared) == {"c": 1}
    assert "is left out" in caplog.text
    (loose := folder.parent / "loose").mkdir()
    loose.chmod(0o777)
    with pytest.raises(MetricConfigError, match="only this user can write to"):
        MetricRegistry(shared=loose)


@pytest.mark.parametrize(("work", "warned"), [("registry.counter('c').inc", True), ("int", False)])
def test_an_unshared_copy_says_that_its_counts_were_not_reported(work, warned):
    done = run_script(f"""
        import multiprocessing
        from inlong_metrics import MetricRegistry
        registry = MetricRegistry()
        multiprocessing.get_context("fork").Process(target={work}).start()
    """)
    assert ("MetricRegistry(shared=True)" in done.stderr) == warned
