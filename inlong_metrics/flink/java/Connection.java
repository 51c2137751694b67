package inlong_metrics;

import java.io.*;
import java.net.*;
import java.security.MessageDigest;
import java.util.*;

/** A loopback connection to a Python function. Each frame has its length in front, in 4 bytes. */
public class Connection {
    private static final int MAX_FRAME_BYTES = 128 << 20;
    private static final int MAX_HELLO_BYTES = 1 << 20;
    private static final int HELLO_MILLIS = 500;
    private static final int ACCEPT_MILLIS = 60000;
    private static final int MAX_WAITING = 1024;

    private final Socket socket;
    private final String version;
    private String uid = "inlong-metrics";

    /** The first message. It tells which session the connection belongs to. */
    Message hello;

    Connection(Socket socket, String version) {
        this.socket = socket;
        this.version = version;
    }

    /** Sends an event that has no reply. Any thread may call this. */
    public synchronized void send(Message event) throws IOException {
        byte[] frame = frameOf(event);
        DataOutputStream out =
                new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
        out.writeInt(frame.length);
        out.write(frame);
        out.flush();
    }

    byte[] frameOf(Message event) throws IOException {
        return event.with("version", version).toFrame();
    }

    /** Sends an event, and waits for Python's reply. An interrupt does not end the wait. */
    public Message request(Message event, long millis) throws IOException {
        try {
            send(event);
            return receive(millis);
        } catch (IOException e) {
            throw new IOException(uid + ": its Python function did not answer", e);
        }
    }

    /** With 0 for `millis`, waits for ever. */
    public Message receive(long millis) throws IOException {
        return read(millis, MAX_FRAME_BYTES);
    }

    /** Throws with the reason, unless `message` is from this release and of the given type. */
    public Message expect(Message message, String type) throws IOException {
        if (!version.equals(message.get("version"))) {
            throw new IOException(
                    uid
                            + ": the job was built with inlong-metrics "
                            + version
                            + ", but its Python worker has "
                            + message.get("version")
                            + ". Install the same version on both.");
        }
        if (message.is("failed")) throw new IOException(uid + ": " + message.get("reason"));
        if (!message.is(type)) {
            throw new IOException(uid + ": expected " + type + ", got " + message.get("type"));
        }
        return message;
    }

    public void close() throws IOException {
        socket.close();
    }

    Message read(long millis, int limit) throws IOException {
        socket.setSoTimeout((int) Math.min(millis, (long) Integer.MAX_VALUE));
        DataInputStream in = new DataInputStream(socket.getInputStream());
        int length = in.readInt();
        if (length < 0 || length > limit) {
            throw new IOException(uid + ": a frame of " + length + " bytes is over the limit");
        }
        byte[] frame = new byte[length];
        in.readFully(frame);
        return new Message(frame);
    }

    /** A port that is open until the functions are, and admits only those who know its token. */
    public static class Listener {
        private final String version;
        private final String token = UUID.randomUUID().toString();
        private final ServerSocket server;

        public Listener(String version) {
            this.version = version;
            try {
                server = new ServerSocket(0, MAX_WAITING, InetAddress.getByName("127.0.0.1"));
                server.setSoTimeout(ACCEPT_MILLIS);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        public String address() {
            return token + "@" + server.getLocalPort();
        }

        /** Returns those who have connected, in that order, and closes the port. */
        public List acceptAll() throws IOException {
            List sockets = new ArrayList(), admitted = new ArrayList();
            // A connection of our own marks the end of the queue. A short timeout would not do:
            // after a pause of the JVM, it can expire while others still wait.
            Socket last = new Socket(Proxy.NO_PROXY);
            try {
                last.connect(server.getLocalSocketAddress(), ACCEPT_MILLIS);
                Socket next = server.accept();
                while (!next.getRemoteSocketAddress().equals(last.getLocalSocketAddress())) {
                    sockets.add(next);
                    next = server.accept();
                }
                next.close();
            } finally {
                last.close();
                close();
            }
            for (Object socket : sockets) {
                ((Socket) socket).setTcpNoDelay(true);
                Connection connection = new Connection((Socket) socket, version);
                if (isAdmitted(connection)) admitted.add(connection);
                else connection.close();
            }
            for (Object each : admitted) {
                Connection connection = (Connection) each;
                Object stage = connection.expect(connection.hello, "hello").get("stage");
                if (stage != null) connection.uid = (String) stage;
            }
            return admitted;
        }

        public void close() throws IOException {
            server.close();
        }

        private boolean isAdmitted(Connection connection) {
            try {
                connection.hello = connection.read(HELLO_MILLIS, MAX_HELLO_BYTES);
                byte[] given = String.valueOf(connection.hello.get("token")).getBytes("UTF-8");
                return MessageDigest.isEqual(given, token.getBytes("UTF-8"));
            } catch (Exception silentOrGarbled) {
                return false;
            }
        }
    }
}
