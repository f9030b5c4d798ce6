import java.lang.reflect.UndeclaredThrowableException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.ClientRMProxy;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.ipc.YarnRPC;
import org.apache.hadoop.yarn.util.ConverterUtils;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.Times;

/**
 * Makes good and bad calls through Hadoop's own client, and prints a JSON object: for each, the parts of its reply that
 * do not depend on the moment or the machine, or the class of its exception.
 */
public class Differential {
  static final Map<String, String> ANSWERS = new LinkedHashMap<>();
  static final ApplicationId NO_APP = ApplicationId.newInstance(1, 1);
  static final ApplicationAttemptId NO_ATTEMPT = ApplicationAttemptId.newInstance(NO_APP, 1);
  static final ContainerId NO_CONTAINER = ContainerId.newContainerId(NO_ATTEMPT, 2);
  static ApplicationClientProtocol client;

  interface Step {
    void run() throws Exception;
  }

  static void note(String name, Callable<?> call) {
    String answer;
    try {
      answer = String.valueOf(call.call());
    } catch (Exception e) {
      Throwable thrown = e instanceof UndeclaredThrowableException ? e.getCause() : e;
      System.err.println(name + ": " + thrown.toString().lines().findFirst().orElse(""));
      answer = "throws " + thrown.getClass().getSimpleName();
    }
    if (ANSWERS.put(name, answer) != null) throw new IllegalStateException(name + " is asked twice");
  }

  static void tried(String name, Step step) {
    note(name, () -> {
      step.run();
      return "done";
    });
  }

  static List<Object> all(Object... parts) {
    return Arrays.asList(parts);
  }

  static <T> List<String> each(Collection<T> items, Function<T, Object> show) {
    return items.stream().map(show).map(String::valueOf).sorted().toList();
  }

  static <T> T until(Callable<T> look) throws Exception {
    for (int tries = 0; tries < 1200; tries++, Thread.sleep(50)) {
      T found = look.call();
      if (found != null) return found;
    }
    throw new java.util.concurrent.TimeoutException();
  }

  static ApplicationReport report(ApplicationId id) throws Exception {
    return Probe.yarn.getApplicationReport(id);
  }

  static ApplicationReport end(ApplicationId id) throws Exception {
    return until(() -> report(id).getYarnApplicationState().compareTo(YarnApplicationState.RUNNING) > 0 ? report(id) : null);
  }

  static Object outcome(ApplicationId id) throws Exception {
    ApplicationReport it = end(id);
    var attempts = each(Probe.yarn.getApplicationAttempts(id), a -> all(a.getApplicationAttemptId().getAttemptId(), a.getYarnApplicationAttemptState()));
    return all(it.getYarnApplicationState(), it.getFinalApplicationStatus(), attempts, it.getFinishTime() > 0);
  }

  static ApplicationSubmissionContext context(String command, Consumer<ApplicationSubmissionContext> edit) throws Exception {
    ApplicationSubmissionContext app = Probe.yarn.createApplication().getApplicationSubmissionContext();
    app.setResource(Probe.SIZE);
    app.setMaxAppAttempts(1);
    app.setAMContainerSpec(Probe.launch(List.of(command)));
    edit.accept(app);
    return app;
  }

  static ApplicationId submit(String command, Consumer<ApplicationSubmissionContext> edit) throws Exception {
    ApplicationSubmissionContext app = context(command, edit);
    client.submitApplication(SubmitApplicationRequest.newInstance(app));
    return app.getApplicationId();
  }

  /** As users do it: the library also throws if the application fails at once. */
  static void submitted(String name, Consumer<ApplicationSubmissionContext> edit) {
    tried("submit." + name, () -> Probe.yarn.killApplication(Probe.yarn.submitApplication(context("sleep 60", edit))));
  }

  static void unknownThings() {
    var yarn = Probe.yarn;
    tried("unknown.report", () -> report(NO_APP));
    tried("unknown.attempts", () -> yarn.getApplicationAttempts(NO_APP));
    tried("unknown.attempt", () -> yarn.getApplicationAttemptReport(NO_ATTEMPT));
    tried("unknown.containers", () -> yarn.getContainers(NO_ATTEMPT));
    tried("unknown.container", () -> yarn.getContainerReport(NO_CONTAINER));
    tried("unknown.kill", () -> yarn.killApplication(NO_APP));
    tried("unknown.fail", () -> yarn.failApplicationAttempt(NO_ATTEMPT));
    tried("unknown.move", () -> yarn.moveApplicationAcrossQueues(NO_APP, "default"));
    tried("unknown.priority", () -> yarn.updateApplicationPriority(NO_APP, Probe.PRIORITY));
    tried("unknown.timeout", () -> setDeadline(NO_APP, Times.formatISO8601(System.currentTimeMillis() + 60_000)));
    tried("unknown.signal", () -> yarn.signalToContainer(NO_CONTAINER, SignalContainerCommand.OUTPUT_THREAD_DUMP));
  }

  static Object setDeadline(ApplicationId id, String at) throws Exception {
    var request = UpdateApplicationTimeoutsRequest.newInstance(id, Map.of(ApplicationTimeoutType.LIFETIME, at));
    return client.updateApplicationTimeouts(request).getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME).equals(at);
  }

  static Object queue(QueueInfo it) {
    return it == null ? null : all(it.getQueueName(), it.getQueuePath(), it.getQueueState(), it.getCapacity(), it.getMaximumCapacity(),
        it.getCurrentCapacity(), it.getAccessibleNodeLabels(), each(it.getChildQueues(), Differential::queue));
  }

  static void theCluster() {
    var yarn = Probe.yarn;
    note("cluster.largest", () -> yarn.createApplication().getNewApplicationResponse().getMaximumResourceCapability());
    note("cluster.metrics", () -> {
      var it = yarn.getYarnClusterMetrics();
      return all(it.getNumNodeManagers(), it.getNumActiveNodeManagers(), it.getNumLostNodeManagers(), it.getNumUnhealthyNodeManagers());
    });
    note("cluster.nodes", () -> each(yarn.getNodeReports(), it -> all(it.getNodeState(), it.getRackName(), it.getCapability(),
        it.getUsed(), it.getNumContainers(), it.getNodeLabels(), it.getHealthReport())));
    note("cluster.lost-nodes", () -> yarn.getNodeReports(NodeState.LOST, NodeState.UNHEALTHY));
    for (String name : List.of("default", "root.default", "absent")) note("cluster.queue-" + name, () -> queue(yarn.getQueueInfo(name)));
    note("cluster.queues", () -> each(yarn.getRootQueueInfos(), Differential::queue));
    note("cluster.rights", () -> each(yarn.getQueueAclsInfo(), it -> all(it.getQueueName(), new TreeSet<>(it.getUserAcls()))));
    note("cluster.labels", () -> all(yarn.getClusterNodeLabels(), yarn.getNodeToLabels()));
    note("cluster.nodes-of-labels", () -> yarn.getLabelsToNodes(Set.of("absent")));
    note("cluster.attributes", () -> all(yarn.getClusterAttributes(), yarn.getAttributesToNodes(Set.of()), yarn.getNodeToAttributes(Set.of())));
    note("cluster.resource-types", () -> each(yarn.getResourceTypeInfo(), it -> it));
    tried("cluster.profiles", yarn::getResourceProfiles);
    tried("cluster.profile", () -> yarn.getResourceProfile("default"));
    tried("cluster.reservation", yarn::createReservation);
    tried("cluster.delegation-token", () -> yarn.getRMDelegationToken(new org.apache.hadoop.io.Text("renewer")));
  }

  static void submissions() {
    submitted("plain", app -> {});
    submitted("too-large", app -> app.setResource(Resource.newInstance(100_000, 1)));
    submitted("too-many-vcores", app -> app.setResource(Resource.newInstance(1024, 100)));
    submitted("negative", app -> app.setResource(Resource.newInstance(-1, 1)));
    submitted("no-size", app -> app.setResource(null));
    submitted("unknown-queue", app -> app.setQueue("absent"));
    submitted("unknown-label", app -> app.setNodeLabelExpression("absent"));
    submitted("own-id", app -> app.setApplicationId(ApplicationId.newInstance(7, 7)));
    submitted("tag-with-spaces", app -> app.setApplicationTags(Set.of("a b")));
    submitted("hundred-tags", app -> app.setApplicationTags(new Random(1).ints(100).mapToObj(n -> "t" + n).collect(Collectors.toSet())));
    // YARN takes it and then fails it, and its client throws only if it looks late enough to see that.
    tried("submit.bad-tokens", () -> {
      var spoiled = context("true", app -> app.getAMContainerSpec().setTokens(ByteBuffer.wrap("not tokens".getBytes())));
      ApplicationReport ended = end(Probe.yarn.submitApplication(spoiled));
      if (ended.getYarnApplicationState() == YarnApplicationState.FAILED) throw new YarnException(ended.getDiagnostics());
    });
    submitted("reservation", app -> app.setReservationID(ReservationId.newInstance(1, 1)));
    note("submit.twice", () -> {
      var request = SubmitApplicationRequest.newInstance(context("sleep 60", app -> app.setApplicationType("T".repeat(30))));
      client.submitApplication(request);
      client.submitApplication(request);
      ApplicationId id = request.getApplicationSubmissionContext().getApplicationId();
      until(() -> report(id).getYarnApplicationState() == YarnApplicationState.ACCEPTED ? id : null);
      Probe.yarn.killApplication(id, "why");
      return all(report(id).getApplicationType(), report(id).getName(), report(id).getDiagnostics().contains("why"), outcome(id));
    });
  }

  static void ends() {
    note("end.master-fails", () -> {
      ApplicationId id = submit("echo the cause 1>&2 2><LOG_DIR>/stderr; echo the cause > <LOG_DIR>/stderr; exit 3", app -> app.setMaxAppAttempts(2));
      return all(outcome(id), report(id).getDiagnostics().contains("the cause"));
    });
    note("end.master-leaves", () -> outcome(submit("true", app -> {})));
    note("end.usual-attempts", () -> outcome(submit("false", app -> app.setMaxAppAttempts(0))));
    note("end.three-attempts", () -> outcome(submit("false", app -> app.setMaxAppAttempts(3))));
    note("end.missing-file", () -> {
      var file = LocalResource.newInstance(URL.newInstance("file", null, -1, "/no/such/file"), LocalResourceType.FILE, LocalResourceVisibility.APPLICATION, 1, 1);
      ApplicationId id = submit("true", app -> app.getAMContainerSpec().setLocalResources(Map.of("f", file)));
      return all(outcome(id), report(id).getDiagnostics().contains("/no/such/file"));
    });
    note("end.lifetime", () -> outcome(submit("sleep 60", app -> app.setApplicationTimeouts(Map.of(ApplicationTimeoutType.LIFETIME, 2L)))));
    note("end.given-up", () -> {
      ApplicationId id = submit("sleep 60", app -> {});
      var attempt = launched(id);
      Probe.yarn.failApplicationAttempt(attempt);
      return outcome(id);
    });
  }

  static ApplicationAttemptId launched(ApplicationId id) throws Exception {
    return until(() -> Probe.yarn.getApplicationAttempts(id).stream()
        .filter(it -> it.getYarnApplicationAttemptState() == YarnApplicationAttemptState.LAUNCHED)
        .map(ApplicationAttemptReport::getApplicationAttemptId).findAny().orElse(null));
  }

  static Object details(ApplicationId id) throws Exception {
    ApplicationReport it = report(id);
    var usage = it.getApplicationResourceUsageReport();
    return all(it.getYarnApplicationState(), it.getFinalApplicationStatus(), it.getName(), it.getApplicationType(), it.getQueue(),
        it.getUser(), it.getHost(), it.getRpcPort(), it.getOriginalTrackingUrl(), it.getApplicationTags(), it.getPriority(), it.getProgress(),
        it.isUnmanagedApp(), it.getAppNodeLabelExpression(), it.getAmNodeLabelExpression(), it.getLogAggregationStatus(),
        it.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME).getExpiryTime(), usage.getNumUsedContainers(), usage.getUsedResources());
  }

  /** An unmanaged master that speaks both of its protocols directly. */
  static final class Master {
    final ApplicationId id = submit("", app -> {
      app.setUnmanagedAM(true);
      app.setApplicationName("differential");
      app.setApplicationType("Own");
      app.setApplicationTags(Set.of("One"));
    });
    final ApplicationAttemptId attempt = launched(id);
    final ApplicationMasterProtocol server;
    final Map<NodeId, Token> nodeTokens = new HashMap<>();
    final Deque<Container> granted = new ArrayDeque<>();
    final Map<ContainerId, ContainerStatus> ended = new HashMap<>();
    final Deque<Object> updates = new ArrayDeque<>();
    int responseId;
    long requestId;

    Master() throws Exception {
      UserGroupInformation user = UserGroupInformation.createRemoteUser(attempt.toString());
      user.addToken(Probe.yarn.getAMRMToken(id));
      server = user.doAs((PrivilegedExceptionAction<ApplicationMasterProtocol>) () -> ClientRMProxy.createRMProxy(Probe.CONF, ApplicationMasterProtocol.class));
    }

    AllocateResponse allocate(Consumer<AllocateRequest> edit) throws Exception {
      AllocateRequest request = AllocateRequest.newInstance(responseId, 0.5f, List.of(), List.of(), null);
      edit.accept(request);
      AllocateResponse reply = server.allocate(request);
      responseId = reply.getResponseId();
      reply.getNMTokens().forEach(it -> nodeTokens.put(it.getNodeId(), it.getToken()));
      granted.addAll(reply.getAllocatedContainers());
      reply.getCompletedContainersStatuses().forEach(it -> ended.put(it.getContainerId(), it));
      updates.addAll(reply.getUpdatedContainers());
      updates.addAll(reply.getUpdateErrors());
      return reply;
    }

    <T> T await(Callable<T> look) throws Exception {
      return until(() -> allocate(request -> {}) == null ? null : look.call());
    }

    void ask(Resource size, Consumer<ResourceRequest> edit) throws Exception {
      ResourceRequest ask = ResourceRequest.newInstance(Probe.PRIORITY, "*", size, 1);
      ask.setAllocationRequestId(++requestId);
      edit.accept(ask);
      allocate(request -> request.setAskList(List.of(ask)));
    }

    Container grant(Resource size) throws Exception {
      ask(size, ask -> {});
      return await(granted::poll);
    }

    ContainerManagementProtocol node(Container container) {
      var address = NetUtils.createSocketAddr(container.getNodeId().toString());
      UserGroupInformation user = UserGroupInformation.createRemoteUser(attempt.toString());
      user.addToken(ConverterUtils.convertFromYarn(nodeTokens.get(container.getNodeId()), address));
      return user.doAs((java.security.PrivilegedAction<ContainerManagementProtocol>) () ->
          (ContainerManagementProtocol) YarnRPC.create(Probe.CONF).getProxy(ContainerManagementProtocol.class, address, Probe.CONF));
    }

    Object start(Container container, ContainerLaunchContext launch) throws Exception {
      var request = StartContainerRequest.newInstance(launch, container.getContainerToken());
      var reply = node(container).startContainers(StartContainersRequest.newInstance(List.of(request)));
      return all(reply.getSuccessfullyStartedContainers().size(), failures(reply.getFailedRequests()), reply.getAllServicesMetaData().keySet());
    }

    /** Returns once the servers know that it runs. */
    Container running(String command) throws Exception {
      Container container = grant(Probe.SIZE);
      Path mark = Files.createTempFile(Path.of("").toAbsolutePath(), "mark", "");
      start(container, Probe.launch(List.of(command.replace("MARK", "rm " + mark))));
      until(() -> Files.exists(mark) ? null : true);
      // YARN shows no sign of having heard, so this outlasts a heartbeat of its node.
      Thread.sleep(1500);
      return container;
    }

    ContainerStatus end(Container container) throws Exception {
      return await(() -> ended.get(container.getId()));
    }

    ContainerStatus run(String command, Consumer<ContainerLaunchContext> edit) throws Exception {
      Container container = grant(Probe.SIZE);
      ContainerLaunchContext launch = Probe.launch(List.of(command));
      edit.accept(launch);
      start(container, launch);
      return end(container);
    }

    Object resize(Container container, ContainerId id, int version, ContainerUpdateType type, int memory) throws Exception {
      var update = UpdateContainerRequest.newInstance(version, id, type, Resource.newInstance(memory, 1), null);
      allocate(request -> request.setUpdateRequests(List.of(update)));
      Object answer = await(updates::poll);
      if (answer instanceof UpdateContainerError it) return all(it.getReason(), it.getCurrentContainerVersion());
      Container updated = ((UpdatedContainer) answer).getContainer();
      if (type == ContainerUpdateType.INCREASE_RESOURCE) {
        var reply = node(container).updateContainer(ContainerUpdateRequest.newInstance(List.of(updated.getContainerToken())));
        if (!reply.getFailedRequests().isEmpty()) return failures(reply.getFailedRequests());
      }
      await(() -> status(container, id).getContainerStatuses().get(0).getCapability().equals(updated.getResource()) ? true : null);
      Thread.sleep(1500);
      return all(((UpdatedContainer) answer).getUpdateType(), updated.getVersion(), updated.getResource());
    }

    GetContainerStatusesResponse status(Container container, ContainerId id) throws Exception {
      return node(container).getContainerStatuses(GetContainerStatusesRequest.newInstance(List.of(id)));
    }
  }

  static Object failures(Map<ContainerId, SerializedException> failed) {
    return each(failed.values(), it -> it.deSerialize().getClass().getSimpleName());
  }

  static void asking(Master master) {
    var hello = RegisterApplicationMasterRequest.newInstance("somewhere", 7, "http://somewhere:8/");
    note("master.accepted", () -> details(master.id));
    tried("master.allocate-first", () -> master.allocate(request -> {}));
    tried("master.finish-first", () -> master.server.finishApplicationMaster(FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.FAILED, "", "")));
    note("master.register", () -> {
      var it = master.server.registerApplicationMaster(hello);
      return all(it.getMaximumResourceCapability(), it.getQueue(), it.getContainersFromPreviousAttempts(), it.getApplicationACLs(), each(it.getResourceTypes(), type -> type));
    });
    tried("master.register-again", () -> master.server.registerApplicationMaster(hello));
    note("master.idle", () -> {
      var it = master.allocate(request -> {});
      return all(it.getAllocatedContainers(), it.getNumClusterNodes(), it.getApplicationPriority(), it.getPreemptionMessage(), it.getAMRMToken());
    });
    note("master.running", () -> until(() -> report(master.id).getProgress() > 0 ? details(master.id) : null));
    note("master.tracking-url", () -> report(master.id).getTrackingUrl().equals(report(master.id).getOriginalTrackingUrl()));
    tried("master.wrong-response-id", () -> master.allocate(request -> request.setResponseId(1000)));
    tried("master.ask-too-large", () -> master.ask(Resource.newInstance(100_000, 1), ask -> {}));
    tried("master.ask-negative", () -> master.ask(Resource.newInstance(-1, 1), ask -> {}));
    tried("master.ask-unknown-label", () -> master.ask(Probe.SIZE, ask -> ask.setNodeLabelExpression("absent")));
    tried("master.blacklist-all", () -> master.allocate(request -> request.setResourceBlacklistRequest(ResourceBlacklistRequest.newInstance(List.of("*"), List.of()))));
    tried("master.release-foreign", () -> master.allocate(request -> request.setReleaseList(List.of(NO_CONTAINER))));
    tried("master.release-unknown", () -> master.allocate(request -> request.setReleaseList(List.of(ContainerId.newContainerId(master.attempt, 999)))));
    tried("master.constraints", () -> master.allocate(request -> request.setSchedulingRequests(List.of(
        SchedulingRequest.newBuilder().priority(Probe.PRIORITY).resourceSizing(ResourceSizing.newInstance(0, Probe.SIZE)).build()))));
    for (int memory : new int[] {1024, 100}) {
      note("master.grant-" + memory, () -> {
        Container it = master.grant(Resource.newInstance(memory, 1));
        master.allocate(request -> request.setReleaseList(List.of(it.getId())));
        return all(it.getResource(), it.getPriority(), it.getAllocationRequestId() == master.requestId, it.getVersion(), it.getExecutionType(),
            it.getContainerToken().getKind(), master.end(it).getExitStatus());
      });
    }
    note("master.strict-locality", () -> {
      NodeReport node = Probe.yarn.getNodeReports().get(0);
      List<ResourceRequest> asks = new ArrayList<>();
      for (String place : List.of(node.getNodeId().getHost(), node.getRackName(), "*")) {
        asks.add(ResourceRequest.newInstance(Priority.newInstance(5), place, Probe.SIZE, 1, asks.isEmpty()));
      }
      master.allocate(request -> request.setAskList(asks));
      Container it = master.await(master.granted::poll);
      master.allocate(request -> request.setReleaseList(List.of(it.getId())));
      return all(it.getNodeId().getHost().equals(node.getNodeId().getHost()), it.getAllocationRequestId(), master.end(it).getState());
    });
  }

  static void launching(Master master) throws Exception {
    note("node.exit-code", () -> master.run("exit 7", launch -> {}).getExitStatus());
    note("node.empty-command", () -> master.run("", launch -> {}).getExitStatus());
    note("node.variable-with-a-dot", () -> {
      ContainerStatus it = master.run("true", launch -> launch.setEnvironment(Map.of("a.b", "1")));
      return all(it.getExitStatus(), it.getDiagnostics().contains("a.b"));
    });
    note("node.environment", () -> {
      Path out = Path.of("environment").toAbsolutePath();
      String facts = "$A $USER $HOME ${PWD#$LOCAL_DIRS/} ${LOCAL_DIRS##*usercache} ${HADOOP_TOKEN_FILE_LOCATION#$PWD} ${LOG_DIRS##*/logs} $MALLOC_ARENA_MAX";
      ContainerStatus it = master.run("echo " + facts + " $(test -d tmp && test <LOG_DIR> = $LOG_DIRS && echo fine) > " + out,
          launch -> launch.setEnvironment(Map.of("A", "{{Z}}<CPS>a", "Z", "z", "USER", "other")));
      return Files.readString(out).trim().replace(it.getContainerId().toString(), "CONTAINER").replace(master.id.toString(), "APP");
    });
    note("node.retries", () -> {
      Path runs = Path.of("runs").toAbsolutePath();
      var retry = ContainerRetryContext.newInstance(ContainerRetryPolicy.RETRY_ON_ALL_ERRORS, null, 2, 0);
      return all(master.run("echo >> " + runs + "; exit 5", launch -> launch.setContainerRetryContext(retry)).getExitStatus(), Files.size(runs));
    });
    note("node.changed-file", () -> {
      var file = LocalResource.newInstance(URL.newInstance("file", null, -1, Path.of("words").toAbsolutePath().toString()),
          LocalResourceType.FILE, LocalResourceVisibility.PRIVATE, 1, 1);
      return master.run("true", launch -> launch.setLocalResources(Map.of("f", file))).getExitStatus();
    });
    Container unused = master.grant(Probe.SIZE);
    note("node.unknown-service", () -> {
      ContainerLaunchContext launch = Probe.launch(List.of("true"));
      launch.setServiceData(Map.of("absent", ByteBuffer.allocate(0)));
      return master.start(unused, launch);
    });
    note("node.file-without-type", () -> {
      LocalResource file = Records.newRecord(LocalResource.class);
      file.setResource(URL.newInstance("file", null, -1, "/x"));
      ContainerLaunchContext launch = Probe.launch(List.of("true"));
      launch.setLocalResources(Map.of("f", file));
      return master.start(unused, launch);
    });
    note("node.wrong-password", () -> {
      Token real = unused.getContainerToken();
      byte[] identifier = new byte[real.getIdentifier().remaining()];
      real.getIdentifier().duplicate().get(identifier);
      unused.setContainerToken(Token.newInstance(identifier, real.getKind(), new byte[20], real.getService()));
      return master.start(unused, Probe.launch(List.of("true")));
    });
    master.allocate(request -> request.setReleaseList(List.of(unused.getId())));
    master.end(unused);
  }

  static void steering(Master master) throws Exception {
    Container it = master.running("MARK; exec sleep 600");
    ContainerId id = it.getId(), absent = ContainerId.newContainerId(master.attempt, 999);
    note("node.start-again", () -> master.start(it, Probe.launch(List.of("true"))));
    note("node.status", () -> each(master.status(it, id).getContainerStatuses(), s -> all(s.getState(), s.getExitStatus(), s.getCapability(), s.getContainerSubState())));
    note("node.status-unknown", () -> failures(master.status(it, absent).getFailedRequests()));
    note("node.stop-unknown", () -> failures(master.node(it).stopContainers(StopContainersRequest.newInstance(List.of(absent))).getFailedRequests()));
    note("node.stop-foreign", () -> failures(master.node(it).stopContainers(StopContainersRequest.newInstance(List.of(NO_CONTAINER))).getFailedRequests()));
    tried("node.localization", () -> master.node(it).getLocalizationStatuses(GetLocalizationStatusesRequest.newInstance(List.of(id))));
    note("container.report", () -> {
      ContainerReport c = Probe.yarn.getContainerReport(id);
      return all(c.getContainerState(), c.getAllocatedResource(), c.getPriority(), c.getContainerExitStatus(), c.getFinishTime(),
          c.getAssignedNode().equals(it.getNodeId()), c.getCreationTime() > 0, c.getLogUrl().contains("/node/containerlogs/" + id));
    });
    note("container.list", () -> each(Probe.yarn.getContainers(master.attempt), c -> c.getContainerId().equals(id)));
    tried("container.unknown", () -> Probe.yarn.getContainerReport(absent));
    tried("container.of-unknown-attempt", () -> Probe.yarn.getContainers(ApplicationAttemptId.newInstance(master.id, 9)));
    tried("container.signal-unknown", () -> Probe.yarn.signalToContainer(absent, SignalContainerCommand.OUTPUT_THREAD_DUMP));
    note("resize.unknown", () -> master.resize(it, absent, 0, ContainerUpdateType.INCREASE_RESOURCE, 2048));
    note("resize.too-large", () -> master.resize(it, id, 0, ContainerUpdateType.INCREASE_RESOURCE, 100_000));
    note("resize.grow", () -> master.resize(it, id, 0, ContainerUpdateType.INCREASE_RESOURCE, 3072));
    note("resize.old-version", () -> master.resize(it, id, 0, ContainerUpdateType.DECREASE_RESOURCE, 1024));
    note("resize.shrink", () -> master.resize(it, id, 1, ContainerUpdateType.DECREASE_RESOURCE, 2048));
    note("resize.shown", () -> details(master.id));
    note("node.stop", () -> {
      var reply = master.node(it).stopContainers(StopContainersRequest.newInstance(List.of(id)));
      return all(reply.getSuccessfullyStoppedContainers().size(), master.end(it).getExitStatus());
    });
    tried("container.ended", () -> Probe.yarn.getContainerReport(id));
    note("container.signal", () -> {
      Container target = master.running("trap 'exit 9' TERM; MARK; sleep 600 & wait");
      Probe.yarn.signalToContainer(target.getId(), SignalContainerCommand.GRACEFUL_SHUTDOWN);
      return master.end(target).getExitStatus();
    });
    note("node.signal", () -> {
      Container target = master.running("MARK; exec sleep 600");
      master.node(target).signalToContainer(SignalContainerRequest.newInstance(target.getId(), SignalContainerCommand.FORCEFUL_SHUTDOWN));
      return master.end(target).getExitStatus();
    });
  }

  static void listed(String name, Consumer<GetApplicationsRequest> edit) {
    GetApplicationsRequest request = GetApplicationsRequest.newInstance();
    request.setName("differential");
    edit.accept(request);
    note("list." + name, () -> client.getApplications(request).getApplicationList().size());
  }

  static void changing(Master master) {
    var yarn = Probe.yarn;
    ApplicationId id = master.id;
    listed("by-name", it -> {});
    listed("by-type", it -> it.setApplicationTypes(Set.of("OWN", "other")));
    listed("by-other-type", it -> it.setApplicationTypes(Set.of("other")));
    listed("by-tag", it -> it.setApplicationTags(Set.of("one")));
    listed("by-state", it -> it.setApplicationStates(EnumSet.of(YarnApplicationState.FINISHED, YarnApplicationState.NEW)));
    listed("by-queue", it -> it.setQueues(Set.of("default")));
    listed("by-user", it -> it.setUsers(Set.of("nobody")));
    listed("by-start", it -> it.setStartRange(0, 1));
    listed("own", it -> it.setScope(ApplicationsRequestScope.OWN));
    listed("limited", it -> it.setLimit(0));
    note("change.priority", () -> all(yarn.updateApplicationPriority(id, Priority.newInstance(4)), master.allocate(it -> {}).getApplicationPriority()));
    note("change.deadline", () -> setDeadline(id, Times.formatISO8601(System.currentTimeMillis() + 600_000)));
    note("change.past-deadline", () -> setDeadline(id, Times.formatISO8601(1000)));
    note("change.bad-deadline", () -> setDeadline(id, "soon"));
    tried("change.same-queue", () -> yarn.moveApplicationAcrossQueues(id, "default"));
    tried("change.unknown-queue", () -> yarn.moveApplicationAcrossQueues(id, "absent"));
    tried("change.fail-unknown-attempt", () -> yarn.failApplicationAttempt(ApplicationAttemptId.newInstance(id, 9)));
    note("change.tracking-url", () -> {
      master.allocate(request -> request.setTrackingUrl("http://elsewhere:9/"));
      return until(() -> report(id).getOriginalTrackingUrl().contains("elsewhere") ? true : null);
    });
    note("finish.outcome", () -> {
      var last = FinishApplicationMasterRequest.newInstance(FinalApplicationStatus.FAILED, "last words", "http://history:1/");
      until(() -> master.server.finishApplicationMaster(last).getIsUnregistered() ? true : null);
      return all(outcome(id), report(id).getDiagnostics(), report(id).getOriginalTrackingUrl(), report(id).getProgress());
    });
    tried("finish.allocate", () -> master.await(() -> null));
    tried("finish.kill", () -> yarn.killApplication(id));
    note("finish.priority", () -> yarn.updateApplicationPriority(id, Priority.newInstance(5)));
    tried("finish.move", () -> yarn.moveApplicationAcrossQueues(id, "default"));
    note("finish.containers", () -> yarn.getContainers(master.attempt));
  }

  public static void main(String[] args) {
    try {
      Probe.connect();
      client = ClientRMProxy.createRMProxy(Probe.CONF, ApplicationClientProtocol.class);
      theCluster();
      unknownThings();
      submissions();
      ends();
      Master master = new Master();
      asking(master);
      launching(master);
      steering(master);
      changing(master);
      System.out.println(new com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(ANSWERS));
      System.exit(0);
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }
}
