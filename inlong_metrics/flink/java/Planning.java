package inlong_metrics;

import java.io.IOException;
import java.lang.reflect.*;
import java.util.*;
import java.util.function.BiFunction;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.core.execution.*;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ValidationException;

/**
 * Asks the client's Python what to do, while one environment's jobs are being built.
 *
 * Every job, of tables or of streams, goes from its environment to an executor as a finished graph.
 * This stands in between, so that Python can add operators to it.
 */
public class Planning {
    private BiFunction python;
    private String name;

    /** Returns the name of the Python that already hears of these jobs, or null. */
    public String nameInstalledIn(StreamExecutionEnvironment env) throws Exception {
        Object handler = handlerOf(Internals.executorLoader(env));
        return handler instanceof Submitting ? ((Submitting) handler).planning.name : null;
    }

    public void install(StreamExecutionEnvironment env, BiFunction python, String name)
            throws Exception {
        this.python = python;
        this.name = name;
        Object loader = Internals.executorLoader(env);
        Internals.setExecutorLoader(env, standIn(loader, new Submitting(loader, this)));
    }

    Message ask(Message question) {
        return ask(question, null);
    }

    private Message ask(Message question, Object[] objects) {
        try {
            String reply = (String) python.apply(new String(question.toFrame(), "UTF-8"), objects);
            Message answer = new Message(reply.getBytes("UTF-8"));
            if (answer.is("failed")) throw new ValidationException((String) answer.get("reason"));
            return answer;
        } catch (IOException e) {
            throw new java.io.UncheckedIOException(e);
        }
    }

    static boolean restores(ReadableConfig configuration) {
        return SavepointRestoreSettings.fromConfiguration(configuration).restoreSavepoint();
    }

    static Object standIn(Object real, InvocationHandler handler) {
        Set interfaces = new LinkedHashSet();
        for (Class type = real.getClass(); type != null; type = type.getSuperclass()) {
            addInterfaces(type, interfaces);
        }
        return Proxy.newProxyInstance(
                real.getClass().getClassLoader(),
                (Class[]) interfaces.toArray(new Class[0]),
                handler);
    }

    /** Returns null for anything but a stand-in. */
    static Object handlerOf(Object object) {
        if (object == null || !Proxy.isProxyClass(object.getClass())) return null;
        return Proxy.getInvocationHandler(object);
    }

    private static void addInterfaces(Class type, Set found) {
        for (Class each : type.getInterfaces()) {
            if (Modifier.isPublic(each.getModifiers())) found.add(each);
            addInterfaces(each, found);
        }
    }

    static Object call(Object real, Method method, Object[] arguments) throws Throwable {
        try {
            return method.invoke(real, arguments);
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
    }

    /** Stands in for the loader of executor factories, for a factory, and for its executor. */
    static class Submitting implements InvocationHandler {
        private final Object real;
        final Planning planning;

        Submitting(Object real, Planning planning) {
            this.real = real;
            this.planning = planning;
        }

        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            if (method.getName().equals("execute")) {
                boolean restoring = restores((ReadableConfig) arguments[1]);
                planning.ask(new Message("job").with("restoring", restoring), arguments);
            }
            Object result = call(real, method, arguments);
            boolean next =
                    result instanceof PipelineExecutorFactory || result instanceof PipelineExecutor;
            return next ? standIn(result, new Submitting(result, planning)) : result;
        }
    }
}
