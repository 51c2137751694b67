package inlong_metrics;

import java.io.*;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.metrics.*;

/**
 * Keeps Flink's metrics equal to Python's. It has a thread of its own, so that no checkpoint waits
 * for a slow gauge or reporter.
 */
public class Mirror implements Runnable {
    private final Connection connection;
    private final CompletableFuture failure;
    private final Group root;
    private volatile boolean closed;
    private final Silence silence = new Silence();

    /** `failure` gets the cause if values cannot be kept current. Frozen, they look healthy. */
    public Mirror(Connection connection, MetricGroup root, CompletableFuture failure) {
        this.connection = connection;
        this.failure = failure;
        this.root = new Group(null, null, root);
    }

    public void start(String threadName) {
        Thread thread = new Thread(this, threadName);
        thread.setDaemon(true);
        thread.start();
    }

    public void close() throws IOException {
        closed = true;
        connection.close();
    }

    public void run() {
        try {
            while (true) {
                Message message;
                try {
                    message = connection.receive(0L);
                } catch (EOFException workerStopped) {
                    return; // Flink stops the worker just before it closes this operator.
                } catch (java.net.SocketException workerStopped) {
                    return;
                }
                silence.since = System.nanoTime();
                for (Object change : (List) connection.expect(message, "values").get("changes")) {
                    apply((Map) change);
                }
            }
        } catch (Throwable cause) {
            if (!closed)
                failure.complete(new IOException("InLong's metrics stopped updating", cause));
        } finally {
            silence.hasEnded = true;
        }
    }

    private void apply(Map change) throws Exception {
        Group group = root;
        for (Object step : (List) change.get("path")) group = group.child((List) step);
        String name = (String) change.get("name");
        String kind = (String) change.get("kind");
        Mirrored metric = (Mirrored) group.metrics.get(name);
        if (metric != null && metric.kind.equals(kind)) {
            metric.set(change);
            return;
        }
        if (metric != null) {
            group.metrics.remove(name);
            Internals.removeMetric(group.inFlink, name);
        }
        if (kind == null) group.removeIfEmpty();
        else group.add(name, kind, change, silence);
    }

    /** Python sends values every second or so, unless something holds its interpreter. */
    static class Silence {
        private static final long USUAL_MILLIS = 5000L;
        volatile long since = System.nanoTime();
        volatile boolean hasEnded;

        long millis() {
            long millis = (System.nanoTime() - since) / 1000000L;
            return hasEnded || millis < USUAL_MILLIS ? 0L : millis;
        }
    }

    static class Group {
        final Map metrics = new HashMap();
        final MetricGroup inFlink;
        private final Map children = new HashMap();
        private final Group parent;
        private final List step;

        Group(Group parent, List step, MetricGroup inFlink) {
            this.parent = parent;
            this.step = step;
            this.inFlink = inFlink;
        }

        /** A step is a key and a value, or a key and null. */
        Group child(List step) throws Exception {
            if (!children.containsKey(step)) {
                children.put(step, new Group(this, step, Internals.addGroup(inFlink, step)));
            }
            return (Group) children.get(step);
        }

        void add(String name, String kind, Map change, Silence silence) {
            Mirrored metric;
            if (kind.equals("counter")) metric = new MirroredCounter();
            else if (kind.equals("gauge")) metric = new MirroredGauge();
            else if (kind.equals("meter")) metric = new MirroredMeter();
            else if (kind.equals("histogram")) metric = new MirroredHistogram();
            else throw new IllegalArgumentException("no metric is of the kind " + kind);
            metric.kind = kind;
            if (change.get("growsInSilence") != null) metric.silence = silence;
            metric.set(change);
            metrics.put(name, metric);
            metric.register(inFlink, name);
        }

        void removeIfEmpty() throws Exception {
            if (parent != null && metrics.isEmpty() && children.isEmpty()) {
                parent.children.remove(step);
                Internals.removeGroup(parent.inFlink, step);
                parent.removeIfEmpty();
            }
        }
    }

    /** Values are parsed as they arrive, so that a reporter's read can never fail. */
    abstract static class Mirrored {
        String kind;
        Silence silence;

        abstract void set(Map change);

        abstract void register(MetricGroup group, String name);
    }

    static double decimal(Object number) {
        return ((Number) number).doubleValue();
    }

    static long whole(Object number) {
        return ((Number) number).longValue();
    }

    static class MirroredCounter extends Mirrored implements Counter {
        private volatile long count;

        void set(Map change) {
            count = whole(change.get("value"));
        }

        void register(MetricGroup group, String name) {
            group.counter(name, this);
        }

        public long getCount() {
            return count;
        }

        public void inc() {}

        public void inc(long n) {}

        public void dec() {}

        public void dec(long n) {}
    }

    static class MirroredGauge extends Mirrored implements Gauge {
        private volatile Number value;

        void set(Map change) {
            Object given = change.get("value");
            if (given instanceof Double) value = (Double) given;
            else value = Long.valueOf(whole(given));
        }

        void register(MetricGroup group, String name) {
            group.gauge(name, this);
        }

        public Object getValue() {
            if (silence == null) return value;
            return Double.valueOf(value.doubleValue() + silence.millis());
        }
    }

    static class MirroredMeter extends Mirrored implements Meter {
        private volatile long count;
        private volatile double rate;

        void set(Map change) {
            count = whole(change.get("count"));
            rate = decimal(change.get("value"));
        }

        void register(MetricGroup group, String name) {
            group.meter(name, this);
        }

        public long getCount() {
            return count;
        }

        public double getRate() {
            return rate;
        }

        public void markEvent() {}

        public void markEvent(long n) {}
    }

    static class MirroredHistogram extends Mirrored implements Histogram {
        private volatile long count;
        private volatile Statistics statistics;

        void set(Map change) {
            count = whole(change.get("count"));
            statistics = new Statistics(change);
        }

        void register(MetricGroup group, String name) {
            group.histogram(name, this);
        }

        public long getCount() {
            return count;
        }

        public HistogramStatistics getStatistics() {
            return statistics;
        }

        public void update(long value) {}
    }

    static class Statistics extends HistogramStatistics {
        private final int size;
        private final double mean;
        private final double stddev;
        private final TreeMap quantiles = new TreeMap();

        Statistics(Map change) {
            size = (int) Math.min(whole(change.get("size")), (long) Integer.MAX_VALUE);
            mean = decimal(change.get("mean"));
            stddev = decimal(change.get("stddev"));
            for (Object pair : (List) change.get("quantiles")) {
                quantiles.put(decimal(((List) pair).get(0)), decimal(((List) pair).get(1)));
            }
        }

        public int size() {
            return size;
        }

        public long getMin() {
            return (long) getQuantile(0.0);
        }

        public long getMax() {
            return (long) getQuantile(1.0);
        }

        public double getMean() {
            return mean;
        }

        public double getStdDev() {
            return stddev;
        }

        public long[] getValues() {
            return new long[0];
        }

        /** One that Python did not send is given as the next above it. */
        public double getQuantile(double quantile) {
            return decimal(quantiles.ceilingEntry(Math.min(quantile, 1.0)).getValue());
        }
    }
}
