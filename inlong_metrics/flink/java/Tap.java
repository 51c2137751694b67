package inlong_metrics;

import java.io.IOException;
import org.apache.flink.api.common.typeutils.TypeSerializerSnapshot;
import org.apache.flink.api.common.typeutils.base.TypeSerializerSingleton;
import org.apache.flink.core.memory.*;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Counts the rows of a Java source, as one more consumer of them. It passes none on. */
public class Tap extends AbstractStreamOperator implements OneInputStreamOperator {
    private static final long serialVersionUID = 1L;

    private final String uid;
    transient Tally tally;
    transient Rows rows;

    public Tap(String uid) {
        this.uid = uid;
    }

    public void open() throws Exception {
        super.open();
        tally = Tally.of(uid);
        rows = tally.rows;
    }

    public void processElement(StreamRecord record) throws Exception {
        Object value = record.getValue();
        tally.row(
                estimate(value), rows.kindOf(value), tally.wantsTime() ? rows.timeOf(record) : 0L);
    }

    long estimate(Object value) {
        return tally.hasFormat ? 0L : rows.sizeOf(value);
    }

    /** Stands before a Java sink, and counts a row once the sink has taken it. */
    public static class BeforeSink extends Tap {
        private static final long serialVersionUID = 1L;

        /** Such a sink formats earlier rows while it takes this one, which is then not to blame. */
        private transient boolean sinkHoldsRowsBack;

        /** Odd during a write. It is not volatile, since its watcher can wait for a change. */
        transient int writeNumber;

        private transient java.util.Timer watcher;

        public BeforeSink(String uid) {
            super(uid);
        }

        public void open() throws Exception {
            super.open();
            watcher = new java.util.Timer("inlong-metrics writes", true);
            watcher.schedule(new Watch(this), Watch.MILLIS, Watch.MILLIS);
        }

        public void close() throws Exception {
            if (watcher != null) watcher.cancel();
            super.close();
        }

        public void processElement(StreamRecord record) throws Exception {
            // The sink may change the row, so it is looked at first.
            Object value = record.getValue();
            long size = estimate(value), time = tally.wantsTime() ? rows.timeOf(record) : 0L;
            int kind = rows.kindOf(value);
            long calls = tally.calls();
            writeNumber++;
            try {
                output.collect(record);
            } catch (RuntimeException error) {
                if (setAside(value)) return;
                throw error;
            } finally {
                writeNumber++;
            }
            if (tally.calls() == calls && (kind == 0 || kind == 2 || kind < 0))
                sinkHoldsRowsBack = true;
            tally.row(size, kind, time);
        }

        private boolean setAside(Object value) throws IOException {
            Throwable rejection = tally.rejection;
            tally.rejection = null;
            if (rejection == null) tally.writeFailed();
            if (rejection == null || sinkHoldsRowsBack) return false;
            tally.failed(1L, rows.sizeOf(value));
            tally.keep(
                    "SerializeError",
                    rejection,
                    "row",
                    tally.keepsDirty ? rows.describe(value) : null);
            return tally.skipsDirty;
        }
    }

    /** Tells Python of a write that goes on, since the task's own thread then cannot. */
    static class Watch extends java.util.TimerTask {
        static final long MILLIS = 1000L;
        private final BeforeSink tap;
        private int seen;
        private long since;

        Watch(BeforeSink tap) {
            this.tap = tap;
        }

        public void run() {
            int number = tap.writeNumber;
            long now = System.nanoTime() / 1000000L;
            if (number != seen) {
                seen = number;
                since = now;
            } else if ((number & 1) == 1) {
                try {
                    tap.tally.python.send(new Message("writing").with("ms", now - since));
                } catch (IOException closed) {
                    cancel();
                }
            }
        }
    }

    /**
     * Flink copies each record for a chained operator, with that operator's serializer. A tap
     * changes no record, so it has this one, which copies nothing. It never meets the network.
     */
    public static class NoCopy extends TypeSerializerSingleton {
        private static final long serialVersionUID = 1L;

        public Object copy(Object from) {
            return from;
        }

        public Object copy(Object from, Object reuse) {
            return from;
        }

        public boolean isImmutableType() {
            return true;
        }

        public int getLength() {
            return -1;
        }

        public Object createInstance() {
            throw unchained();
        }

        public void serialize(Object record, DataOutputView target) {
            throw unchained();
        }

        public Object deserialize(DataInputView source) {
            throw unchained();
        }

        public Object deserialize(Object reuse, DataInputView source) {
            throw unchained();
        }

        public void copy(DataInputView source, DataOutputView target) {
            throw unchained();
        }

        public TypeSerializerSnapshot snapshotConfiguration() {
            throw unchained();
        }

        private static RuntimeException unchained() {
            return new IllegalStateException("inlong_metrics: a tap has to be chained");
        }
    }
}
