import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.security.Groups;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.Dispatcher;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.event.EventHandler;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerRequest;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler;

/**
 * Plays scenarios of `hawser simulate`, without preemption, on Hadoop's own schedulers, in this process. For each file it
 * prints a line of JSON like that command's, or null if the queues are refused. The working folder must be on the class
 * path, since the Capacity scheduler finds its file there.
 */
public class Schedules {
  static final ObjectMapper JSON = new ObjectMapper();
  static final String PACKAGE = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.";
  static final Map<String, String> CLASSES =
      Map.of("capacity", "capacity.CapacityScheduler", "fair", "fair.FairScheduler", "fifo", "fifo.FifoScheduler");

  /** Handles each event before the call that raised it returns, so nothing has to be waited for. */
  @SuppressWarnings({"rawtypes", "unchecked"})
  static class InTurn implements Dispatcher {
    final Map<Class<?>, EventHandler> handlers = new HashMap<>();
    final Deque<Event> events = new java.util.concurrent.ConcurrentLinkedDeque<>();

    public EventHandler<Event> getEventHandler() {
      return events::add;
    }

    public void register(Class<? extends Enum> type, EventHandler handler) {
      handlers.put(type, handler);
    }

    void drain() {
      for (Event event; (event = events.poll()) != null; ) {
        EventHandler handler = handlers.get(event.getType().getDeclaringClass());
        if (handler != null) handler.handle(event);
      }
    }
  }

  static class Manager extends ResourceManager {
    static final InTurn[] LAST = new InTurn[1];

    protected Dispatcher createDispatcher() {
      return LAST[0] = new InTurn();
    }

    protected EventHandler<SchedulerEvent> createSchedulerEventDispatcher() {
      return event -> getResourceScheduler().handle(event);
    }

    protected void startWepApp() {}
  }

  final Manager manager = new Manager();
  final Map<String, ApplicationId> applications = new LinkedHashMap<>();

  Schedules(JsonNode scenario) throws Exception {
    String scheduler = scenario.get("scheduler").asText();
    Path file = Path.of(scheduler + "-scheduler.xml").toAbsolutePath();
    Files.writeString(file, scenario.path("queues_xml").asText(""));
    Configuration conf = new YarnConfiguration();
    conf.set("yarn.resourcemanager.scheduler.class", PACKAGE + CLASSES.get(scheduler));
    conf.set("yarn.scheduler.fair.allocation.file", file.toString());
    conf.set("yarn.scheduler.capacity.schedule-asynchronously.enable", "false");
    for (String kind : List.of("", "scheduler.", "resource-tracker.", "admin.", "webapp.")) {
      conf.set("yarn.resourcemanager." + kind + "address", "127.0.0.1:0");
    }
    scenario.path("site").fields().forEachRemaining(it -> conf.set(it.getKey(), it.getValue().asText()));
    Groups.reset();
    Groups.getUserToGroupsMappingService(conf);
    QueueMetrics.clearQueueMetrics();
    manager.init(conf);
    manager.start();
    int number = 0;
    for (JsonNode nodes : scenario.get("nodes")) {
      for (int i = 0; i < nodes.get("count").asInt(); i++) {
        NodeId id = NodeId.newInstance("127.0.0.1", ++number);
        manager.getResourceTrackerService().registerNodeManager(RegisterNodeManagerRequest.newInstance(id, 0, size(nodes), "3.5.0", List.of(), List.of()));
      }
    }
    drain();
  }

  static Resource size(JsonNode it) {
    return Resource.newInstance(it.get("memory_mb").asInt(), it.get("vcores").asInt());
  }

  RMApp application(String name) {
    return applications.get(name) == null ? null : manager.getRMContext().getRMApps().get(applications.get(name));
  }

  /** The state store has a thread of its own. */
  void drain() throws InterruptedException {
    var passing = EnumSet.of(RMAppState.NEW, RMAppState.NEW_SAVING, RMAppState.SUBMITTED, RMAppState.FINAL_SAVING, RMAppState.KILLING);
    do {
      Thread.sleep(1);
      Manager.LAST[0].drain();
    } while (manager.getRMContext().getRMApps().values().stream().anyMatch(it -> passing.contains(it.getState())));
  }

  void allocate(String name, List<ResourceRequest> asks, List<ContainerId> releases) throws InterruptedException {
    var attempt = application(name).getCurrentAppAttempt().getAppAttemptId();
    manager.getResourceScheduler().allocate(attempt, asks, null, releases, null, null, new ContainerUpdates());
    drain();
  }

  List<ContainerId> containers(String name) {
    var report = manager.getResourceScheduler().getSchedulerAppInfo(application(name).getCurrentAppAttempt().getAppAttemptId());
    return report.getLiveContainers().stream().map(RMContainer::getContainerId).sorted().toList();
  }

  boolean isLive(String name) {
    return application(name) != null && application(name).getState() == RMAppState.ACCEPTED;
  }

  void submit(JsonNode step) throws Exception {
    String name = step.get("submit").asText();
    var client = manager.getClientRMService();
    ApplicationId id = client.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
    var launch = ContainerLaunchContext.newInstance(null, null, null, null, null, null);
    var priority = Priority.newInstance(step.path("priority").asInt());
    var context = ApplicationSubmissionContext.newInstance(id, name, step.path("queue").asText("default"), priority, launch, true, true, 1, size(step));
    applications.put(name, id);
    UserGroupInformation.createRemoteUser(step.get("user").asText()).doAs((PrivilegedExceptionAction<Object>) () -> {
      try {
        return client.submitApplication(SubmitApplicationRequest.newInstance(context));
      } catch (YarnException refused) {
        return null;
      }
    });
    drain();
    if (isLive(name)) {
      allocate(name, new ArrayList<>(List.of(ResourceRequest.newInstance(Priority.newInstance(1), "*", size(step), step.get("count").asInt()))), List.of());
    }
  }

  Map<String, Object> settle() throws Exception {
    var scheduler = manager.getResourceScheduler();
    for (int before = -1, quiet = 0; quiet < 3; ) {
      for (RMNode node : manager.getRMContext().getRMNodes().values()) {
        if (scheduler instanceof FairScheduler fair) fair.update();
        scheduler.handle(new NodeUpdateSchedulerEvent(node));
        Manager.LAST[0].drain();
      }
      int now = applications.keySet().stream().filter(this::isLive).mapToInt(it -> containers(it).size()).sum();
      quiet = now == before ? quiet + 1 : 0;
      before = now;
    }
    Map<String, Object> outcomes = new LinkedHashMap<>();
    for (String name : applications.keySet()) {
      outcomes.put(name, isLive(name) ? Map.of("running", containers(name).size(), "queue", application(name).getQueue()) : Map.of("rejected", true));
    }
    applications.keySet().removeIf(name -> !isLive(name));
    return outcomes;
  }

  List<Object> play(JsonNode scenario) throws Exception {
    List<Object> settlements = new ArrayList<>();
    for (JsonNode step : scenario.get("steps")) {
      if (step.has("submit")) submit(step);
      else if (step.has("settle")) settlements.add(settle());
      else if (step.has("release")) {
        String name = step.get("release").asText();
        allocate(name, new ArrayList<>(), containers(name).stream().limit(step.get("count").asInt()).toList());
      } else {
        manager.getClientRMService().forceKillApplication(KillApplicationRequest.newInstance(applications.remove(step.get("finish").asText())));
        drain();
      }
    }
    manager.stop();
    return settlements;
  }

  public static void main(String[] args) throws Exception {
    DefaultMetricsSystem.setMiniClusterMode(true);
    org.apache.hadoop.util.ExitUtil.disableSystemExit();
    for (String file : args) {
      JsonNode scenario = JSON.readTree(Path.of(file).toFile());
      Schedules schedules = null;
      try {
        schedules = new Schedules(scenario);
      } catch (RuntimeException refused) {
        System.err.println(file + ": " + refused);
      }
      System.out.println(JSON.writeValueAsString(schedules == null ? null : schedules.play(scenario)));
    }
    System.exit(0);
  }
}
