package inlong_metrics;

import java.io.*;
import java.util.*;
import org.apache.flink.api.common.serialization.*;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSourceSplit;
import org.apache.flink.connector.file.src.reader.BulkFormat;
import org.apache.flink.connector.file.src.util.*;
import org.apache.flink.util.Collector;

/** Finds the format inside a connector, and puts a measuring one of the same kind in its place. */
public class Formats {
    private final List found = new ArrayList();
    private final Class kind;
    private final Object operator;

    /** `operator` is an operator's factory, in a job that has not been submitted. */
    public Formats(Object operator, boolean reads) throws Exception {
        this.operator = operator;
        kind = reads ? DeserializationSchema.class : SerializationSchema.class;
        for (Object slot : Internals.slotsHolding(operator, kind)) found.add(slot);
    }

    /** Tells whether the connector has a format for its messages' values. */
    public boolean exist() {
        for (Object slot : found) if (!isKey((Internals.Slot) slot)) return true;
        return false;
    }

    /** Tells whether a format drops bad messages by itself, so that none of them is seen. */
    public boolean ignoreErrors() throws Exception {
        for (Object slot : found) {
            if (Internals.hasFlag(((Internals.Slot) slot).value, "ignoreParseErrors")) return true;
        }
        return false;
    }

    public void measure(String uid) throws Exception {
        for (Object each : found) {
            Internals.Slot slot = (Internals.Slot) each;
            if (kind == SerializationSchema.class) {
                slot.replace(new Writing((SerializationSchema) slot.value, uid, isKey(slot)));
            } else {
                DeserializationSchema format = (DeserializationSchema) slot.value;
                slot.replace(new Reading(format, uid, isKey(slot), found.size() > 1));
            }
        }
        if (kind == SerializationSchema.class || found.isEmpty()) return;
        // The bulk format that reads lines for such a format, inside any that only pass rows on.
        Object reader = ((Internals.Slot) found.get(0)).owner;
        if (reader instanceof BulkFormat) {
            for (Object each : Internals.slotsHoldingObject(operator, reader)) {
                Internals.Slot slot = (Internals.Slot) each;
                if (!(slot.owner instanceof Lines))
                    slot.replace(new Lines((BulkFormat) reader, uid));
            }
        }
    }

    /** An outage of a schema registry, say, is no fault of the message, which must not be lost. */
    public static boolean blamesMessage(Throwable error) {
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            String name = cause.getClass().getName();
            boolean network = cause instanceof IOException && name.matches("javax?\\.net\\..*");
            if (network || cause instanceof OutOfMemoryError || cause instanceof LinkageError) {
                return false;
            }
        }
        return true;
    }

    private static boolean isKey(Internals.Slot slot) {
        return slot.name().startsWith("key");
    }

    static class Reading implements DeserializationSchema {
        private static final long serialVersionUID = 1L;
        private final DeserializationSchema format;
        private final String uid;
        private final boolean isKey, hasKey;
        private transient Tally tally;

        /**
         * The task's thread writes to the tally for each row. A fetcher that read it for each
         * message would fight over its cache line, so it keeps what it needs here.
         */
        private transient Thread taskThread;

        private transient boolean[] keyRejected;

        Reading(DeserializationSchema format, String uid, boolean isKey, boolean hasKey) {
            this.hasKey = hasKey;
            // The same transformations may be submitted a second time.
            this.format = format instanceof Reading ? ((Reading) format).format : format;
            this.uid = uid;
            this.isKey = isKey;
        }

        public void open(DeserializationSchema.InitializationContext context) throws Exception {
            tally = Tally.find(uid); // A SourceFunction's own thread is older than the tally.
            format.open(context);
        }

        public boolean isEndOfStream(Object element) {
            return format.isEndOfStream(element);
        }

        public TypeInformation getProducedType() {
            return format.getProducedType();
        }

        public Object deserialize(byte[] message) throws IOException {
            return parse(message, false).first;
        }

        /** Rows are held until the format returns, since `out` may run later operators. */
        public void deserialize(byte[] message, Collector out) throws IOException {
            Held held = parse(message, true);
            if (held.size > 0) out.collect(held.first);
            for (int i = 1; i < held.size; i++) out.collect(held.others.get(i - 1));
        }

        private Held parse(byte[] message, boolean collects) throws IOException {
            if (taskThread == null) {
                if (tally == null) tally = Tally.of(uid);
                taskThread = tally.taskThread;
                keyRejected = hasKey ? tally.keyRejected : new boolean[1];
            }
            // A new one each time, because to store a new row in an old object costs the GC more.
            Held held = new Held();
            if (keyRejected[0]) {
                keyRejected[0] = false;
                if (!isKey) return held;
            }
            long start = System.nanoTime();
            try {
                if (collects) {
                    format.deserialize(message, held);
                } else {
                    Object row = format.deserialize(message);
                    if (row != null) held.collect(row);
                }
            } catch (IOException error) {
                if (setAside(message, error)) return new Held();
                throw error;
            } catch (RuntimeException error) {
                if (setAside(message, error)) return new Held();
                throw error;
            }
            long took = System.nanoTime() - start;
            if (!isKey) succeeded(message == null ? 0 : message.length, took, held.size);
            return held;
        }

        private void succeeded(int size, long took, int rows) {
            if (Thread.currentThread() == taskThread) {
                tally.succeeded(size, took, rows > 0);
                return;
            }
            LineReader reader = (LineReader) LineReader.RUNNING.get();
            Tally.Parsed parsed = reader == null ? new Tally.Parsed() : reader.parsed;
            parsed.succeeded(reader == null ? 0L : reader.rowsParsed, size, took, rows > 0);
            if (reader == null) tally.handOver(parsed);
            else reader.rowsParsed += rows;
        }

        private boolean setAside(byte[] message, Exception error) throws IOException {
            if (!blamesMessage(error)) return false;
            int size = message == null ? 0 : message.length;
            LineReader reader = (LineReader) LineReader.RUNNING.get();
            if (tally.onTaskThread()) {
                tally.failed(1L, size);
            } else if (reader != null) {
                reader.parsed.failed(reader.rowsParsed, size);
            } else {
                Tally.Parsed parsed = new Tally.Parsed();
                parsed.failed(0L, size);
                tally.handOver(parsed);
            }
            if (isKey) keyRejected[0] = true;
            if (reader == null || !reader.catchingUp) {
                tally.keep(
                        isKey ? "KeyDeserializeError" : "DeserializeError",
                        error,
                        "bytes",
                        message);
            }
            return tally.skipsDirty;
        }
    }

    static class Held implements Collector {
        Object first;
        List others;
        int size;

        public void collect(Object row) {
            if (size == 1) others = new ArrayList();
            if (size++ == 0) first = row;
            else others.add(row);
        }

        public void close() {}
    }

    static class Writing implements SerializationSchema {
        private static final long serialVersionUID = 1L;
        private final SerializationSchema format;
        private final String uid;
        private final boolean isKey;
        private transient Tally tally;

        Writing(SerializationSchema format, String uid, boolean isKey) {
            this.format = format instanceof Writing ? ((Writing) format).format : format;
            this.uid = uid;
            this.isKey = isKey;
        }

        public void open(SerializationSchema.InitializationContext context) throws Exception {
            tally = Tally.find(uid);
            format.open(context);
        }

        public byte[] serialize(Object row) {
            if (tally == null) tally = Tally.of(uid);
            long start = System.nanoTime();
            byte[] message;
            try {
                message = format.serialize(row);
            } catch (RuntimeException error) {
                // The tap counts it, as it knows the whole row.
                if (blamesMessage(error)) tally.rejection = error;
                throw error;
            }
            if (isKey) return message;
            long took = System.nanoTime() - start;
            int size = message == null ? 0 : message.length;
            if (tally.onTaskThread()) {
                tally.succeeded(size, took, true);
            } else {
                Tally.Parsed written = new Tally.Parsed();
                written.succeeded(0L, size, took, true);
                tally.handOver(written);
            }
            return message;
        }
    }

    /**
     * A file source parses lines on a thread of its own, ahead of the barrier, and saves as its
     * position how many rows it has emitted. So a line counts when the first row from it, or after
     * it, is emitted. A restore then parses again exactly the lines that have not counted.
     */
    static class Lines implements BulkFormat {
        private static final long serialVersionUID = 1L;
        private final BulkFormat format;
        private final String uid;

        Lines(BulkFormat format, String uid) {
            this.format = format;
            this.uid = uid;
        }

        public boolean isSplittable() {
            return format.isSplittable();
        }

        public TypeInformation getProducedType() {
            return format.getProducedType();
        }

        public BulkFormat.Reader createReader(Configuration config, FileSourceSplit split)
                throws IOException {
            LineReader reader = new LineReader(Tally.of(uid), split.splitId());
            reader.reader = format.createReader(config, split);
            return reader;
        }

        public BulkFormat.Reader restoreReader(Configuration config, FileSourceSplit split)
                throws IOException {
            LineReader reader = new LineReader(Tally.of(uid), split.splitId());
            reader.catchingUp = true;
            LineReader.RUNNING.set(reader);
            try {
                reader.reader = format.restoreReader(config, split);
            } finally {
                LineReader.RUNNING.remove();
            }
            reader.catchingUp = false;
            reader.parsed = new Tally.Parsed();
            reader.rowsEmitted[8] =
                    ((CheckpointedPosition) split.getReaderPosition().get())
                            .getRecordsAfterOffset();
            return reader;
        }
    }

    static class LineReader implements BulkFormat.Reader {
        /** The reader whose lines the format is being given on this thread. */
        static final ThreadLocal RUNNING = new ThreadLocal();

        private final Tally tally;
        private final String splitId;
        BulkFormat.Reader reader;
        Tally.Parsed parsed = new Tally.Parsed();
        long rowsParsed;

        /** The task's thread counts in the middle of these, a cache line away from the fetcher. */
        final long[] rowsEmitted = new long[16];

        /** True while a restored reader parses its way to the saved position. */
        boolean catchingUp;

        LineReader(Tally tally, String splitId) {
            this.tally = tally;
            this.splitId = splitId;
        }

        public BulkFormat.RecordIterator readBatch() throws IOException {
            BulkFormat.RecordIterator rows;
            RUNNING.set(this);
            try {
                rows = reader.readBatch();
            } finally {
                RUNNING.set(null);
            }
            if (rows == null) {
                tally.handOverEnd(splitId, parsed);
                return null;
            }
            return new Batch(rows, parsed.takeBefore(rowsParsed), rowsEmitted, tally);
        }

        public void close() throws IOException {
            reader.close();
        }
    }

    /** Flink goes through this on the task's thread, and emits each row as it gets it. */
    static class Batch implements BulkFormat.RecordIterator {
        private final BulkFormat.RecordIterator rows;
        private final Tally.Parsed parsed;
        private final long[] rowsEmitted;
        private final Tally tally;

        Batch(
                BulkFormat.RecordIterator rows,
                Tally.Parsed parsed,
                long[] rowsEmitted,
                Tally tally) {
            this.rows = rows;
            this.parsed = parsed;
            this.rowsEmitted = rowsEmitted;
            this.tally = tally;
        }

        public RecordAndPosition next() {
            RecordAndPosition row = rows.next();
            if (row != null) parsed.countUpTo(rowsEmitted[8]++, tally);
            return row;
        }

        public void releaseBatch() {
            rows.releaseBatch();
        }
    }
}
