import pytest

from inlong_metrics import SinkExactlyMetric
from inlong_metrics.integrations.paimon import PaimonMetrics
from tests.support.helpers import option, run_python

pytest.importorskip("pypaimon")
from examples import paimon_sink

PREFIX = "paimon.table.orders."


def test_figures_match_a_real_table(registry, tmp_path):
    table, sink = paimon_sink.open_table(tmp_path), SinkExactlyMetric(option(), registry)
    paimon, builder = PaimonMetrics(sink, "orders"), table.new_batch_write_builder()
    write = paimon.watch(builder.new_write())
    write.write_arrow(paimon_sink.orders(0, 600))
    assert sink.values()[PREFIX + "writeBuffer.numWriters"] == 6
    assert sink.values()[PREFIX + "writeBuffer.usedWriteBufferSizeByte"] > 600 * 16

    paimon.commit(builder.new_commit(), write.prepare_commit())
    values = {name.removeprefix(PREFIX): value for name, value in sink.values().items()}
    files = list(tmp_path.glob("shop.db/orders/country=*/bucket-*/data-*"))
    assert values["writeBuffer.usedWriteBufferSizeByte"] == 0
    assert values["commit.lastPartitionsWritten"] == len({file.parents[1] for file in files}) == 3
    assert values["commit.lastBucketsWritten"] == len({file.parent for file in files}) == 6
    assert (
        values["commit.lastTableFilesAdded"] == values["commit.lastLevel0FilesAdded"] == len(files)
    )


def test_reading_a_gauge_leaves_a_native_writer_alone(registry, tmp_path):
    pytest.importorskip("pypaimon_rust")
    table = paimon_sink.open_table(tmp_path).copy({"write.native.enabled": "true"})
    sink = SinkExactlyMetric(option(), registry)
    write = PaimonMetrics(sink, "orders").watch(table.new_batch_write_builder().new_write())
    assert PREFIX + "writeBuffer.numWriters" not in sink.values()
    write.write_arrow(paimon_sink.orders(0, 600))
    assert PREFIX + "writeBuffer.usedWriteBufferSizeByte" not in sink.values()
    assert (write._python_writer, write._written) == (None, True)


def test_example(tmp_path):
    report = run_python(paimon_sink.__file__, tmp_path).stderr
    assert "nodeId.lake.database.shop.table.orders.numRecordsOut: 3000" in report
    assert "nodeId.lake.numCompletedSnapshots: 3" in report
    assert "commit.commitDuration: count=3," in report
    assert "lastCheckpointSize: " in report
    read = paimon_sink.open_table(tmp_path).new_read_builder()
    assert read.new_read().to_arrow(read.new_scan().plan().splits()).num_rows == 3000
