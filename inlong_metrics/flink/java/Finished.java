package inlong_metrics;

import java.io.IOException;
import java.util.*;
import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.api.common.accumulators.ListAccumulator;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;

/**
 * Keeps the state and totals of subtasks that have finished, in the job's master.
 *
 * Checkpoints leave a finished subtask out. If a failure then restarts it, it gets no state, and
 * the job's result loses its totals. If its whole operator had finished, it does not even open.
 */
public class Finished {
    private final AbstractStreamOperator operator;
    private final Environment task;
    private final String session;

    Finished(AbstractStreamOperator operator, String session) {
        this.operator = operator;
        this.task = operator.getContainingTask().getEnvironment();
        this.session = session;
    }

    /** An operator that had finished altogether is set up again, but only to end at once. */
    static void republishIfNotToRun(AbstractStreamOperator operator) {
        Finished finished = new Finished(operator, null);
        if (!finished.task.getTaskStateManager().isTaskDeployedAsFinished()) return;
        try {
            Map totals = finished.ask(finished.request("totals", 0L));
            for (Object name : totals.keySet()) finished.publish((String) name, totals.get(name));
        } catch (IOException e) {
            throw new java.io.UncheckedIOException(e);
        }
    }

    /** Accumulators outlive the job, in its result. Only a subtask's last attempt counts there. */
    void publish(Object totals) {
        publish(name(), totals);
    }

    /** Any checkpoint that is taken after the end of input may be the subtask's last. */
    void keep(long checkpoint, Object state, Object totals) throws IOException {
        Map request = request("keep", checkpoint);
        request.put("state", state);
        request.put("totals", totals);
        ask(request);
    }

    /** Returns the states that this subtask has to add to those of the restored checkpoint. */
    Collection statesMissingFromCheckpoint() throws IOException {
        if (!isRestarted()) return new ArrayList();
        Object restored = task.getTaskStateManager().getRestoreCheckpointId().orElse(-1L);
        return ask(request("claim", ((Long) restored).longValue())).values();
    }

    private void publish(String name, Object totals) {
        ListAccumulator accumulator = new ListAccumulator();
        accumulator.add(totals);
        task.getAccumulatorRegistry().getUserMap().put(name, accumulator);
    }

    /** Names one attempt of one subtask. */
    private String name() {
        TaskInfo info = task.getTaskInfo();
        return session + " " + info.getIndexOfThisSubtask() + " " + info.getAttemptNumber();
    }

    private boolean isRestarted() {
        return task.getTaskInfo().getAttemptNumber() > 0;
    }

    /** Requests and answers are plain maps, because they are read without the job's classes. */
    private Map request(String type, long checkpoint) {
        Map request = new HashMap();
        request.put("type", type);
        request.put("name", name());
        request.put("session", session);
        request.put("operator", operator.getOperatorID().toHexString());
        request.put("index", task.getTaskInfo().getIndexOfThisSubtask());
        request.put("subtasks", task.getTaskInfo().getNumberOfParallelSubtasks());
        request.put("checkpoint", checkpoint);
        return request;
    }

    private Map ask(Map request) throws IOException {
        return (Map)
                task.getGlobalAggregateManager()
                        .updateGlobalAggregate("inlong-metrics", request, new Keeper());
    }

    /** Runs in the master. Its accumulator is the kept requests by name, and the last answer. */
    static class Keeper implements AggregateFunction {
        private static final long serialVersionUID = 1L;

        public Object createAccumulator() {
            return new Map[] {new HashMap(), null};
        }

        public Object add(Object given, Object accumulator) {
            Map request = (Map) given, kept = ((Map[]) accumulator)[0], answer = new HashMap();
            ((Map[]) accumulator)[1] = answer;
            if (request.get("type").equals("keep")) {
                kept.put(request.get("name"), request);
                return accumulator;
            }
            for (Object name : kept.keySet().toArray()) {
                Map entry = (Map) kept.get(name);
                long index = number(entry, "index") % number(request, "subtasks");
                if (index != number(request, "index")
                        || !entry.get("operator").equals(request.get("operator"))) continue;
                if (request.get("type").equals("totals")) {
                    if (!entry.containsKey("claimedFor")) answer.put(name, entry.get("totals"));
                } else if (entry.get("session").equals(request.get("session"))) {
                    if (claim(entry, request)) answer.put(name, entry.get("state"));
                    else kept.remove(name);
                }
            }
            return accumulator;
        }

        public Object getResult(Object accumulator) {
            return ((Map[]) accumulator)[1];
        }

        public Object merge(Object first, Object second) {
            throw new UnsupportedOperationException();
        }

        /**
         * Up to its last checkpoint, a subtask's state is restored or its records are read again.
         * Once it has been added to one checkpoint's, every later checkpoint has it.
         */
        private static boolean claim(Map entry, Map request) {
            entry.putIfAbsent("claimedFor", request.get("checkpoint"));
            return number(request, "checkpoint") > number(entry, "checkpoint")
                    && number(request, "checkpoint") == number(entry, "claimedFor");
        }

        private static long number(Map map, String key) {
            return ((Number) map.get(key)).longValue();
        }
    }
}
