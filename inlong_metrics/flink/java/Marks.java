package inlong_metrics;

import java.lang.ref.WeakReference;
import java.util.*;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.api.java.typeutils.runtime.RowSerializer;
import org.apache.flink.streaming.api.graph.*;
import org.apache.flink.streaming.api.transformations.SinkTransformation;
import org.apache.flink.streaming.runtime.operators.sink.SinkWriterOperatorFactory;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.*;

/**
 * Remembers which sources and sinks are to be measured, until they turn up in a job's graph.
 *
 * Python numbers them. Each use of one leaves clues: the ids of its transformations, which their
 * nodes keep, or its connector, which some node's operator holds.
 */
public class Marks {
    private final List uses = Collections.synchronizedList(new ArrayList());

    /** `columns` has the names of a table's columns, and is null for any other stream. */
    public void connector(int number, boolean isSink, Object connector, List columns) {
        uses.add(
                new Use(
                        number,
                        isSink,
                        Collections.singletonList(new WeakReference(connector)),
                        columns));
    }

    /** The rows of a source are those of its last operator. */
    public void source(int number, Transformation last, List columns) {
        uses.add(new Use(number, false, cluesOf(last, null), columns));
    }

    /** A sink may be several operators. Its rows are those that reach its format, or its first. */
    public void sink(int number, Transformation input, Transformation last, List columns) {
        List clues = cluesOf(last, input);
        Collections.reverse(clues);
        uses.add(new Use(number, true, clues, columns));
    }

    /** Returns the uses that are in `graph`, in the order of their nodes. */
    public List findIn(StreamGraph graph) throws Exception {
        if (uses.isEmpty()) return new ArrayList();
        SortedMap found = new TreeMap();
        Map holders = holdersIn(graph);
        for (Object each : uses.toArray()) {
            Use use = (Use) each;
            StreamNode node = null;
            for (Object clue : use.clues) {
                StreamNode next =
                        clue instanceof Integer
                                ? graph.getStreamNode((Integer) clue)
                                : (StreamNode) holders.get(((WeakReference) clue).get());
                if (next == null) continue;
                boolean writes =
                        use.isSink && new Formats(next.getOperatorFactory(), false).exist();
                if (node == null || writes) node = next;
                if (writes || !use.isSink) break;
            }
            if (node != null) found.put(node.getId(), new Found(use, node));
            Object first = use.clues.isEmpty() ? null : use.clues.get(0);
            if (first instanceof WeakReference && ((WeakReference) first).get() == null)
                uses.remove(use);
        }
        return new ArrayList(found.values());
    }

    private static List cluesOf(Transformation last, Transformation input) {
        List clues = new ArrayList();
        for (Transformation step = last;
                step != input;
                step = (Transformation) step.getInputs().get(0)) {
            // This one becomes a writer, a committer and more, under ids of their own.
            if (step instanceof SinkTransformation)
                clues.add(new WeakReference(((SinkTransformation) step).getSink()));
            else clues.add(step.getId());
            if (step.getInputs().isEmpty()) break;
        }
        return clues;
    }

    /** Of the nodes that hold one connector, the rows pass through the writer, or else the last. */
    private static Map holdersIn(StreamGraph graph) throws Exception {
        Map holders = new IdentityHashMap();
        for (Object each : graph.getStreamNodes()) {
            StreamNode node = (StreamNode) each;
            for (Object held : Internals.objectsIn(node.getOperatorFactory())) {
                StreamNode other = (StreamNode) holders.get(held);
                if (other == null || rank(node) > rank(other)) holders.put(held, node);
            }
        }
        return holders;
    }

    private static int rank(StreamNode node) {
        return node.getOperatorFactory() instanceof SinkWriterOperatorFactory
                ? Integer.MAX_VALUE
                : node.getId();
    }

    static class Use {
        final int number;
        final boolean isSink;
        final List clues, columns;

        Use(int number, boolean isSink, List clues, List columns) {
            this.number = number;
            this.isSink = isSink;
            this.clues = clues;
            this.columns = columns;
        }
    }

    public static class Found {
        private final Use use;
        private final StreamNode node;
        private final TypeSerializer serializer;

        Found(Use use, StreamNode node) {
            this.use = use;
            this.node = node;
            serializer = use.isSink ? node.getTypeSerializersIn()[0] : node.getTypeSerializerOut();
        }

        public int number() {
            return use.number;
        }

        public StreamNode node() {
            return node;
        }

        public boolean hasKinds() {
            return serializer instanceof RowDataSerializer || serializer instanceof RowSerializer;
        }

        public Rows rows(String timeColumn) throws Exception {
            if (!(serializer instanceof RowDataSerializer)) return new Rows(null, null);
            LogicalType[] types = Internals.typesOf((RowDataSerializer) serializer);
            if (use.columns == null || use.columns.size() != types.length)
                return new Rows(RowType.of(types), null);
            return new Rows(
                    RowType.of(types, (String[]) use.columns.toArray(new String[0])), timeColumn);
        }
    }
}
