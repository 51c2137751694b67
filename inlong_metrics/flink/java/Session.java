package inlong_metrics;

import java.io.IOException;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.configuration.*;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.jobgraph.*;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.slf4j.*;
import pemja.core.PythonInterpreter;

/**
 * One subtask's talk with Python. Checkpoint events go there, and state and metric values come
 * back. Python decides what they all mean. docs/companion.md describes the messages.
 *
 * Janino compiles the files of this folder, so they have no lambdas and no generics.
 */
class Session {
    private static final Logger LOG = LoggerFactory.getLogger(Session.class);
    static final String BOUNDED = "inlong-metrics.bounded";
    private static final long REPLY_MILLIS = 60000L;
    private static final String OWN = "inlong-metrics", COMMON = "inlong-metrics-common";

    /**
     * Each subtask's counts of failed snapshots. A failed snapshot ends its attempt, so no
     * checkpoint has those. They wait here for the next attempt, and go with the job.
     */
    private static final Map SNAPSHOT_ERRORS = Collections.synchronizedMap(new HashMap());

    /** The stages that the calling thread's task has met. */
    private static final ThreadLocal MET = new ThreadLocal();

    /** The name of a stage or connector, or null for the operator's other functions. */
    final String stage;

    /**
     * PyFlink may run a function twice on the same records, as for a union that is collected. Only
     * the first copy of a stage counts them.
     */
    final boolean isTwin;

    final Connection events;
    private final Connection values;
    private final AbstractStreamOperator operator;
    private final Environment task;

    /** The first is unique in the job, and the second also says what it is. */
    private final String id, name;

    private Companion companion;
    private ListState ownState;
    private BroadcastState commonState;
    private Mirror mirror;
    private Finished finished;
    private boolean inputEnded;
    private String totals;

    Session(AbstractStreamOperator operator, int number, Connection events, Connection values) {
        this.operator = operator;
        this.events = events;
        this.values = values;
        task = operator.getContainingTask().getEnvironment();
        stage = (String) events.hello.get("stage");
        if (MET.get() == null) MET.set(new HashSet());
        isTwin = stage != null && !((Set) MET.get()).add(events.hello.get("origin"));
        id = operator.getOperatorID() + "-" + number;
        name = (stage == null ? "inlong-metrics:functions" : stage) + "@" + id;
    }

    static boolean hasStateIn(AbstractStreamOperator operator) {
        return operator.getOperatorStateBackend()
                .getRegisteredBroadcastStateNames()
                .contains(COMMON);
    }

    /**
     * State goes into the companion or, with none, into the Python operator.
     *
     * On a rescale Flink deals list state out, and copies broadcast state to every subtask. Union
     * state would do both, but stops checkpoints as soon as one subtask has finished.
     */
    void open(Companion companion) throws Exception {
        this.companion = companion;
        OperatorStateStore store =
                (companion == null ? operator : companion).getOperatorStateBackend();
        String suffix = companion == null && stage != null ? " " + id : "";
        StringSerializer text = StringSerializer.INSTANCE;
        ownState = store.getListState(new ListStateDescriptor(OWN + suffix, text));
        commonState = store.getBroadcastState(new MapStateDescriptor(COMMON + suffix, text, text));
        finished = new Finished(operator, name);
        startMirror();

        boolean checkpointing =
                task.getJobType() == JobType.STREAMING
                        && millis(CheckpointingOptions.CHECKPOINTING_INTERVAL) > 0L;
        Message open =
                new Message("open")
                        .with("attempt", task.getTaskInfo().getAttemptNumber())
                        .with("twin", isTwin)
                        .with("checkpointing", checkpointing)
                        .with("checkpointInterval", checkpointing ? longestPauseMillis() : 0L)
                        .with("aligned", isAligned())
                        .with("subtasks", task.getTaskInfo().getNumberOfParallelSubtasks())
                        .with(
                                "bounded",
                                task.getJobConfiguration().getString(BOUNDED, "").equals("true"))
                        .with("checkpointTimeout", timeoutMillis())
                        .with("reporters", reporterSettings())
                        .with("snapshotErrors", SNAPSHOT_ERRORS.get(subtask()));
        for (Object saved : (Iterable) ownState.get()) open.states.add(saved);
        open.states.addAll(finished.statesMissingFromCheckpoint());
        if (commonState.contains("common")) open.states.add(commonState.get("common"));
        call(open);
    }

    void snapshot(StateSnapshotContext context) throws Exception {
        if (companion != null) companion.report();
        long id = context.getCheckpointId();
        Message reply = flush(new Message("snapshot").with("id", id));
        long age = System.currentTimeMillis() - context.getCheckpointTimestamp();
        // Flink has given this attempt up, and so will not tell it that the checkpoint failed.
        if (operator.getContainingTask().isCanceled() && age >= timeoutMillis()) {
            call(new Message("expired").with("id", id));
        }
        ownState.update(reply.states.subList(0, 1));
        commonState.put("common", reply.states.get(1));
        if (!inputEnded) return;
        try {
            finished.keep(id, reply.states.get(0), totals);
        } catch (IOException tooLarge) {
            LOG.warn(name + ": a failure of the job may lose this subtask's totals", tooLarge);
        }
    }

    void complete(long id) throws Exception {
        call(new Message("complete").with("id", id));
    }

    void abort(long id) throws Exception {
        call(new Message("abort").with("id", id));
    }

    void finish() throws Exception {
        if (inputEnded) return;
        inputEnded = true;
        if (companion != null) companion.report();
        boolean follows = Internals.takesLastCheckpoint(operator.getContainingTask());
        flush(new Message("finish").with("checkpointFollows", follows));
    }

    /** Gives Python the time to deliver what it has, before its worker is stopped. */
    void sayGoodbye() {
        try {
            events.request(new Message("close"), REPLY_MILLIS);
        } catch (IOException gone) {
            LOG.debug(name + ": its Python worker has already stopped", gone);
        }
    }

    void close() throws IOException {
        if (totals != null) LOG.info(name + " ended with " + totals);
        events.close();
        if (mirror != null) mirror.close();
        values.close();
    }

    private void startMirror() {
        CompletableFuture failure = new CompletableFuture();
        final Environment failing = task;
        failure.thenAccept(
                new Consumer() {
                    public void accept(Object cause) {
                        failing.failExternally((Throwable) cause);
                    }
                });
        mirror = new Mirror(values, metricGroup(), failure);
        mirror.start(name);
    }

    /** Each stage has a group of its own, since a source and a sink may have the same labels. */
    private MetricGroup metricGroup() {
        if (companion != null) return companion.metricGroup();
        if (stage == null) return operator.getMetricGroup();
        return task.getMetricGroup().getOrAddOperator("inlong-metrics " + id);
    }

    private Map reporterSettings() {
        Map settings = new HashMap(task.getTaskManagerInfo().getConfiguration().toMap());
        for (Object key : settings.keySet().toArray()) {
            if (!((String) key).matches("metrics\\.reporter\\..*\\.(class|filterLabelValue.*)"))
                settings.remove(key);
        }
        return settings;
    }

    /**
     * Sends an event that runs the user's `snapshot_state`, and waits for it to return even if the
     * task is cancelled. Flink starts the next attempt only after that, so the two never overlap.
     */
    private Message flush(Message event) throws Exception {
        PythonInterpreter interpreter = Internals.interpreter(operator);
        if (interpreter == null || (companion != null && companion.measuresConnector()))
            return accept(events.request(event, 0L));
        // In thread mode the function lives on this very thread, and may be tied to it.
        // Pemja's `invoke` is no use here: it may call whatever function it called before.
        interpreter.set("inlong_key", events.hello.get("key"));
        interpreter.set("inlong_event", (Object) new String(events.frameOf(event), "UTF-8"));
        interpreter.exec("from inlong_metrics.flink._session import answer_here as inlong_answer");
        interpreter.exec("inlong_reply = inlong_answer(inlong_key, inlong_event)");
        String reply = (String) interpreter.get("inlong_reply");
        return accept(new Message(reply.getBytes("UTF-8")));
    }

    private Message call(Message event) throws IOException {
        return accept(events.request(event, REPLY_MILLIS + timeoutMillis()));
    }

    private Message accept(Message reply) throws IOException {
        if (reply.is("failed")) SNAPSHOT_ERRORS.put(subtask(), reply.get("snapshotErrors"));
        events.expect(reply, "done");
        if (reply.get("totals") != null) finished.publish(totals = (String) reply.get("totals"));
        return reply;
    }

    private boolean isAligned() {
        Configuration job = task.getJobConfiguration();
        Object mode = job.get(CheckpointingOptions.CHECKPOINTING_CONSISTENCY_MODE);
        return String.valueOf(mode).equals("EXACTLY_ONCE")
                && !Boolean.TRUE.equals(job.get(CheckpointingOptions.ENABLE_UNALIGNED));
    }

    private long longestPauseMillis() {
        return Math.max(
                millis(CheckpointingOptions.CHECKPOINTING_INTERVAL),
                Math.max(
                        millis(CheckpointingOptions.MIN_PAUSE_BETWEEN_CHECKPOINTS),
                        millis(CheckpointingOptions.CHECKPOINTING_INTERVAL_DURING_BACKLOG)));
    }

    private long timeoutMillis() {
        return millis(CheckpointingOptions.CHECKPOINTING_TIMEOUT);
    }

    private long millis(ConfigOption option) {
        Object value = task.getJobConfiguration().get(option);
        return value == null ? 0L : ((Duration) value).toMillis();
    }

    private String subtask() {
        return task.getJobID() + " " + task.getTaskInfo().getIndexOfThisSubtask() + " " + name;
    }
}
