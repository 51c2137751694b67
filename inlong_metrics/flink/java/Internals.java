package inlong_metrics;

import java.lang.reflect.*;
import java.util.*;
import org.apache.flink.metrics.*;
import org.apache.flink.python.PythonFunctionRunner;
import org.apache.flink.runtime.metrics.MetricRegistry;
import org.apache.flink.runtime.metrics.groups.AbstractMetricGroup;
import org.apache.flink.streaming.api.operators.python.AbstractPythonFunctionOperator;
import org.apache.flink.streaming.api.operators.python.process.AbstractExternalPythonFunctionOperator;
import org.apache.flink.streaming.api.runners.python.beam.BeamPythonFunctionRunner;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.streaming.runtime.tasks.*;

/**
 * All that reaches into Flink's private members. Each is looked up as this class loads, so a Flink
 * that lacks one is refused when the job is built, and not in the middle of a checkpoint.
 */
public class Internals {
    /** The members that this Flink lacks. */
    public static final List MISSING = new ArrayList();

    private static final Field INPUT = field(OneInputTransformation.class, "input");
    private static final Field CHAIN = field(StreamTask.class, "operatorChain");
    private static final Method LAST_CHECKPOINT =
            method(StreamTask.class, "areCheckpointsWithFinishedTasksEnabled");
    private static final Field RUNNER =
            field(AbstractExternalPythonFunctionOperator.class, "pythonFunctionRunner");
    private static final Method START_BUNDLE =
            method(BeamPythonFunctionRunner.class, "checkInvokeStartBundle");
    private static final Field GROUPS = field(AbstractMetricGroup.class, "groups");
    private static final Field METRICS = field(AbstractMetricGroup.class, "metrics");
    private static final Field REGISTRY = field(AbstractMetricGroup.class, "registry");

    // The job graph

    /** Flink has no setter for this. PyFlink's optimiser rewires the graph in the same way. */
    public static void setInput(Object transformation, Object input) throws Exception {
        INPUT.set(transformation, input);
    }

    // A running task

    /** Process mode opens a function with its first bundle, which an idle stream never brings. */
    static void openPythonFunctions(StreamTask task) throws Exception {
        for (Object operator : pythonOperators(task)) {
            if (operator instanceof AbstractExternalPythonFunctionOperator) {
                Object runner = RUNNER.get(operator);
                START_BUNDLE.invoke(runner, new Object[0]);
                ((PythonFunctionRunner) runner).flush();
            }
        }
    }

    /** Returns once every Python function of the task has handled all records given to it. */
    static void endPythonBundles(StreamTask task) throws Exception {
        for (Object operator : pythonOperators(task)) {
            ((AbstractPythonFunctionOperator) operator).prepareSnapshotPreBarrier(Long.MAX_VALUE);
        }
    }

    /** Tells whether the task will wait for one more checkpoint after its input has ended. */
    static boolean takesLastCheckpoint(StreamTask task) throws Exception {
        return ((Boolean) LAST_CHECKPOINT.invoke(task, new Object[0])).booleanValue();
    }

    private static List pythonOperators(StreamTask task) throws Exception {
        List found = new ArrayList();
        for (Object wrapper : ((OperatorChain) CHAIN.get(task)).getAllOperators()) {
            Object operator = ((StreamOperatorWrapper) wrapper).getStreamOperator();
            if (operator.getClass().getName().contains(".api.operators.python.")) found.add(operator);
        }
        return found;
    }

    // Metric groups

    /**
     * Adds a group for a key and a value, or a key and null. Flink would make `cache` and
     * `cache=users` share one group named `cache`, so that closing either closes both. Filed under
     * the whole step instead, each is a group of its own, and still closes with the task.
     */
    static MetricGroup addGroup(MetricGroup parent, List step) throws Exception {
        String key = (String) step.get(0);
        String value = (String) step.get(1);
        synchronized (parent) {
            Map groups = (Map) GROUPS.get(parent);
            Object flinksOwn = groups.remove(key);
            MetricGroup group = value == null ? parent.addGroup(key) : parent.addGroup(key, value);
            Object added = groups.remove(key);
            if (added != null) groups.put(filedAs(step), added); // A closed parent adds none.
            if (flinksOwn != null) groups.put(key, flinksOwn);
            return group;
        }
    }

    /** Flink keeps a closed group in its parent for ever, which would leak under churn. */
    static void removeGroup(MetricGroup parent, List step) throws Exception {
        synchronized (parent) {
            Object group = ((Map) GROUPS.get(parent)).remove(filedAs(step));
            if (group != null) ((AbstractMetricGroup) group).close();
        }
    }

    /** Flink's own interface can only remove whole groups. */
    static void removeMetric(MetricGroup group, String name) throws Exception {
        synchronized (group) {
            Metric metric = (Metric) ((Map) METRICS.get(group)).remove(name);
            if (metric != null) {
                ((MetricRegistry) REGISTRY.get(group))
                        .unregister(metric, name, (AbstractMetricGroup) group);
            }
        }
    }

    private static String filedAs(List step) {
        String key = (String) step.get(0);
        return "inlong " + key.length() + " " + key + (step.get(1) == null ? "" : "=" + step.get(1));
    }

    private static Field field(Class owner, String name) {
        try {
            Field field = owner.getDeclaredField(name);
            field.setAccessible(true);
            return field;
        } catch (NoSuchFieldException e) {
            MISSING.add(owner.getSimpleName() + "." + name);
            return null;
        }
    }

    private static Method method(Class owner, String name) {
        try {
            Method method = owner.getDeclaredMethod(name, new Class[0]);
            method.setAccessible(true);
            return method;
        } catch (NoSuchMethodException e) {
            MISSING.add(owner.getSimpleName() + "." + name + "()");
            return null;
        }
    }
}
