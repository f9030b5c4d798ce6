import java.nio.file.*;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException;
import org.apache.hadoop.yarn.server.api.ResourceTracker;
import org.apache.hadoop.yarn.server.api.ServerRMProxy;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;
import org.apache.hadoop.yarn.server.api.records.*;

/**
 * Times any YARN-compatible cluster through Hadoop's own client library, and prints one JSON line.
 *
 * <pre>
 * grant N                              from an ask to its grant
 * submit N                             from a submit to the master's process running
 * tasks N                              short real containers a second
 * gap SECONDS [COMMAND...]             the longest pause in grants; COMMAND is run 3 s in
 * churn NODES APPS SECONDS BEAT_MS     grants a second on simulated NodeManagers
 * </pre>
 */
public class Probe {
  static final YarnConfiguration CONF = new YarnConfiguration();
  static final Resource SIZE = Resource.newInstance(1024, 1);
  static final Priority PRIORITY = Priority.newInstance(1);
  static YarnClient yarn;

  /** An unmanaged master that speaks the allocate protocol directly. */
  static final class Master {
    final ApplicationId id;
    final ApplicationMasterProtocol server;
    final List<ContainerId> release = new ArrayList<>();
    int responseId, wanted, registrations;
    boolean askChanged;

    Master() throws Exception {
      id = submit(List.of(), true);
      while (yarn.getAMRMToken(id) == null) Thread.sleep(10);
      UserGroupInformation user = UserGroupInformation.createRemoteUser(id.toString());
      var token = yarn.getAMRMToken(id);
      user.addToken(token);
      server = user.doAs((PrivilegedExceptionAction<ApplicationMasterProtocol>)
          () -> ClientRMProxy.createRMProxy(CONF, ApplicationMasterProtocol.class));
      register();
    }

    void register() throws Exception {
      server.registerApplicationMaster(RegisterApplicationMasterRequest.newInstance("localhost", 0, ""));
      responseId = 0;
      askChanged = true;
      registrations++;
    }

    void want(int count) {
      wanted = count;
      askChanged = true;
    }

    AllocateResponse allocate() throws Exception {
      while (true) {
        List<ResourceRequest> asks = askChanged ? List.of(ResourceRequest.newInstance(PRIORITY, "*", SIZE, wanted)) : List.of();
        try {
          AllocateResponse reply = server.allocate(AllocateRequest.newInstance(responseId, 0f, asks, List.copyOf(release), null));
          responseId = reply.getResponseId();
          release.clear();
          askChanged = false;
          wanted = Math.max(0, wanted - reply.getAllocatedContainers().size());
          reply.getNMTokens().forEach(t -> NMTokenCache.setNMToken(t.getNodeId().toString(), t.getToken()));
          return reply;
        } catch (ApplicationMasterNotRegisteredException failedOver) {
          register();
        }
      }
    }

    void takeAndReturnOne() throws Exception {
      want(1);
      List<Container> granted;
      while ((granted = allocate().getAllocatedContainers()).isEmpty()) Thread.sleep(1);
      granted.forEach(c -> release.add(c.getId()));
    }
  }

  static void connect() {
    yarn = YarnClient.createYarnClient();
    yarn.init(CONF);
    yarn.start();
  }

  static ContainerLaunchContext launch(List<String> command) {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), command, Map.of(), null, Map.of());
  }

  static ApplicationId submit(List<String> command, boolean unmanaged) throws Exception {
    ApplicationSubmissionContext app = yarn.createApplication().getApplicationSubmissionContext();
    app.setApplicationName("probe");
    app.setUnmanagedAM(unmanaged);
    app.setMaxAppAttempts(1);
    app.setKeepContainersAcrossApplicationAttempts(unmanaged);
    app.setResource(SIZE);
    app.setAMContainerSpec(launch(command));
    return yarn.submitApplication(app);
  }

  static String percentiles(List<Double> ms) {
    Collections.sort(ms);
    return String.format("{\"p50_ms\": %.1f, \"p99_ms\": %.1f}", ms.get(ms.size() / 2), ms.get(ms.size() * 99 / 100));
  }

  static double msSince(long start) {
    return (System.nanoTime() - start) / 1e6;
  }

  static String grant(int count) throws Exception {
    Master master = new Master();
    List<Double> ms = new ArrayList<>();
    Random random = new Random(1);
    for (int i = -3; i < count; i++) {
      Thread.sleep(random.nextInt(250)); // Keeps the asks out of step with the nodes' heartbeats.
      long start = System.nanoTime();
      master.takeAndReturnOne();
      if (i >= 0) ms.add(msSince(start));
      master.allocate();
    }
    yarn.killApplication(master.id);
    return percentiles(ms);
  }

  static String submitLatency(int count) throws Exception {
    Path dir = Files.createTempDirectory("probe");
    dir.toFile().setWritable(true, false);
    dir.toFile().setExecutable(true, false);
    List<Double> ms = new ArrayList<>();
    Random random = new Random(1);
    for (int i = -2; i < count; i++) {
      Thread.sleep(random.nextInt(1000));
      Path stamp = dir.resolve("stamp" + i);
      long start = System.currentTimeMillis();
      submit(List.of("date +%s%3N > " + stamp + "; sleep 0.5"), false);
      while (!Files.exists(stamp) || Files.size(stamp) == 0) Thread.sleep(5);
      if (i >= 0) ms.add((double) (Long.parseLong(Files.readString(stamp).trim()) - start));
      Files.delete(stamp);
    }
    Files.delete(dir);
    return percentiles(ms);
  }

  static String tasks(int count) throws Exception {
    Master master = new Master();
    NMClient nodes = NMClient.createNMClient();
    nodes.init(CONF);
    nodes.start();
    ExecutorService launchers = Executors.newFixedThreadPool(4);
    long start = System.nanoTime();
    master.want(count);
    for (int done = 0; done < count; Thread.sleep(2)) {
      AllocateResponse reply = master.allocate();
      for (Container c : reply.getAllocatedContainers()) launchers.submit(() -> nodes.startContainer(c, launch(List.of("true"))));
      for (ContainerStatus status : reply.getCompletedContainersStatuses()) {
        if (status.getExitStatus() != 0) throw new IllegalStateException(status.toString());
        done++;
      }
    }
    double perSecond = count / msSince(start) * 1e3;
    yarn.killApplication(master.id);
    return String.format("{\"tasks_per_s\": %.1f}", perSecond);
  }

  static String gap(int seconds, List<String> fault) throws Exception {
    Master master = new Master();
    master.takeAndReturnOne();
    long start = System.nanoTime(), faultAt = 0;
    double longest = 0;
    while (faultAt == 0 || msSince(faultAt) < seconds * 1e3) {
      if (faultAt == 0 && msSince(start) > 3000) {
        if (!fault.isEmpty()) new ProcessBuilder(fault).inheritIO().start();
        faultAt = System.nanoTime();
      }
      long asked = System.nanoTime();
      master.takeAndReturnOne();
      if (faultAt != 0) longest = Math.max(longest, msSince(asked));
    }
    return String.format("{\"longest_gap_ms\": %.0f, \"registered_again\": %d}", longest, master.registrations - 1);
  }

  /** A NodeManager that runs nothing: it registers, and beats. */
  static final class FakeNode {
    final NodeId id;
    final MasterKey containerKey, nodeKey;
    int responseId;

    FakeNode(ResourceTracker tracker, int number) throws Exception {
      id = NodeId.newInstance("127.1." + number / 250 + "." + (number % 250 + 1), 1);
      var reply = tracker.registerNodeManager(
          RegisterNodeManagerRequest.newInstance(id, 2, Resource.newInstance(102400, 100), "3.5.0", null, null));
      containerKey = reply.getContainerTokenMasterKey();
      nodeKey = reply.getNMTokenMasterKey();
    }

    void beat(ResourceTracker tracker) throws Exception {
      NodeStatus status = NodeStatus.newInstance(id, responseId, List.of(), List.of(),
          NodeHealthStatus.newInstance(true, "", 0), null, null, null);
      responseId = tracker.nodeHeartbeat(NodeHeartbeatRequest.newInstance(status, containerKey, nodeKey, null)).getResponseId();
    }
  }

  static String churn(int nodeCount, int apps, int seconds, int beatMs) throws Exception {
    ResourceTracker tracker = ServerRMProxy.createRMProxy(CONF, ResourceTracker.class);
    ScheduledExecutorService beats = Executors.newScheduledThreadPool(4);
    for (int i = 0; i < nodeCount; i++) {
      FakeNode node = new FakeNode(tracker, i);
      beats.scheduleWithFixedDelay(() -> {
        try {
          node.beat(tracker);
        } catch (Exception e) {
          e.printStackTrace();
        }
      }, (long) i * beatMs / nodeCount, beatMs, TimeUnit.MILLISECONDS);
    }
    List<Master> masters = new ArrayList<>();
    for (int i = 0; i < apps; i++) masters.add(new Master());
    LongAdder granted = new LongAdder();
    ExecutorService threads = Executors.newCachedThreadPool();
    List<Future<?>> running = new ArrayList<>();
    for (Master master : masters) {
      running.add(threads.submit(() -> {
        for (; ; Thread.sleep(100)) {
          master.want(2000);
          List<Container> got = master.allocate().getAllocatedContainers();
          got.forEach(c -> master.release.add(c.getId()));
          granted.add(got.size());
        }
      }));
    }
    Thread.sleep(seconds * 1000L); // As long again is spent first on warming the JVMs up.
    granted.reset();
    Thread.sleep(seconds * 1000L);
    for (Future<?> master : running) if (master.isDone()) master.get();
    return String.format("{\"grants_per_s\": %d}", granted.sum() / seconds);
  }

  public static void main(String[] args) {
    try {
      connect();
      int n = Integer.parseInt(args[1]);
      System.out.println(switch (args[0]) {
        case "grant" -> grant(n);
        case "submit" -> submitLatency(n);
        case "tasks" -> tasks(n);
        case "gap" -> gap(n, List.of(args).subList(2, args.length));
        case "churn" -> churn(n, Integer.parseInt(args[2]), Integer.parseInt(args[3]), Integer.parseInt(args[4]));
        default -> throw new IllegalArgumentException(args[0]);
      });
      System.exit(0);
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }
}
