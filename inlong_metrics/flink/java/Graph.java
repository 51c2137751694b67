package inlong_metrics;

import java.util.*;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.core.memory.ManagedMemoryUseCase;
import org.apache.flink.streaming.api.graph.*;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.util.OutputTag;

/**
 * Adds operators to a job's finished graph. Those that it has already keep their ids.
 *
 * <pre>
 * source -> its consumers                ... -> tap -> sink
 *        -> tap -> companion -> Python                      -> companion -> Python
 * </pre>
 *
 * All are chained in the connector's task, and only the taps see records.
 */
public class Graph {
    private static final OutputTag NEVER_WRITTEN = new OutputTag("inlong-metrics", Types.LONG);

    private final StreamGraph graph;
    private final OperatorIds ids;

    public Graph(StreamGraph graph) throws Exception {
        this.graph = graph;
        ids = new OperatorIds(graph);
        Internals.forgetChains(graph);
    }

    /** Returns false, with the graph spoilt, if the operators cannot be chained to it. */
    public boolean measure(
            StreamNode connector,
            boolean reads,
            Tally tally,
            Companion companion,
            StreamOperatorFactory function)
            throws Exception {
        StreamNode watermarks = reads ? watermarkAssignerOf(connector) : null;
        companion.measure(tally, idOf(connector), watermarks == null ? null : idOf(watermarks));
        StreamNode tap =
                add(
                        connector,
                        tally.uid + " tap",
                        reads ? new Tap(tally.uid) : new Tap.BeforeSink(tally.uid));
        StreamNode relay = add(connector, tally.uid, companion);
        boolean chained;
        if (reads) {
            chained = connect(connector, tap, false) && connect(tap, relay, false);
            // The tap goes first, because with object reuse an operator may change its record.
            Collections.rotate(connector.getOutEdges(), 1);
        } else {
            chained = putBefore(connector, tap) && connect(connector, relay, true);
        }
        StreamNode python = add(connector, tally.uid + " python", function);
        // The Python operators of one slot share a worker through this.
        python.setManagedMemoryUseCaseWeights(
                Collections.emptyMap(), Collections.singleton(ManagedMemoryUseCase.PYTHON));
        return connect(relay, python, false) && chained;
    }

    /**
     * Adds a companion that only keeps what a savepoint has under `uid`. No record goes there.
     * It has to be in the connector's task, because state fits only its own maximum parallelism.
     */
    public void hold(StreamNode connector, String uid, Companion companion) throws Exception {
        connect(connector, add(connector, uid, companion), true);
    }

    /**
     * Takes the stages' companions out of the records' way, and onto a side output of the operator
     * before them. One that begins its task stays, since an unaligned checkpoint keeps the records
     * that are in flight under the first operator's id.
     */
    public void moveCompanionsAside() throws Exception {
        List firsts = new ArrayList();
        for (Object each : graph.getStreamNodes()) {
            if (isInTheWay((StreamNode) each) && !isInTheWay(inputOf((StreamNode) each)))
                firsts.add(each);
        }
        for (Object each : firsts) {
            StreamNode first = (StreamNode) each;
            StreamNode before = inputOf(first), last = first;
            while (isInTheWay(outputOf(last))) last = outputOf(last);
            StreamNode function = outputOf(last);
            if (!isChained(function)) continue;
            last.getOutEdges().clear();
            function.getInEdges().clear();
            Internals.moveInputs(first, function);
            // As the last branch, they still open and take their snapshots after the function.
            connect(before, first, true);
        }
    }

    public boolean hadUid(StreamNode node) {
        return !node.getTransformationUID().startsWith(OperatorIds.PREFIX);
    }

    public String idOf(StreamNode node) {
        return ids.of(node.getId());
    }

    private boolean isInTheWay(StreamNode node) throws Exception {
        StreamOperatorFactory factory = node.getOperatorFactory();
        return factory instanceof SimpleOperatorFactory
                && ((SimpleOperatorFactory) factory).getOperator() instanceof Companion
                && node.getInEdges().size() == 1
                && node.getOutEdges().size() == 1
                && isChained(node);
    }

    private StreamNode inputOf(StreamNode node) {
        return graph.getSourceVertex((StreamEdge) node.getInEdges().get(0));
    }

    private StreamNode outputOf(StreamNode node) {
        return graph.getTargetVertex((StreamEdge) node.getOutEdges().get(0));
    }

    private StreamNode add(StreamNode beside, String uid, StreamOperator operator)
            throws Exception {
        StreamNode node = add(beside, uid, SimpleOperatorFactory.of(operator));
        node.setSerializersIn(new TypeSerializer[] {new Tap.NoCopy()});
        return node;
    }

    private StreamNode add(StreamNode beside, String uid, StreamOperatorFactory factory)
            throws Exception {
        Integer id = Integer.valueOf(Transformation.getNewNodeId());
        factory.setChainingStrategy(ChainingStrategy.ALWAYS);
        graph.addOperator(
                id,
                beside.getSlotSharingGroup(),
                beside.getCoLocationGroup(),
                factory,
                Types.LONG,
                Types.LONG,
                uid.replace(':', ' '));
        graph.setTransformationUID(id, uid);
        graph.setBufferTimeout(id, beside.getBufferTimeout());
        Internals.copyParallelism(graph, beside, id);
        return graph.getStreamNode(id);
    }

    /** Tells whether the two will be chained. */
    private boolean connect(StreamNode from, StreamNode to, boolean sideOutput) throws Exception {
        Integer output = Integer.valueOf(from.getId());
        if (sideOutput) {
            output = Integer.valueOf(Transformation.getNewNodeId());
            graph.addVirtualSideOutputNode(Integer.valueOf(from.getId()), output, NEVER_WRITTEN);
        }
        graph.addEdge(output, Integer.valueOf(to.getId()), 0);
        return isChained(to);
    }

    /** If the sink began a task, the tap now does, and reads the sink's rows from the network. */
    private boolean putBefore(StreamNode sink, StreamNode tap) throws Exception {
        if (!isChained(sink)) {
            tap.getOperatorFactory().setChainingStrategy(ChainingStrategy.HEAD);
            tap.setSerializersIn(sink.getTypeSerializersIn());
        }
        tap.setSerializerOut(sink.getTypeSerializersIn()[0]);
        Internals.moveInputs(sink, tap);
        sink.getOperatorFactory().setChainingStrategy(ChainingStrategy.ALWAYS);
        // Only the first operator of a task can have its input sorted.
        return connect(tap, sink, false)
                && !sink.getInputRequirements().containsValue(StreamConfig.InputRequirement.SORTED);
    }

    private boolean isChained(StreamNode node) throws Exception {
        StreamEdge input = (StreamEdge) node.getInEdges().get(0);
        boolean chained = StreamingJobGraphGenerator.isChainable(input, graph);
        Internals.forgetChains(graph);
        return chained;
    }

    /** A table whose connector makes no watermarks gets them from an operator just after it. */
    private StreamNode watermarkAssignerOf(StreamNode source) {
        StreamNode node = source;
        for (int steps = 0; steps < 2 && node.getOutEdges().size() == 1; steps++) {
            node = graph.getTargetVertex((StreamEdge) node.getOutEdges().get(0));
            if (node.getOperatorFactory()
                    .getClass()
                    .getSimpleName()
                    .startsWith("WatermarkAssigner")) return node;
        }
        return null;
    }
}
