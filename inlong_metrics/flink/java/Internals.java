package inlong_metrics;

import java.io.Serializable;
import java.lang.reflect.*;
import java.util.*;
import org.apache.flink.metrics.*;
import org.apache.flink.python.PythonFunctionRunner;
import org.apache.flink.runtime.metrics.MetricRegistry;
import org.apache.flink.runtime.metrics.groups.AbstractMetricGroup;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.*;
import org.apache.flink.streaming.api.operators.StreamOperator;
import org.apache.flink.streaming.api.operators.python.embedded.AbstractEmbeddedPythonFunctionOperator;
import org.apache.flink.streaming.api.operators.python.process.AbstractExternalPythonFunctionOperator;
import org.apache.flink.streaming.api.runners.python.beam.BeamPythonFunctionRunner;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.streaming.runtime.tasks.*;
import org.apache.flink.table.api.internal.TableEnvironmentImpl;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.LogicalType;
import org.objenesis.ObjenesisStd;
import pemja.core.PythonInterpreter;

/**
 * All that reaches into Flink's private members. Each is looked up as this class loads, so a Flink
 * that lacks one is refused when the job is built, and not in the middle of a checkpoint.
 */
public class Internals {
    /** The members that this Flink lacks. */
    public static final List MISSING = new ArrayList();

    private static final Field INPUT = field(OneInputTransformation.class, "input");
    private static final Field TARGET = field(StreamEdge.class, "targetId");
    private static final Field MAX_PARALLELISM = field(StreamNode.class, "maxParallelism");
    private static final Field PARALLELISM_SET = field(StreamNode.class, "parallelismConfigured");
    private static final Field FACTORY = field(StreamNode.class, "operatorFactory");
    private static final Field TYPES = field(RowDataSerializer.class, "types");
    private static final Field EXECUTORS =
            field(StreamExecutionEnvironment.class, "executorServiceLoader");
    private static final Field MODULES = field(TableEnvironmentImpl.class, "moduleManager");
    private static final Field CHAIN = field(StreamTask.class, "operatorChain");
    private static final Method LAST_CHECKPOINT =
            method(StreamTask.class, "areCheckpointsWithFinishedTasksEnabled");
    private static final Field RUNNER =
            field(AbstractExternalPythonFunctionOperator.class, "pythonFunctionRunner");
    private static final Field INTERPRETER =
            field(AbstractEmbeddedPythonFunctionOperator.class, "interpreter");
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

    /** Makes the edges that lead into one node lead into another, as they are. */
    static void moveInputs(StreamNode from, StreamNode to) throws Exception {
        for (Object edge : from.getInEdges()) {
            TARGET.setInt(edge, to.getId());
            to.addInEdge((StreamEdge) edge);
        }
        from.getInEdges().clear();
    }

    static void setFactory(StreamNode node, Object factory) throws Exception {
        FACTORY.set(node, factory);
    }

    /** Returns an object of a subclass that has the same fields. No constructor runs. */
    static Object copyAs(Object original, Class subclass) throws Exception {
        Object copy = new ObjenesisStd(false).newInstance(subclass);
        for (Class type = original.getClass(); type != Object.class; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (Modifier.isStatic(field.getModifiers())) continue;
                field.setAccessible(true);
                field.set(copy, field.get(original));
            }
        }
        return copy;
    }

    static void copyParallelism(StreamGraph graph, StreamNode from, Integer to) throws Exception {
        graph.setParallelism(to, from.getParallelism(), PARALLELISM_SET.getBoolean(from));
        graph.setMaxParallelism(to.intValue(), MAX_PARALLELISM.getInt(from));
    }

    /**
     * Flink 2 remembers the first operator of each chain that it has been asked about. That goes
     * stale as operators are added, and would be sent to a JobManager that lacks their classes.
     */
    static void forgetChains(StreamGraph graph) throws Exception {
        for (Field field : StreamGraph.class.getDeclaredFields()) {
            if (field.getName().equals("nodeToHeadOperatorCache")) {
                field.setAccessible(true);
                ((Map) field.get(graph)).clear();
            }
        }
    }

    static LogicalType[] typesOf(RowDataSerializer serializer) throws Exception {
        return (LogicalType[]) TYPES.get(serializer);
    }

    static Object executorLoader(StreamExecutionEnvironment env) throws Exception {
        return EXECUTORS.get(env);
    }

    static void setExecutorLoader(StreamExecutionEnvironment env, Object loader) throws Exception {
        EXECUTORS.set(env, loader);
    }

    public static Object moduleManager(Object tableEnvironment) throws Exception {
        return MODULES.get(tableEnvironment);
    }

    // The inside of a connector

    /** A field of one object, with its value. */
    static class Slot {
        final Object owner;
        final Object value;
        private final Field field;

        Slot(Object owner, Field field, Object value) {
            this.owner = owner;
            this.field = field;
            this.value = value;
        }

        String name() {
            return field.getName();
        }

        void replace(Object other) throws Exception {
            field.set(owner, other);
        }

        /** Lambdas and records refuse any change, and a field may want one particular class. */
        boolean takesAny(Class kind) {
            try {
                field.set(owner, value);
            } catch (IllegalAccessException refused) {
                return false;
            }
            return field.getType().isAssignableFrom(kind);
        }
    }

    /** Returns the fields that hold a `kind` and can be given another, but none inside of those. */
    static List slotsHolding(Object root, Class kind) throws Exception {
        List found = new ArrayList();
        for (Object each : slotsIn(root, kind)) {
            Slot slot = (Slot) each;
            if (kind.isInstance(slot.value) && slot.takesAny(kind)) found.add(slot);
        }
        return found;
    }

    static List slotsHoldingObject(Object root, Object held) throws Exception {
        List found = new ArrayList();
        for (Object slot : slotsIn(root, Void.class))
            if (((Slot) slot).value == held) found.add(slot);
        return found;
    }

    static List objectsIn(Object root) throws Exception {
        List found = new ArrayList();
        for (Object slot : slotsIn(root, Void.class)) found.add(((Slot) slot).value);
        return found;
    }

    static boolean hasFlag(Object root, String name) throws Exception {
        for (Object each : slotsIn(root, Void.class)) {
            Slot slot = (Slot) each;
            if (slot.name().equals(name) && Boolean.TRUE.equals(slot.value)) return true;
        }
        return false;
    }

    /** Goes through what would be serialized with `root`, but not into a `leaf` or into the JDK. */
    private static List slotsIn(Object root, Class leaf) throws Exception {
        List slots = new ArrayList();
        Set seen = Collections.newSetFromMap(new IdentityHashMap());
        for (Deque pending = new LinkedList(Collections.singleton(root)); !pending.isEmpty(); ) {
            Object owner = pending.poll();
            if (!(owner instanceof Serializable) || leaf.isInstance(owner) || !seen.add(owner))
                continue;
            if (owner instanceof Object[]) pending.addAll(Arrays.asList((Object[]) owner));
            if (owner instanceof Collection) pending.addAll((Collection) owner);
            if (owner instanceof Map) pending.addAll(((Map) owner).values());
            for (Class type = owner.getClass();
                    type.getClassLoader() != null;
                    type = type.getSuperclass()) {
                if (type.getName().startsWith("java.")) break;
                for (Field field : type.getDeclaredFields()) {
                    if ((field.getModifiers() & (Modifier.STATIC | Modifier.TRANSIENT)) != 0)
                        continue;
                    field.setAccessible(true);
                    Object value = field.get(owner);
                    if (value == null) continue;
                    slots.add(new Slot(owner, field, value));
                    pending.add(value);
                }
            }
        }
        return slots;
    }

    // A running task

    /** Returns the operator with this id in the task's chain or, for null, the first. */
    static StreamOperator operator(StreamTask task, String id) throws Exception {
        if (id == null) return ((OperatorChain) CHAIN.get(task)).getMainOperator();
        for (Object each : operators(task)) {
            if (((StreamOperator) each).getOperatorID().toHexString().equals(id))
                return (StreamOperator) each;
        }
        return null;
    }

    /** Returns null in process mode. */
    static PythonInterpreter interpreter(Object operator) throws Exception {
        if (!(operator instanceof AbstractEmbeddedPythonFunctionOperator)) return null;
        return (PythonInterpreter) INTERPRETER.get(operator);
    }

    static void runEmptyBundle(Object operator) throws Exception {
        Object runner = RUNNER.get(operator);
        START_BUNDLE.invoke(runner, new Object[0]);
        ((PythonFunctionRunner) runner).flush();
    }

    /** Tells whether the task will wait for one more checkpoint after its input has ended. */
    static boolean takesLastCheckpoint(StreamTask task) throws Exception {
        return ((Boolean) LAST_CHECKPOINT.invoke(task, new Object[0])).booleanValue();
    }

    static List operators(StreamTask task) throws Exception {
        List found = new ArrayList();
        for (Object wrapper : ((OperatorChain) CHAIN.get(task)).getAllOperators()) {
            found.add(((StreamOperatorWrapper) wrapper).getStreamOperator());
        }
        return found;
    }

    // Metric groups

    /** Returns the value of one of an operator's own gauges, or null if it has no such gauge. */
    static Object gauge(StreamOperator operator, String name) throws Exception {
        MetricGroup group = operator.getMetricGroup();
        Object metric;
        synchronized (group) {
            metric =
                    group instanceof AbstractMetricGroup
                            ? ((Map) METRICS.get(group)).get(name)
                            : null;
        }
        return metric instanceof Gauge ? ((Gauge) metric).getValue() : null;
    }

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
        return "inlong "
                + key.length()
                + " "
                + key
                + (step.get(1) == null ? "" : "=" + step.get(1));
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
