import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.LocalDirAllocator;
import org.apache.hadoop.util.ReflectionUtils;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.*;

/**
 * Runs YARN's auxiliary services for a Hawser node. Its arguments are the node's local folders, and the services.
 *
 * <p>It shares only its working folder with the agent, which mod.rs describes, so either can restart without the other.
 */
public class ServiceHost {
  static final Path COMMAND = Path.of("command"), WANTED = Path.of("wanted"), KNOWN = Path.of("known");
  static final Map<String, String> USUAL_CLASSES = Map.of(
      "spark_shuffle", "org.apache.spark.network.yarn.YarnShuffleService");

  final Configuration conf = new YarnConfiguration();
  final Map<String, AuxiliaryService> services = new HashMap<>();
  /** What this JVM has told its services. After a restart they are told again. */
  final Set<String> told = new HashSet<>();

  public static void main(String[] args) {
    try {
      byte[] command = Files.readAllBytes(COMMAND);
      ServiceHost host = new ServiceHost();
      host.conf.set(YarnConfiguration.NM_LOCAL_DIRS, args[0]);
      for (String name : args[1].split(",")) host.start(name);
      host.serveWhileWanted(command);
      host.services.values().forEach(AuxiliaryService::stop);
      System.exit(0);
    } catch (Throwable failure) {
      // The threads of a service that did start would keep this JVM alive.
      failure.printStackTrace();
      System.err.println("The services have stopped: " + failure);
      System.exit(1);
    }
  }

  void start(String name) throws Exception {
    String key = String.format(YarnConfiguration.NM_AUX_SERVICE_FMT, name);
    String type = conf.getTrimmed(key, USUAL_CLASSES.get(name));
    if (type == null) throw new IllegalArgumentException(key + " is not set in yarn-site.xml");
    AuxiliaryService service = ReflectionUtils.newInstance(Class.forName(type).asSubclass(AuxiliaryService.class), conf);
    service.setAuxiliaryLocalPathHandler(new LocalPaths(conf));
    Path state = Files.createDirectories(Path.of("state", name).toAbsolutePath());
    service.setRecoveryPath(new org.apache.hadoop.fs.Path(state.toString()));
    service.init(new Configuration(conf));
    service.start();
    ByteBuffer info = Objects.requireNonNullElse(service.getMetaData(), ByteBuffer.allocate(0)).duplicate();
    byte[] bytes = new byte[info.remaining()];
    info.get(bytes);
    write(Path.of("info", name), bytes);
    services.put(name, service);
  }

  void serveWhileWanted(byte[] command) throws Exception {
    WatchService changes = FileSystems.getDefault().newWatchService();
    WANTED.register(changes, StandardWatchEventKinds.ENTRY_CREATE, StandardWatchEventKinds.ENTRY_DELETE);
    while (Arrays.equals(command, readIfThere(COMMAND))) {
      Set<String> wanted = entries(WANTED);
      for (String entry : wanted) if (told.add(entry)) begin(entry);
      for (String entry : entries(KNOWN)) if (!wanted.contains(entry)) end(entry);
      told.retainAll(wanted);
      WatchKey change = changes.poll(500, TimeUnit.MILLISECONDS);
      if (change != null) {
        change.pollEvents();
        change.reset();
      }
    }
  }

  void begin(String entry) throws IOException {
    byte[] request = readIfThere(WANTED.resolve(entry));
    if (request == null) return;
    String[] parts = entry.split("@");
    String refusal = "";
    try {
      int newline = 0;
      while (request[newline] != '\n') newline++;
      ByteBuffer data = ByteBuffer.wrap(Arrays.copyOfRange(request, newline + 1, request.length));
      String user = new String(request, 0, newline, UTF_8);
      ApplicationId id = ApplicationId.fromString(parts[0]);
      services.get(parts[1]).initializeApplication(new ApplicationInitializationContext(user, id, data));
    } catch (RuntimeException failure) {
      refusal = failure.toString();
    }
    write(KNOWN.resolve(entry), refusal.getBytes(UTF_8));
  }

  void end(String entry) throws IOException {
    String[] parts = entry.split("@");
    try {
      services.get(parts[1]).stopApplication(new ApplicationTerminationContext(ApplicationId.fromString(parts[0])));
    } catch (RuntimeException failure) {
      failure.printStackTrace();
    }
    Files.delete(KNOWN.resolve(entry));
  }

  static Set<String> entries(Path folder) throws IOException {
    Set<String> names = new HashSet<>();
    try (DirectoryStream<Path> all = Files.newDirectoryStream(folder, "application_*@*")) {
      all.forEach(path -> names.add(path.getFileName().toString()));
    }
    return names;
  }

  static byte[] readIfThere(Path path) throws IOException {
    try {
      return Files.readAllBytes(path);
    } catch (NoSuchFileException gone) {
      return null;
    }
  }

  static void write(Path path, byte[] content) throws IOException {
    Files.move(Files.write(Path.of("partial"), content), path, StandardCopyOption.ATOMIC_MOVE);
  }

  /** Finds a job's files on whichever disk has them. */
  static final class LocalPaths implements AuxiliaryLocalPathHandler {
    final LocalDirAllocator disks = new LocalDirAllocator(YarnConfiguration.NM_LOCAL_DIRS);
    final Configuration conf;

    LocalPaths(Configuration conf) {
      this.conf = conf;
    }

    public org.apache.hadoop.fs.Path getLocalPathForRead(String path) throws IOException {
      return disks.getLocalPathToRead(path, conf);
    }

    public org.apache.hadoop.fs.Path getLocalPathForWrite(String path) throws IOException {
      return disks.getLocalPathForWrite(path, conf);
    }

    public org.apache.hadoop.fs.Path getLocalPathForWrite(String path, long size) throws IOException {
      return disks.getLocalPathForWrite(path, size, conf);
    }

    public Iterable<org.apache.hadoop.fs.Path> getAllLocalPathsForRead(String path) throws IOException {
      return disks.getAllLocalPathsToRead(path, conf);
    }
  }
}
