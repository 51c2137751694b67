package inlong_metrics;

import java.io.IOException;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.flink.api.common.accumulators.ListAccumulator;
import org.apache.flink.api.common.operators.ProcessingTimeService;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.configuration.*;
import org.apache.flink.runtime.state.*;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/**
 * An operator that relays for a Python function in its own task. Checkpoint events and counts
 * go to Python, and state and metric values come back. Python decides what they all mean.
 * docs/companion.md describes the messages.
 *
 * Janino compiles the files of this folder, so they have no lambdas and no generics.
 */
public class Companion extends AbstractStreamOperator
        implements OneInputStreamOperator, ProcessingTimeService.ProcessingTimeCallback {
    private static final long serialVersionUID = 1L;
    private static final long REPLY_MILLIS = 60000L;
    private static final long REPORT_MILLIS = 1000L;
    private static final String[] FIGURES = {
        "currentFetchEventTimeLag", "pendingRecords", "pendingBytes", "currentSendTime"
    };
    private static final String COMMON = "common";

    /**
     * Each subtask's count of failed snapshots. A failed snapshot ends its attempt, so no
     * checkpoint has that count. It waits here for the next attempt, and goes with the job.
     */
    private static final Map SNAPSHOT_ERRORS = Collections.synchronizedMap(new HashMap());

    private final String uid;
    private final String version;

    /** False while metrics are switched off: the saved state is then carried along untouched. */
    private final boolean relaying;

    private Tally tally;

    /** The ids of the Java connector, if any, and of an operator that makes its watermarks. */
    private String connectorId, watermarksId;

    private transient ListState ownState;
    private transient BroadcastState commonState;
    private transient Connection.Listener listener;
    private transient Connection events;
    private transient Mirror mirror;
    private transient StreamOperator connector, watermarks;
    private transient long watermark;
    private transient Finished finished;
    private transient long restoredCheckpoint;
    private transient String totals;

    public Companion(String uid, String version, boolean relaying) {
        this.uid = uid;
        this.version = version;
        this.relaying = relaying;
        tally = new Tally(uid, new Rows(null, null));
    }

    /** Makes this the companion of a Java connector, whose rows a tap counts. It then sees none. */
    public void measure(Tally counted, String connector, String watermarks) {
        tally = counted;
        connectorId = connector;
        watermarksId = watermarks;
    }

    public void processElement(StreamRecord record) throws Exception {
        tally.passed(record);
        output.collect(record);
    }

    public void processWatermark(Watermark mark) throws Exception {
        watermark = mark.getTimestamp();
        if (connectorId == null) super.processWatermark(mark);
    }

    /** Runs before any operator opens. Job parameters are per task, so no other sees the token. */
    public void setup(StreamTask task, StreamConfig config, Output output) {
        super.setup(task, config, output);
        tally.join();
        if (!relaying) return;
        listener = new Connection.Listener(uid, version);
        Configuration parameters =
                Configuration.fromMap(getExecutionConfig().getGlobalJobParameters().toMap());
        parameters.setString(uid, listener.address());
        getExecutionConfig().setGlobalJobParameters(parameters);
    }

    /**
     * On a rescale Flink deals list state out, and copies broadcast state to every subtask. Union
     * state would do both, but stops checkpoints as soon as one subtask has finished.
     */
    public void initializeState(StateInitializationContext context) throws Exception {
        super.initializeState(context);
        if (!relaying) return; // Flink saves again whatever it has restored.
        finished = new Finished(getContainingTask().getEnvironment(), uid);
        restoredCheckpoint = context.getRestoredCheckpointId().orElse(-1L);
        OperatorStateStore store = context.getOperatorStateStore();
        StringSerializer text = StringSerializer.INSTANCE;
        ownState = store.getListState(new ListStateDescriptor("inlong-metrics", text));
        commonState =
                store.getBroadcastState(
                        new MapStateDescriptor("inlong-metrics-common", text, text));
    }

    /** Operators open tail first, so the Python operator is open and has seen no record. */
    public void open() throws Exception {
        super.open();
        if (!relaying) return;
        Internals.openPythonFunctions(getContainingTask());
        connector = Internals.operator(getContainingTask(), connectorId);
        if (watermarksId != null)
            watermarks = Internals.operator(getContainingTask(), watermarksId);
        tally.python = events = listener.accept();
        CompletableFuture failure = new CompletableFuture();
        failure.thenAccept(
                new Consumer() {
                    public void accept(Object cause) {
                        getContainingTask().getEnvironment().failExternally((Throwable) cause);
                    }
                });
        mirror =
                new Mirror(
                        listener.accept(),
                        (connectorId == null ? this : connector).getMetricGroup(),
                        failure);
        listener.close();
        mirror.start(uid);

        Message open =
                new Message("open")
                        .with("attempt", getRuntimeContext().getTaskInfo().getAttemptNumber())
                        .with(
                                "checkpointing",
                                millis(CheckpointingOptions.CHECKPOINTING_INTERVAL) > 0L)
                        .with("snapshotErrors", SNAPSHOT_ERRORS.getOrDefault(subtask(), 0));
        for (Object saved : (Iterable) ownState.get()) open.states.add(saved);
        open.states.addAll(finished.statesMissingFrom(restoredCheckpoint));
        if (commonState.contains(COMMON)) open.states.add(commonState.get(COMMON));
        call(open, REPLY_MILLIS);
        getProcessingTimeService().scheduleWithFixedDelay(this, REPORT_MILLIS, REPORT_MILLIS);
    }

    /** Every Python operator has ended its bundle by now, so the counts match the barrier. */
    public void snapshotState(StateSnapshotContext context) throws Exception {
        super.snapshotState(context);
        if (!relaying) return;
        report();
        Message snapshot = new Message("snapshot").with("id", context.getCheckpointId());
        List states = call(snapshot, hookMillis()).states;
        ownState.update(states.subList(0, 1));
        commonState.put(COMMON, states.get(1));
        if (totals == null) return;
        try {
            finished.keep(context.getCheckpointId(), states.get(0), totals);
        } catch (IOException tooLarge) {
            LOG.warn(uid + ": a failure of the job may lose this subtask's totals", tooLarge);
        }
    }

    public void notifyCheckpointComplete(long id) throws Exception {
        super.notifyCheckpointComplete(id);
        if (relaying) call(new Message("complete").with("id", id), hookMillis());
    }

    public void notifyCheckpointAborted(long id) throws Exception {
        super.notifyCheckpointAborted(id);
        if (relaying) call(new Message("abort").with("id", id), REPLY_MILLIS);
    }

    /** Operators finish head first, so the last bundle has to be ended from here. */
    public void finish() throws Exception {
        super.finish();
        if (!relaying) return;
        Internals.endPythonBundles(getContainingTask());
        report();
        boolean follows = Internals.takesLastCheckpoint(getContainingTask());
        call(new Message("finish").with("checkpointFollows", follows), hookMillis());
        Map unclaimed = finished.unclaimedTotals();
        for (Object name : unclaimed.keySet()) publish((String) name, unclaimed.get(name));
    }

    public void onProcessingTime(long time) throws Exception {
        report();
    }

    public void close() throws Exception {
        tally.leave();
        if (totals != null) LOG.info(uid + " ended with " + totals);
        if (listener != null) listener.close();
        if (events != null) events.close();
        if (mirror != null) mirror.close();
        super.close();
    }

    /** Runs on the task's thread, between two records. */
    private void report() throws Exception {
        if (tally.awaitsEndOfSplit()) tally.countEndedSplits(unfinishedSplits());
        if (watermarks != null) {
            watermark = ((Long) Internals.gauge(watermarks, "currentOutputWatermark")).longValue();
        }
        Message counts = tally.report().with("watermark", tally.rows.timeOfWatermark(watermark));
        for (String name : FIGURES) {
            try {
                Object figure = Internals.gauge(connector, name);
                if (figure instanceof Number) counts.with(name, figure);
            } catch (RuntimeException failed) {
                LOG.debug("The connector's gauge " + name + " is left out", failed);
            }
        }
        events.send(counts);
    }

    private Set unfinishedSplits() {
        Set ids = new HashSet();
        // To list its splits changes nothing in the reader of a file source.
        for (Object split : ((SourceOperator) connector).getSourceReader().snapshotState(-1L)) {
            ids.add(((SourceSplit) split).splitId());
        }
        return ids;
    }

    private Message call(Message request, long millis) throws IOException {
        Message reply = events.request(request, millis);
        if (reply.is("failed")) SNAPSHOT_ERRORS.put(subtask(), reply.get("snapshotErrors"));
        events.expect(reply, "done");
        if (reply.get("totals") != null) {
            publish(finished.name(), totals = (String) reply.get("totals"));
        }
        return reply;
    }

    /** Accumulators outlive the job, in its result. Only a subtask's last attempt counts there. */
    private void publish(String name, Object document) {
        ListAccumulator accumulator = (ListAccumulator) getRuntimeContext().getAccumulator(name);
        if (accumulator == null) {
            getRuntimeContext().addAccumulator(name, accumulator = new ListAccumulator());
        }
        accumulator.resetLocal();
        accumulator.add(document);
    }

    /** How long to wait for an event that runs the user's own code. */
    private long hookMillis() {
        return millis(CheckpointingOptions.CHECKPOINTING_TIMEOUT) + REPLY_MILLIS;
    }

    private long millis(ConfigOption option) {
        Object value = getContainingTask().getEnvironment().getJobConfiguration().get(option);
        return value == null ? 0L : ((Duration) value).toMillis();
    }

    private String subtask() {
        int index = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
        return getRuntimeContext().getJobInfo().getJobId() + " " + index + " " + uid;
    }
}
