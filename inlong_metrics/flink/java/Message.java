package inlong_metrics;

import java.io.IOException;
import java.util.*;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** What one frame holds: a line with a JSON object, then a line for each state document. */
public class Message {
    private static final ObjectMapper JSON =
            new ObjectMapper().configure(JsonParser.Feature.ALLOW_NON_NUMERIC_NUMBERS, true);

    /** Python's own JSON, which Java only stores. */
    public final List states = new ArrayList();

    private final Map fields;

    public Message(String type) {
        fields = new LinkedHashMap();
        fields.put("type", type);
    }

    Message(byte[] frame) throws IOException {
        String[] lines = new String(frame, "UTF-8").split("\n");
        fields = (Map) JSON.readValue(lines[0], Map.class);
        states.addAll(Arrays.asList((Object[]) lines).subList(1, lines.length));
    }

    public Message with(String name, Object value) {
        fields.put(name, value);
        return this;
    }

    public Object get(String name) {
        return fields.get(name);
    }

    public boolean is(String type) {
        return type.equals(fields.get("type"));
    }

    byte[] toFrame() throws IOException {
        StringBuilder lines = new StringBuilder(JSON.writeValueAsString(fields));
        for (Object state : states) lines.append('\n').append(state);
        return lines.toString().getBytes("UTF-8");
    }
}
