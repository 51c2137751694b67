package inlong_metrics;

import java.util.*;
import org.apache.flink.streaming.api.graph.*;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.operators.python.*;
import org.apache.flink.streaming.api.operators.python.embedded.AbstractEmbeddedPythonFunctionOperator;

/** One of PyFlink's operators in a job's finished graph, and the functions that it runs. */
public class Functions {
    private final StreamNode node;
    private final StreamOperator operator;

    private Functions(StreamNode node, StreamOperator operator) {
        this.node = node;
        this.operator = operator;
    }

    /** Finds those of a graph. */
    public static class Finder {
        public List findIn(StreamGraph graph) {
            List found = new ArrayList();
            for (Object each : graph.getStreamNodes()) {
                StreamOperatorFactory factory = ((StreamNode) each).getOperatorFactory();
                if (!(factory instanceof SimpleOperatorFactory)) continue;
                StreamOperator operator = ((SimpleOperatorFactory) factory).getOperator();
                if (operator instanceof AbstractPythonFunctionOperator
                        && !(operator instanceof Host.Hosted))
                    found.add(new Functions((StreamNode) each, operator));
            }
            return found;
        }

        /** Tells the job's sessions whether all its sources are known to end. */
        public void noteIfBounded(StreamGraph graph) {
            boolean bounded = true;
            for (Object id : graph.getSourceIDs()) {
                Object source = graph.getStreamNode((Integer) id).getOperatorFactory();
                bounded &=
                        source instanceof SourceOperatorFactory
                                ? ((SourceOperatorFactory) source)
                                        .getBoundedness()
                                        .name()
                                        .equals("BOUNDED")
                                : source instanceof SimpleInputFormatOperatorFactory;
            }
            bounded |= String.valueOf(graph.getJobType()).equals("BATCH");
            graph.getJobConfiguration().setString(Session.BOUNDED, String.valueOf(bounded));
        }
    }

    public Class operatorClass() {
        return operator.getClass();
    }

    public boolean mayRunStages() {
        return operator instanceof OneInputStreamOperator
                && operator instanceof DataStreamPythonFunctionOperator;
    }

    /** Thread mode closes a function of one input as soon as that input ends. */
    public boolean closesAtEndOfInput() {
        return operator instanceof BoundedOneInput
                && operator instanceof AbstractEmbeddedPythonFunctionOperator;
    }

    /** Tells whether the pickle of any of the functions has one of these names in it. */
    public boolean mention(List modules) throws Exception {
        for (Object held : Internals.objectsIn(operator)) {
            if (!(held instanceof byte[])) continue;
            String pickle = new String((byte[]) held, "ISO-8859-1");
            for (Object module : modules) if (pickle.contains((String) module)) return true;
        }
        return false;
    }

    /** The original stays as it is, since the program may submit it again. */
    public void giveHost(Class subclass, Host host) throws Exception {
        Object hosted = Internals.copyAs(operator, subclass);
        subclass.getField("host").set(hosted, host);
        StreamOperatorFactory factory = SimpleOperatorFactory.of((StreamOperator) hosted);
        factory.setChainingStrategy(node.getOperatorFactory().getChainingStrategy());
        Internals.setFactory(node, factory);
    }
}
