package inlong_metrics;

import java.lang.reflect.*;
import java.time.ZoneId;
import java.util.*;
import java.util.function.Function;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.datastream.*;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.api.config.TableConfigOptions;
import org.apache.flink.table.catalog.*;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.*;
import org.apache.flink.table.module.ModuleManager;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.TimestampType;

/**
 * A module, which the planner asks for each table's connector. It takes out our keys,
 * has the usual factory make the connector, and marks what that gives the planner to run.
 */
public class Tables
        implements org.apache.flink.table.module.Module,
                DynamicTableSourceFactory,
                DynamicTableSinkFactory {
    private final ModuleManager modules;
    private final Marks marks;
    private final Planning python;

    public Tables(ModuleManager modules, Marks marks, Planning python) {
        this.modules = modules;
        this.marks = marks;
        this.python = python;
    }

    public Optional getTableSourceFactory() {
        return Optional.of(this);
    }

    public Optional getTableSinkFactory() {
        return Optional.of(this);
    }

    public String factoryIdentifier() {
        return "inlong-metrics";
    }

    public Set requiredOptions() {
        return Collections.emptySet();
    }

    public Set optionalOptions() {
        return Collections.emptySet();
    }

    public DynamicTableSource createDynamicTableSource(DynamicTableFactory.Context context) {
        return (DynamicTableSource) create(context, true);
    }

    public DynamicTableSink createDynamicTableSink(DynamicTableFactory.Context context) {
        return (DynamicTableSink) create(context, false);
    }

    private Object create(DynamicTableFactory.Context context, boolean reads) {
        ResolvedCatalogTable table = context.getCatalogTable();
        ObjectIdentifier name = context.getObjectIdentifier();
        Message answer =
                python.ask(
                        new Message("table")
                                .with("role", reads ? "source" : "sink")
                                .with("name", name.asSummaryString())
                                .with("options", table.getOptions())
                                .with("restoring", Planning.restores(context.getConfiguration()))
                                .with("timeColumn", timeColumnOf(table.getResolvedSchema()))
                                .with("zone", zoneOf(context))
                                .with(
                                        "localWatermarks",
                                        hasLocalWatermarks(table.getResolvedSchema())));
        List ours = (List) answer.get("keys");
        if (!ours.isEmpty()) table = table.copy(without(table.getOptions(), ours));
        Map more = without(context.getEnrichmentOptions(), ours);
        Object connector;
        try {
            if (reads) {
                connector =
                        FactoryUtil.createDynamicTableSource(
                                (DynamicTableSourceFactory) otherModules(true),
                                name,
                                table,
                                more,
                                context.getConfiguration(),
                                context.getClassLoader(),
                                context.isTemporary());
            } else {
                connector =
                        FactoryUtil.createDynamicTableSink(
                                (DynamicTableSinkFactory) otherModules(false),
                                name,
                                table,
                                more,
                                context.getConfiguration(),
                                context.getClassLoader(),
                                context.isTemporary());
            }
        } catch (ValidationException described) {
            // The planner describes the table again, and once is enough.
            throw described.getCause() instanceof RuntimeException
                    ? (RuntimeException) described.getCause()
                    : described;
        }
        Object number = answer.get("number");
        if (number == null) return connector;
        List columns = DataType.getFieldNames(table.getResolvedSchema().toPhysicalRowDataType());
        return new Watched(connector, ((Number) number).intValue(), columns, this).proxy();
    }

    /** SQL drops records' timestamps on the way to a sink, but may keep them in a column. */
    private static String timeColumnOf(ResolvedSchema schema) {
        for (Object watermark : schema.getWatermarkSpecs()) {
            return ((WatermarkSpec) watermark).getRowtimeAttribute();
        }
        for (Object each : schema.getColumns()) {
            if (!(each instanceof Column.MetadataColumn)) continue;
            Column.MetadataColumn column = (Column.MetadataColumn) each;
            Object key = column.getMetadataKey().orElse(column.getName());
            if (key.equals("timestamp")) return column.getName();
        }
        return null;
    }

    /** Returns null for a table without watermarks. */
    private static Boolean hasLocalWatermarks(ResolvedSchema schema) {
        for (Object watermark : schema.getWatermarkSpecs()) {
            DataType type =
                    ((WatermarkSpec) watermark).getWatermarkExpression().getOutputDataType();
            return Boolean.valueOf(type.getLogicalType() instanceof TimestampType);
        }
        return null;
    }

    private static String zoneOf(DynamicTableFactory.Context context) {
        String id = (String) context.getConfiguration().get(TableConfigOptions.LOCAL_TIME_ZONE);
        return (id.equals("default") ? ZoneId.systemDefault() : ZoneId.of(id)).normalized().getId();
    }

    private Object otherModules(final boolean reads) {
        final Tables self = this;
        return modules.getFactory(
                        new Function() {
                            public Object apply(Object each) {
                                org.apache.flink.table.module.Module module =
                                        (org.apache.flink.table.module.Module) each;
                                if (module == self) return Optional.empty();
                                return reads
                                        ? module.getTableSourceFactory()
                                        : module.getTableSinkFactory();
                            }
                        })
                .orElse(null);
    }

    private static Map without(Map options, List keys) {
        Map rest = new LinkedHashMap(options);
        rest.keySet().removeAll(keys);
        return rest;
    }

    /** Stands in for a connector or its runtime provider, with all its interfaces. */
    static class Watched implements InvocationHandler {
        private final Object real;
        private final int number;
        private final Tables tables;
        private List columns;

        Watched(Object real, int number, List columns, Tables tables) {
            this.columns = columns;
            this.real = real;
            this.number = number;
            this.tables = tables;
        }

        Object proxy() {
            return Planning.standIn(real, this);
        }

        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            String name = method.getName();
            if (name.equals("equals") && Planning.handlerOf(arguments[0]) instanceof Watched) {
                arguments = new Object[] {((Watched) Planning.handlerOf(arguments[0])).real};
            }
            Object result = Planning.call(real, method, arguments);
            Object last = arguments == null ? null : arguments[arguments.length - 1];
            if (name.matches("copy|get(Scan|Sink)RuntimeProvider")) {
                return new Watched(result, number, columns, tables).proxy();
            } else if (name.startsWith("apply") && last instanceof DataType) {
                columns = DataType.getFieldNames((DataType) last); // A projection, or metadata.
            } else if (name.matches("get\\w+RuntimeProvider")) {
                tables.python.ask(new Message("lookup").with("number", number));
            } else if (name.matches("create(Source|Sink)(Function)?|create(In|Out)putFormat")) {
                tables.marks.connector(number, name.matches(".*(Sink|Output).*"), result, columns);
            } else if (name.equals("produceDataStream")) {
                tables.marks.source(number, ((DataStream) result).getTransformation(), columns);
            } else if (name.equals("consumeDataStream")) {
                tables.marks.sink(
                        number,
                        ((DataStream) last).getTransformation(),
                        ((DataStreamSink) result).getTransformation(),
                        columns);
            } else if (name.equals("createTransformation")) {
                Transformation input = inputOf(method, last);
                if (input == null) tables.marks.source(number, (Transformation) result, columns);
                else tables.marks.sink(number, input, (Transformation) result, columns);
            }
            return result;
        }

        /** The context of a sink's provider is a class of the planner, which is hidden from us. */
        private static Transformation inputOf(Method method, Object context) throws Exception {
            for (Method getter : method.getParameterTypes()[0].getMethods()) {
                if (getter.getName().equals("getInputTransformation")) {
                    return (Transformation) getter.invoke(context, new Object[0]);
                }
            }
            return null;
        }
    }
}
