package inlong_metrics;

import java.io.IOException;
import java.util.*;
import org.apache.flink.api.common.operators.ProcessingTimeService;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.runtime.jobgraph.JobType;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/**
 * An operator that holds the metric state of a stage or a Java connector, under an id of its own.
 * It also tells Python, further down its task, what the JVM has seen of the records.
 */
public class Companion extends AbstractStreamOperator
        implements OneInputStreamOperator, ProcessingTimeService.ProcessingTimeCallback {
    private static final long serialVersionUID = 1L;
    private static final long REPORT_MILLIS = 1000L;
    private static final String[] FIGURES = {
        "currentFetchEventTimeLag", "pendingRecords", "pendingBytes", "currentSendTime"
    };

    private final String name;

    /** False while metrics are switched off. Flink saves again whatever state it has restored. */
    private final boolean relaying;

    Tally tally;

    /** The ids of the Java connector, if any, and of an operator that makes its watermarks. */
    private String connectorId, watermarksId;

    transient Session session;
    private transient StreamOperator connector, watermarks;
    private transient long watermark;

    public Companion(String name, boolean relaying) {
        this.name = name;
        this.relaying = relaying;
        tally = new Tally(name, new Rows(null, null));
    }

    /** Returns the task's companion of this name, or null. */
    static Companion of(StreamTask task, String name) throws Exception {
        for (Object operator : Internals.operators(task)) {
            if (operator instanceof Companion && ((Companion) operator).name.equals(name))
                return (Companion) operator;
        }
        return null;
    }

    public String name() {
        return name;
    }

    /** Makes this the companion of a Java connector, whose rows a tap counts. It then sees none. */
    public void measure(Tally counted, String connector, String watermarks) {
        tally = counted;
        connectorId = connector;
        watermarksId = watermarks;
    }

    boolean measuresConnector() {
        return connectorId != null;
    }

    MetricGroup metricGroup() {
        return measuresConnector() ? connector.getMetricGroup() : getMetricGroup();
    }

    public void processElement(StreamRecord record) throws Exception {
        output.collect(record);
    }

    public void processWatermark(Watermark mark) throws Exception {
        watermark = mark.getTimestamp();
        if (connectorId == null) super.processWatermark(mark);
    }

    /** Runs before any operator opens. */
    public void setup(StreamTask task, StreamConfig config, Output output) {
        super.setup(task, config, output);
        tally.join();
    }

    /** Operators open tail first, so the Python function has connected, and has seen no record. */
    public void open() throws Exception {
        super.open();
        if (session == null) {
            // A batch job has no state to hold, and starts a new task at each keyed function.
            if (!relaying || getContainingTask().getEnvironment().getJobType() == JobType.BATCH)
                return;
            throw new IOException(
                    name
                            + ": its Python function must be chained to it, but is in another task."
                            + " Set parallelism, slot sharing and chaining on an operator before"
                            + " you add the stage that follows it.");
        }
        connector = Internals.operator(getContainingTask(), connectorId);
        if (watermarksId != null)
            watermarks = Internals.operator(getContainingTask(), watermarksId);
        tally.python = session.events;
        session.open(this);
        getProcessingTimeService().scheduleWithFixedDelay(this, REPORT_MILLIS, REPORT_MILLIS);
    }

    public void onProcessingTime(long time) throws Exception {
        report();
    }

    public void close() throws Exception {
        tally.leave();
        super.close();
    }

    /** Runs on the task's thread, between two records. */
    void report() throws Exception {
        if (tally.awaitsEndOfSplit()) tally.countEndedSplits(unfinishedSplits());
        if (watermarks != null) {
            watermark = ((Long) Internals.gauge(watermarks, "currentOutputWatermark")).longValue();
        }
        Message counts = tally.report().with("watermark", tally.rows.timeOfWatermark(watermark));
        for (String figureName : FIGURES) {
            try {
                Object figure = Internals.gauge(connector, figureName);
                if (figure instanceof Number) counts.with(figureName, figure);
            } catch (RuntimeException failed) {
                LOG.debug("The connector's gauge " + figureName + " is left out", failed);
            }
        }
        session.events.send(counts);
    }

    private Set unfinishedSplits() {
        Set ids = new HashSet();
        // To list its splits changes nothing in the reader of a file source.
        for (Object split : ((SourceOperator) connector).getSourceReader().snapshotState(-1L)) {
            ids.add(((SourceSplit) split).splitId());
        }
        return ids;
    }
}
