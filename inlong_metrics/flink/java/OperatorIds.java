package inlong_metrics;

import java.nio.*;
import java.util.*;
import org.apache.flink.streaming.api.graph.*;
import org.apache.flink.util.StringUtils;

/**
 * Keeps a job's operator ids as they are while operators are added, so that savepoints restore.
 *
 * An operator with no uid gets its id from its place in the graph, which any added operator shifts.
 * One with a uid gets the uid's MurmurHash3. So each is given a uid that hashes to the id it has.
 * Flink's own `setUidHash` is no substitute: it drops a source's position, so data is read twice.
 */
public class OperatorIds {
    /** The first 8 bytes of each uid that is given here. */
    static final String PREFIX = "inlong: ";

    private static final long C1 = 0x87c37b91114253d5L, C2 = 0x4cf5ad432745937fL;
    private static final long F1 = 0xff51afd7ed558ccdL, F2 = 0xc4ceb9fe1a85ec53L;
    private static final long NOT_ASCII = 0x8080808080808080L;

    private final Map ids;

    /** Fixes the id of every operator that `graph` has now. */
    public OperatorIds(StreamGraph graph) throws Exception {
        ids = new StreamGraphHasherV2().traverseStreamGraphAndGenerateHashes(graph);
        for (Object each : graph.getStreamNodes()) {
            StreamNode node = (StreamNode) each;
            if (node.getTransformationUID() == null) {
                graph.setTransformationUID(
                        node.getId(), uidHashingTo((byte[]) ids.get(node.getId())));
            }
        }
        Map now = new StreamGraphHasherV2().traverseStreamGraphAndGenerateHashes(graph);
        for (Object node : ids.keySet()) {
            if (!Arrays.equals((byte[]) ids.get(node), (byte[]) now.get(node))) {
                throw new IllegalStateException("This Flink derives operator ids in a new way");
            }
        }
    }

    public String of(int node) {
        return StringUtils.byteToHexString((byte[]) ids.get(node));
    }

    /**
     * Every step of the hash can be undone. So for any first 16 bytes, just one choice of the next
     * 16 gives the id. About one in 65,536 of those is ASCII, as it has to be to survive encoding.
     */
    static String uidHashingTo(byte[] id) throws Exception {
        ByteBuffer wanted = ByteBuffer.wrap(id).order(ByteOrder.LITTLE_ENDIAN);
        long end1 = wanted.getLong(), end2 = wanted.getLong();
        end2 -= end1;
        end1 -= end2;
        end1 = unmix(end1);
        end2 = unmix(end2);
        end2 -= end1;
        end1 -= end2;
        end1 ^= 32L;
        end2 ^= 32L;
        long fifth = inverse(5L), undo1 = inverse(C1), undo2 = inverse(C2);
        long first1 =
                ByteBuffer.wrap(PREFIX.getBytes("UTF-8")).order(ByteOrder.LITTLE_ENDIAN).getLong();
        long h1 = Long.rotateLeft(Long.rotateLeft(first1 * C1, 31) * C2, 27) * 5L + 0x52dce729L;
        for (long attempt = 0L; ; attempt++) {
            long first2 = 0L;
            for (int i = 0; i < 8; i++) first2 |= (0x61L + (attempt >> 4 * i & 15L)) << 8 * i;
            long h2 =
                    (Long.rotateLeft(Long.rotateLeft(first2 * C2, 33) * C1, 31) + h1) * 5L
                            + 0x38495ab5L;
            long mixed1 = Long.rotateRight((end1 - 0x52dce729L) * fifth - h2, 27) ^ h1;
            long mixed2 = Long.rotateRight((end2 - 0x38495ab5L) * fifth - end1, 31) ^ h2;
            long second1 = Long.rotateRight(mixed1 * undo2, 31) * undo1;
            long second2 = Long.rotateRight(mixed2 * undo1, 33) * undo2;
            if (((second1 | second2) & NOT_ASCII) == 0L) {
                ByteBuffer uid = ByteBuffer.allocate(32).order(ByteOrder.LITTLE_ENDIAN);
                uid.putLong(first1).putLong(first2).putLong(second1).putLong(second2);
                return new String(uid.array(), "UTF-8");
            }
        }
    }

    private static long unmix(long k) {
        k = (k ^ k >>> 33) * inverse(F2);
        k = (k ^ k >>> 33) * inverse(F1);
        return k ^ k >>> 33;
    }

    /** Newton's method, modulo 2 to the 64th. */
    private static long inverse(long odd) {
        long result = odd;
        for (int i = 0; i < 5; i++) result *= 2L - odd * result;
        return result;
    }
}
