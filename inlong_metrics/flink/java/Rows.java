package inlong_metrics;

import java.io.Serializable;
import java.util.*;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.*;
import org.apache.flink.table.data.binary.BinaryStringData;
import org.apache.flink.table.types.logical.*;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;
import org.apache.flink.types.Row;

/** What can be told of a stream's records by looking at them: kind, data time and size. */
public class Rows implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final int OTHER_BYTES = 8;
    private static final long YEAR_10000 = 253402300800000L;

    /** Null for a stream that is not a table's. */
    private final RowType type;

    private final int[] variableFields;
    private final Rows[] nestedRows;
    private int timeField = -1;
    private int timePrecision;
    private boolean timeIsLocal;
    private TimeZone zone = TimeZone.getTimeZone("UTC");

    /** Whether watermarks are local times, as those of a TIMESTAMP column are. Null if not known. */
    private Boolean watermarksAreLocal = Boolean.FALSE;

    /** `timeColumn` stands in for missing record timestamps, as a rowtime attribute does. */
    public Rows(RowType type, String timeColumn) {
        this.type = type;
        int count = type == null ? 0 : type.getFieldCount();
        int[] variable = new int[count];
        int variables = 0;
        nestedRows = new Rows[count];
        for (int field = 0; field < count; field++) {
            LogicalType of = type.getTypeAt(field);
            if (of instanceof RowType) nestedRows[field] = new Rows((RowType) of, null);
            if (isVariable(of)) variable[variables++] = field;
            boolean named = type.getFieldNames().get(field).equals(timeColumn);
            if (of.is(LogicalTypeFamily.TIMESTAMP) && (named || isRowtime(of))) {
                timeField = field;
                timePrecision = LogicalTypeChecks.getPrecision(of);
                timeIsLocal = of instanceof TimestampType;
            }
        }
        variableFields = Arrays.copyOf(variable, variables);
    }

    /** A TIMESTAMP has no zone. Flink reads it in the session's when it needs an instant. */
    public void inZone(String id, Boolean watermarksAreLocal) {
        zone = TimeZone.getTimeZone(java.time.ZoneId.of(id));
        this.watermarksAreLocal = watermarksAreLocal;
    }

    private static boolean isVariable(LogicalType of) {
        return of.is(LogicalTypeFamily.CHARACTER_STRING)
                || of.is(LogicalTypeFamily.BINARY_STRING)
                || of instanceof ArrayType
                || of instanceof MapType
                || of instanceof RowType;
    }

    private static boolean isRowtime(LogicalType of) {
        return LogicalTypeChecks.canBeTimeAttributeType(of)
                && LogicalTypeChecks.isRowtimeAttribute(of);
    }

    /** Returns the RowKind's number, or -1 for a record that has none. */
    int kindOf(Object value) {
        if (type != null) return ((RowData) value).getRowKind().toByteValue();
        if (value instanceof Row) return ((Row) value).getKind().toByteValue();
        if (value instanceof RowData) return ((RowData) value).getRowKind().toByteValue();
        return -1;
    }

    /** Returns epoch milliseconds, or 0 or less if the record has no time. */
    long timeOf(StreamRecord record) {
        long time = record.hasTimestamp() ? record.getTimestamp() : 0L;
        if (timeField >= 0 && !((RowData) record.getValue()).isNullAt(timeField)) {
            RowData row = (RowData) record.getValue();
            time = row.getTimestamp(timeField, timePrecision).getMillisecond();
            if (timeIsLocal) time = fromLocal(time);
        }
        return time < YEAR_10000 ? time : 0L;
    }

    /** Returns epoch milliseconds, or 0 before the first watermark and after the last. */
    long timeOfWatermark(long watermark) {
        if (watermarksAreLocal == null || watermark <= 0L || watermark >= YEAR_10000) return 0L;
        return watermarksAreLocal.booleanValue() ? fromLocal(watermark) : watermark;
    }

    private long fromLocal(long time) {
        return time - zone.getOffset(time - zone.getRawOffset());
    }

    /** docs/sql-and-java-connectors.md defines this estimate. */
    long sizeOf(Object value) {
        if (type == null) return sizeOfObject(value);
        RowData row = (RowData) value;
        long size = OTHER_BYTES * (nestedRows.length - variableFields.length);
        for (int i = 0; i < variableFields.length; i++) {
            if (!row.isNullAt(variableFields[i])) size += sizeOfField(row, variableFields[i]);
        }
        return size;
    }

    private long sizeOfField(RowData row, int field) {
        LogicalType of = type.getTypeAt(field);
        if (of instanceof VarCharType || of instanceof CharType) {
            BinaryStringData text = (BinaryStringData) row.getString(field);
            // Text is held as a String or as UTF-8, and to convert it would cost the most.
            String decoded = (String) text.getJavaObject();
            return decoded == null ? text.getSizeInBytes() : utf8Length(decoded);
        }
        if (of instanceof ArrayType) return (long) OTHER_BYTES * row.getArray(field).size();
        if (of instanceof MapType) return 2L * OTHER_BYTES * row.getMap(field).size();
        Rows nested = nestedRows[field];
        if (nested != null) return nested.sizeOf(row.getRow(field, nested.nestedRows.length));
        return row.getBinary(field).length;
    }

    private static long sizeOfObject(Object value) {
        if (value == null) return 0L;
        if (value instanceof String) return utf8Length((String) value);
        if (value instanceof byte[]) return ((byte[]) value).length;
        if (value instanceof Object[]) return (long) OTHER_BYTES * ((Object[]) value).length;
        if (value instanceof Collection) return (long) OTHER_BYTES * ((Collection) value).size();
        if (value instanceof Map) return 2L * OTHER_BYTES * ((Map) value).size();
        if (value instanceof RowData) return (long) OTHER_BYTES * ((RowData) value).getArity();
        long size = 0L;
        if (value instanceof Tuple) {
            Tuple tuple = (Tuple) value;
            for (int i = 0; i < tuple.getArity(); i++) size += sizeOfField(tuple.getField(i));
        } else if (value instanceof Row) {
            Row row = (Row) value;
            Set names = row.getFieldNames(false);
            if (names != null)
                for (Object name : names) size += sizeOfField(row.getField((String) name));
            else for (int i = 0; i < row.getArity(); i++) size += sizeOfField(row.getField(i));
        } else {
            size = OTHER_BYTES;
        }
        return size;
    }

    private static long sizeOfField(Object value) {
        return value == null ? OTHER_BYTES : sizeOfObject(value);
    }

    private static long utf8Length(String text) {
        long length = text.length();
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c >= 0x80) length += c < 0x800 || Character.isSurrogate(c) ? 1 : 2;
        }
        return length;
    }

    /** Returns a record as JSON can hold it: a table's row as text by column, or else as text. */
    Object describe(Object value) {
        if (type == null) return String.valueOf(value);
        Map fields = new LinkedHashMap();
        for (int i = 0; i < nestedRows.length; i++) {
            fields.put(
                    type.getFieldNames().get(i),
                    describe(
                            RowData.createFieldGetter(type.getTypeAt(i).copy(true), i)
                                    .getFieldOrNull((RowData) value),
                            type.getTypeAt(i)));
        }
        return fields;
    }

    private static Object describe(Object value, LogicalType of) {
        if (value == null || value instanceof byte[] || value instanceof Boolean) return value;
        if (value instanceof Integer || value instanceof Long) return value;
        if (value instanceof RowData) return new Rows((RowType) of, null).describe(value);
        if (value instanceof MapData) {
            LogicalType values =
                    of instanceof MapType ? ((MapType) of).getValueType() : new IntType();
            return Arrays.asList(
                    new Object[] {
                        describe(
                                ((MapData) value).keyArray(),
                                new ArrayType((LogicalType) of.getChildren().get(0))),
                        describe(((MapData) value).valueArray(), new ArrayType(values))
                    });
        }
        if (!(value instanceof ArrayData)) return value.toString();
        LogicalType element = ((ArrayType) of).getElementType();
        ArrayData.ElementGetter getter = ArrayData.createElementGetter(element.copy(true));
        List elements = new ArrayList();
        for (int i = 0; i < ((ArrayData) value).size(); i++) {
            elements.add(describe(getter.getElementOrNull((ArrayData) value, i), element));
        }
        return elements;
    }
}
