import java.io.*;
import java.net.URI;
import java.net.URL;
import java.net.URLConnection;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import java.util.zip.CRC32;
import javax.crypto.SecretKey;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.security.SecureShuffleUtils;
import org.apache.hadoop.mapreduce.security.token.JobTokenSecretManager;
import org.apache.hadoop.mapreduce.task.reduce.ShuffleHeader;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.NMClient;

/**
 * Fetches maps' output from a cluster's one node as reducers do, and prints the MiB served for each second of CPU that
 * the node's process used.
 *
 * <p>Arguments: that process's id, seconds, and the bytes that each map has for each reducer.
 */
public class ShuffleLoad {
  static final String SERVICE = "mapreduce_shuffle";
  /** As many as a reducer asks for in one request, and as many fetchers as it has. */
  static final int MAPS = 20, FETCHERS = 5;
  /** A map's index describes a whole block. Only the parts of the first few reducers are written, and fetched. */
  static final int BLOCK = 128 << 20, REDUCERS = 4;
  static final byte[] PASSWORD = new byte[20];
  static final SecretKey KEY = JobTokenSecretManager.createSecretKey(PASSWORD);

  public static void main(String[] args) throws Exception {
    ProcessHandle node = ProcessHandle.of(Long.parseLong(args[0])).orElseThrow();
    int seconds = Integer.parseInt(args[1]), size = Integer.parseInt(args[2]);
    Probe.connect();
    Probe.Master master = new Probe.Master();
    String site = leaveOutput(master, size);
    String maps = IntStream.range(0, MAPS).mapToObj(map -> name(master, map)).collect(Collectors.joining(","));
    String query = site + "/mapOutput?job=" + master.id.toString().replace("application", "job") + "&map=" + maps;
    // The first round is for the JIT compiler of a node that has one.
    load(query, size, seconds);
    Duration before = node.info().totalCpuDuration().orElseThrow();
    double mebibytes = load(query, size, seconds) / (double) (1 << 20);
    double cpuSeconds = node.info().totalCpuDuration().orElseThrow().minus(before).toMillis() / 1e3;
    Probe.yarn.killApplication(master.id);
    System.out.printf("{\"mb_per_cpu_s\": %.0f, \"mb_per_s\": %.0f}%n", mebibytes / cpuSeconds, mebibytes / seconds);
    System.exit(0);
  }

  /** Hadoop keeps indexes by this name alone, so no two jobs may share one. */
  static String name(Probe.Master master, int map) {
    return String.format("%s_m_%06d_0", master.id.toString().replace("application", "attempt"), map);
  }

  /** Runs a container that leaves what maps would. Gives the address of its node's shuffle. */
  static String leaveOutput(Probe.Master master, int size) throws Exception {
    ByteBuffer index = ByteBuffer.allocate(BLOCK / size * 24 + 8);
    for (long reducer = 0; reducer < BLOCK / size; reducer++) index.putLong(reducer * size).putLong(size).putLong(size);
    CRC32 sum = new CRC32();
    sum.update(index.array(), 0, index.position());
    byte[] data = new byte[REDUCERS * size];
    new Random(1).nextBytes(data);
    Path output = Files.createTempDirectory(Path.of("").toAbsolutePath(), "output");
    index.putLong(sum.getValue());
    for (int map = 0; map < MAPS; map++) {
      Path folder = Files.createDirectory(output.resolve(name(master, map)));
      Files.write(folder.resolve("file.out.index"), index.array());
      Files.write(folder.resolve("file.out"), data);
    }

    DataOutputBuffer token = new DataOutputBuffer();
    new Token<>(new byte[0], PASSWORD, new Text("mapreduce.job"), new Text()).write(token);
    ContainerLaunchContext launch = Probe.launch(List.of("cp -r " + output + " $LOCAL_DIRS/output"));
    launch.setServiceData(Map.of(SERVICE, ByteBuffer.wrap(token.getData(), 0, token.getLength())));
    NMClient nodes = NMClient.createNMClient();
    nodes.init(Probe.CONF);
    nodes.start();
    master.want(1);
    List<Container> granted;
    while ((granted = master.allocate().getAllocatedContainers()).isEmpty()) Thread.sleep(10);
    int port = nodes.startContainer(granted.get(0), launch).get(SERVICE).getInt();
    List<ContainerStatus> ended;
    while ((ended = master.allocate().getCompletedContainersStatuses()).isEmpty()) Thread.sleep(10);
    if (ended.get(0).getExitStatus() != 0) throw new IllegalStateException(ended.toString());
    return "http://" + granted.get(0).getNodeId().getHost() + ":" + port;
  }

  /** Gives the bytes that were fetched. */
  static long load(String query, int size, int seconds) throws Exception {
    long end = System.nanoTime() + seconds * 1_000_000_000L, total = 0;
    Callable<Long> fetcher = () -> {
      long bytes = 0;
      byte[] buffer = new byte[size];
      for (int turn = 0; System.nanoTime() < end; turn++) bytes += fetch(query, turn % REDUCERS, buffer);
      return bytes;
    };
    ExecutorService threads = Executors.newFixedThreadPool(FETCHERS);
    List<Future<Long>> results = threads.invokeAll(Collections.nCopies(FETCHERS, fetcher));
    threads.shutdown();
    for (Future<Long> bytes : results) total += bytes.get();
    return total;
  }

  static long fetch(String query, int reducer, byte[] buffer) throws IOException {
    URL url = URI.create(query + "&reduce=" + reducer).toURL();
    URLConnection call = url.openConnection();
    String hash = SecureShuffleUtils.hashFromString(SecureShuffleUtils.buildMsgFrom(url), KEY);
    Map.of("UrlHash", hash, "name", "mapreduce", "version", "1.0.0").forEach(call::addRequestProperty);
    try (DataInputStream reply = new DataInputStream(call.getInputStream())) {
      SecureShuffleUtils.verifyReply(call.getHeaderField("ReplyHash"), hash, KEY);
      for (int map = 0; map < MAPS; map++) {
        new ShuffleHeader().readFields(reply);
        reply.readFully(buffer);
      }
      if (reply.read() != -1) throw new IOException("the reply is too long");
    }
    return (long) MAPS * buffer.length;
  }
}
