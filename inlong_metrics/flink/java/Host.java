package inlong_metrics;

import java.io.*;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Tells the functions in one of PyFlink's operators of checkpoints, if they have taken a metric.
 *
 * The operator is replaced by a subclass that calls these methods (Hosted.java.in). It keeps its
 * id and its place, and its records take the way that they always did.
 */
public class Host implements Serializable {
    private static final long serialVersionUID = 1L;

    /** The job parameters that hold the address: for stages, and for any other function. */
    private static final String STAGES = "inlong-metrics", FUNCTIONS = "inlong-metrics-enabled";

    /** Marks an operator that has a host. */
    public interface Hosted {}

    private final String version;
    private final boolean enabled;

    /** Whether the functions look as if they take a metric. */
    private final boolean expectsMetrics;

    private transient AbstractStreamOperator operator;
    private transient Connection.Listener listener;
    private transient List sessions;

    /** Those of the stages, which take their lags from the records' timestamps. */
    private transient Tally[] tallies;

    public Host(String version, boolean enabled, boolean expectsMetrics) {
        this.version = version;
        this.enabled = enabled;
        this.expectsMetrics = expectsMetrics;
    }

    public void setUp(AbstractStreamOperator operator) {
        this.operator = operator;
        sessions = new ArrayList();
        tallies = new Tally[0];
        Finished.republishIfNotToRun(operator);
    }

    /** Job parameters are per task, and its operators open in turn. So no other sees the token. */
    public void beforeOpen() {
        listener = new Connection.Listener(version);
        Configuration parameters =
                Configuration.fromMap(
                        operator.getExecutionConfig().getGlobalJobParameters().toMap());
        parameters.setString(STAGES, listener.address());
        if (enabled) parameters.setString(FUNCTIONS, listener.address());
        operator.getExecutionConfig().setGlobalJobParameters(parameters);
    }

    /**
     * Process mode opens functions with their first bundle, which an idle stream never brings.
     * Those that have nothing to do with metrics are left to do so, exactly as without us.
     */
    public void afterOpen() throws Exception {
        if (Internals.interpreter(operator) == null) {
            if (!expectsMetrics && !Session.hasStateIn(operator)) return;
            Internals.runEmptyBundle(operator);
        }
        functionsHaveOpened();
    }

    /** By now each function that wants a session has connected. */
    public void functionsHaveOpened() throws Exception {
        if (listener == null) return;
        Iterator connections = listener.acceptAll().iterator();
        listener = null;
        Map events = new HashMap();
        while (connections.hasNext()) {
            Connection connection = (Connection) connections.next();
            Connection first = (Connection) events.put(connection.hello.get("key"), connection);
            if (first != null)
                sessions.add(new Session(operator, sessions.size(), first, connection));
        }
        for (Object each : sessions) {
            Session session = (Session) each;
            Companion companion = Companion.of(operator.getContainingTask(), session.stage);
            if (companion == null || session.isTwin) {
                session.open(null);
            } else {
                companion.session = session; // It opens later, once its state has been restored.
                tallies = (Tally[]) Arrays.copyOf(tallies, tallies.length + 1);
                tallies[tallies.length - 1] = companion.tally;
            }
        }
    }

    public void passed(StreamRecord record) {
        for (int i = 0; i < tallies.length; i++) tallies[i].passed(record);
    }

    /** Every operator has ended its bundle by now, so the counts match the barrier. */
    public void snapshot(StateSnapshotContext context) throws Exception {
        for (Object session : sessions) ((Session) session).snapshot(context);
    }

    public void complete(long id) throws Exception {
        for (Object session : sessions) ((Session) session).complete(id);
    }

    public void abort(long id) throws Exception {
        for (Object session : sessions) ((Session) session).abort(id);
    }

    public void finish() throws Exception {
        for (Object session : sessions) ((Session) session).finish();
    }

    public void finishUnchecked() {
        try {
            finish();
        } catch (Exception e) {
            throw new RuntimeException(e);
        }
    }

    /** Runs before the operator stops its worker. */
    public void beforeClose() {
        for (Object session : sessions) ((Session) session).sayGoodbye();
    }

    public void afterClose() throws IOException {
        if (listener != null) listener.close();
        for (Object session : sessions) ((Session) session).close();
    }
}
