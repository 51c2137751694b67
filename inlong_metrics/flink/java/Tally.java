package inlong_metrics;

import java.io.*;
import java.util.*;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * What one subtask of a source or sink has counted since its companion last told Python.
 *
 * Only the task's thread changes the counts, so a checkpoint gets exactly those before its barrier.
 * What other threads parse reaches it as a Parsed, along with the rows.
 */
public class Tally implements Serializable {
    private static final long serialVersionUID = 1L;

    /** Reading the clock costs more than all the counting, so a busy stream reads it less often. */
    private static final int STAMPS_PER_REPORT = 256, RECORDS_PER_STAMP = 32;

    private static final int MAX_OPEN_MINUTES = 10000;
    private static final int ONE = Float.floatToRawIntBits(1f) >>> 16;

    /** The tallies of one task. Threads that the task starts, such as fetchers, inherit them. */
    private static final InheritableThreadLocal OF_TASK = new InheritableThreadLocal();

    private static final String OWNER = "thread";

    final String uid;
    final Rows rows;

    /** Whether a format tells each message's size. Without one, rows are estimated. */
    boolean hasFormat;

    boolean audited, skipsDirty, keepsDirty;

    transient Connection python;

    /** Set by a key's format, so that the value's format leaves the message out. */
    transient boolean[] keyRejected;

    /** What a sink's format has thrown for the record that is being written. */
    transient Throwable rejection;

    transient Thread taskThread;
    private transient Queue fromOtherThreads;
    private transient Map endsOfSplits;
    private transient volatile boolean othersHaveParsed;

    private transient long records, bytes, errors, writeErrors, dirtyRecords, dirtyBytes;
    private transient long unclaimedBytes, calls, nanos, lastNanos;
    private transient long[] kinds;
    private transient int[] timings;
    private transient Map minutes;
    private transient long minute;
    private transient long[] ofMinute;
    private transient int stampsLeft, untilStamp;
    private transient long now, dataTime, passedAt, worstLag;
    private transient boolean hasLag;

    public Tally(String uid, Rows rows) {
        this.uid = uid;
        this.rows = rows;
    }

    public void configure(boolean hasFormat, boolean audited, boolean skips, boolean keeps) {
        this.hasFormat = hasFormat;
        this.audited = audited;
        this.skipsDirty = skips;
        this.keepsDirty = keeps;
    }

    /** Called on the task's thread, before any operator opens. */
    public void join() {
        taskThread = Thread.currentThread();
        fromOtherThreads = new ConcurrentLinkedQueue();
        endsOfSplits = Collections.synchronizedMap(new HashMap());
        keyRejected = new boolean[1];
        kinds = new long[4];
        timings = new int[0];
        minutes = new HashMap();
        // Another task may have started the pool thread that started this one.
        Map tallies = (Map) OF_TASK.get();
        Long owner = Long.valueOf(taskThread.getId());
        if (tallies == null || !owner.equals(tallies.get(OWNER))) {
            OF_TASK.set(tallies = Collections.synchronizedMap(new HashMap()));
            tallies.put(OWNER, owner);
        }
        tallies.put(uid, this);
    }

    public void leave() {
        if (OF_TASK.get() != null) ((Map) OF_TASK.get()).remove(uid);
    }

    /** Returns null on a thread that does not belong to a task with this tally. */
    static Tally find(String uid) {
        return OF_TASK.get() == null ? null : (Tally) ((Map) OF_TASK.get()).get(uid);
    }

    static Tally of(String uid) {
        Tally tally = find(uid);
        if (tally == null) {
            throw new IllegalStateException(
                    uid
                            + ": the connector runs its format on a thread"
                            + " that its task did not start, where it cannot be counted");
        }
        return tally;
    }

    // Rows

    /** Tells whether the caller has to give the next row's data time. */
    boolean wantsTime() {
        return audited || untilStamp <= 1;
    }

    /** Counts a row that has passed. `time` is 0 if it has none, and `kind` is -1. */
    void row(long estimate, int kind, long time) throws IOException {
        if (othersHaveParsed) takeFromOtherThreads();
        long size = estimate + unclaimedBytes;
        unclaimedBytes = 0L;
        records++;
        bytes += size;
        if (kind >= 0) kinds[kind]++;
        if (--untilStamp <= 0 || audited) {
            stamp(time);
            if (audited) audit(size, Math.max(kind, 0), time);
        }
    }

    /** Notes only the time of a record, which Python counts. */
    void passed(StreamRecord record) {
        if (--untilStamp <= 0) stamp(rows.timeOf(record));
    }

    private void stamp(long time) {
        untilStamp = --stampsLeft > 0 ? 1 : RECORDS_PER_STAMP;
        now = System.currentTimeMillis();
        if (time > 0L) {
            dataTime = time;
            passedAt = now;
            if (!hasLag || now - time > worstLag) worstLag = now - time;
            hasLag = true;
        }
    }

    private void audit(long size, int kind, long time) throws IOException {
        if (time <= 0L) time = now;
        if (ofMinute == null || time / 60000L != minute) {
            minute = time / 60000L;
            ofMinute = (long[]) minutes.get(minute);
            if (ofMinute == null) minutes.put(minute, ofMinute = new long[4 * 3]);
        }
        ofMinute[3 * kind]++;
        ofMinute[3 * kind + 1] += size;
        ofMinute[3 * kind + 2] += now - time;
        if (minutes.size() >= MAX_OPEN_MINUTES) python.send(report());
    }

    // Messages

    boolean onTaskThread() {
        return Thread.currentThread() == taskThread;
    }

    /** Counts a call of the format that returned. Its bytes go with the next row, if it has one. */
    void succeeded(long size, long took, boolean hasRows) {
        if (hasRows) unclaimedBytes += size;
        else bytes += size;
        calls++;
        nanos += lastNanos = took;
        // The top 16 bits of a float give its size to 0.4%. Python sorts them into its buckets.
        int bin = (Float.floatToRawIntBits((float) Math.max(took, 1L)) >>> 16) - ONE;
        if (bin >= timings.length) timings = Arrays.copyOf(timings, bin + 256);
        timings[bin]++;
    }

    /** Counts calls of the format that threw. */
    void failed(long count, long size) {
        errors += count;
        if (skipsDirty) {
            dirtyRecords += count;
            dirtyBytes += size;
        }
    }

    void writeFailed() {
        writeErrors++;
    }

    long calls() {
        return calls;
    }

    /** Gives a dirty record to Python's side output. Any thread may call this. */
    void keep(String type, Throwable error, String form, Object data) throws IOException {
        if (!keepsDirty) return;
        StringBuilder reason = new StringBuilder(String.valueOf(error.getMessage()));
        Throwable root = error;
        while (root.getCause() != null) root = root.getCause();
        if (root != error) reason.append(": ").append(root.getMessage());
        python.send(
                new Message("dirty")
                        .with("kind", type)
                        .with("reason", reason.toString())
                        .with(form, data));
    }

    /** Takes what a thread has parsed whose rows cannot be told apart. It counts at the next. */
    void handOver(Parsed parsed) {
        fromOtherThreads.add(parsed);
        othersHaveParsed = true;
    }

    private void takeFromOtherThreads() {
        othersHaveParsed = false;
        while (!fromOtherThreads.isEmpty()) {
            ((Parsed) fromOtherThreads.poll()).countUpTo(Long.MAX_VALUE, this);
        }
    }

    /** Takes the messages after a split's last row. A restore reads them again until it is done. */
    void handOverEnd(String splitId, Parsed parsed) {
        endsOfSplits.put(splitId, parsed);
    }

    boolean awaitsEndOfSplit() {
        return !endsOfSplits.isEmpty();
    }

    void countEndedSplits(Set unfinished) {
        for (Object splitId : endsOfSplits.keySet().toArray()) {
            if (!unfinished.contains(splitId)) {
                ((Parsed) endsOfSplits.remove(splitId)).countUpTo(Long.MAX_VALUE, this);
            }
        }
    }

    // Reporting

    /** Returns the counts since the last report, and starts again from zero. */
    Message report() {
        takeFromOtherThreads();
        Message report =
                new Message("counts")
                        .with("records", records)
                        .with("bytes", bytes + unclaimedBytes)
                        .with("kinds", kinds)
                        .with("errors", errors)
                        .with("writeErrors", writeErrors)
                        .with("dirtyRecords", dirtyRecords)
                        .with("dirtyBytes", dirtyBytes)
                        .with("timings", takeTimings())
                        .with("nanos", nanos)
                        .with("lastNanos", lastNanos)
                        .with("minutes", minutes);
        if (now > 0L) report.with("passedAt", dataTime > 0L ? passedAt : now);
        if (dataTime > 0L) report.with("dataTime", dataTime);
        if (hasLag) report.with("worstLag", worstLag);
        hasLag = false;
        records = bytes = errors = writeErrors = dirtyRecords = dirtyBytes = 0L;
        unclaimedBytes = nanos = 0L;
        kinds = new long[4];
        minutes = new HashMap();
        ofMinute = null;
        stampsLeft = STAMPS_PER_REPORT;
        untilStamp = 0;
        return report;
    }

    private List takeTimings() {
        List pairs = new ArrayList();
        for (int bin = 0; bin < timings.length; bin++) {
            if (timings[bin] > 0) {
                float middle = Float.intBitsToFloat((bin + ONE) << 16 | 0x8000);
                pairs.add(new double[] {middle, timings[bin]});
                timings[bin] = 0;
            }
        }
        return pairs;
    }

    /** Messages that were parsed ahead of the task's thread, each with the number of its row. */
    static class Parsed {
        /** For each: its first row or the next; its size; its duration, or minus the errors. */
        private long[] entries = new long[3 * 16];

        private int counted, size;

        void succeeded(long row, long bytes, long took, boolean hasRows) {
            add(row, hasRows ? bytes : ~bytes, took);
        }

        /** A run of bad messages is one entry, so that a file of them takes no memory. */
        void failed(long row, long bytes) {
            if (size > counted && entries[size - 1] < 0L && entries[size - 3] == row) {
                entries[size - 2] += bytes;
                entries[size - 1]--;
            } else {
                add(row, bytes, -1L);
            }
        }

        void countUpTo(long row, Tally tally) {
            for (; counted < size && entries[counted] <= row; counted += 3) {
                long bytes = entries[counted + 1], took = entries[counted + 2];
                if (took < 0L) tally.failed(-took, bytes);
                else tally.succeeded(bytes < 0L ? ~bytes : bytes, took, bytes >= 0L);
            }
        }

        /** Moves out the messages that come before `rows` rows have been read. */
        Parsed takeBefore(long rows) {
            int end = size;
            while (end > 0 && entries[end - 3] >= rows) end -= 3;
            Parsed taken = new Parsed();
            taken.entries = Arrays.copyOf(entries, end);
            taken.size = end;
            System.arraycopy(entries, end, entries, 0, size -= end);
            return taken;
        }

        private void add(long row, long bytes, long took) {
            if (size == entries.length) entries = Arrays.copyOf(entries, 2 * size);
            entries[size++] = row;
            entries[size++] = bytes;
            entries[size++] = took;
        }
    }
}
