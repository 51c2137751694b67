package inlong_metrics;

import java.io.*;
import java.net.*;
import java.nio.channels.ServerSocketChannel;
import java.security.MessageDigest;
import java.util.UUID;

/** A loopback connection to a Python function. Each frame has its length in front, in 4 bytes. */
public class Connection {
    private static final int MAX_FRAME_BYTES = 128 << 20;
    private static final int MAX_HELLO_BYTES = 1024;
    private static final int CONNECT_MILLIS = 5000;

    private final Socket socket;
    private final String uid;
    private final String version;

    Connection(Socket socket, String uid, String version) {
        this.socket = socket;
        this.uid = uid;
        this.version = version;
    }

    /** Sends an event that has no reply. Any thread may call this. */
    public synchronized void send(Message event) throws IOException {
        byte[] frame = event.with("version", version).toFrame();
        DataOutputStream out =
                new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
        out.writeInt(frame.length);
        out.write(frame);
        out.flush();
    }

    /** Sends an event, and waits for Python's reply. */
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

    /** A port that is open while a task starts, and admits only those who know its token. */
    public static class Listener {
        private final String uid;
        private final String version;
        private final String token = UUID.randomUUID().toString();
        private final ServerSocket server;

        public Listener(String uid, String version) {
            this.uid = uid;
            this.version = version;
            try {
                // A channel's sockets, unlike plain ones, give way to Flink's interrupt on cancel.
                server = ServerSocketChannel.open().socket();
                server.bind(new InetSocketAddress("127.0.0.1", 0));
                server.setSoTimeout(CONNECT_MILLIS / 10);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        public String address() {
            return token + "@" + server.getLocalPort();
        }

        public Connection accept() throws IOException {
            long deadline = System.currentTimeMillis() + CONNECT_MILLIS;
            while (System.currentTimeMillis() < deadline) {
                Socket socket;
                try {
                    socket = server.accept();
                } catch (SocketTimeoutException nobodyYet) {
                    continue;
                }
                socket.setTcpNoDelay(true);
                Connection connection = new Connection(socket, uid, version);
                Message hello = helloFrom(connection);
                boolean admitted = false;
                try {
                    admitted = hello != null && connection.expect(hello, "hello") != null;
                } finally {
                    if (!admitted) socket.close();
                }
                if (admitted) return connection;
            }
            throw new IOException(
                    uid
                            + ": its Python function did not connect. The two must be"
                            + " chained in one task, with the Python worker on the"
                            + " TaskManager's own host.");
        }

        public void close() throws IOException {
            server.close();
        }

        /** Returns null for a stranger. */
        private Message helloFrom(Connection connection) {
            try {
                Message hello = connection.read(CONNECT_MILLIS / 10, MAX_HELLO_BYTES);
                byte[] given = String.valueOf(hello.get("token")).getBytes("UTF-8");
                return MessageDigest.isEqual(given, token.getBytes("UTF-8")) ? hello : null;
            } catch (Exception silentOrGarbled) {
                return null;
            }
        }
    }
}
