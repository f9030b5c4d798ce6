import java.nio.file.Files;
import java.nio.file.Path;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.SecretManager.InvalidToken;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.*;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;

/**
 * A stock master that beats once a second for args[0] seconds while its token is renewed. It has the leader killed once
 * before it has acknowledged a new token, and once after, by making the file args[1] and waiting for that to go.
 */
public class Renewal {
  static void failOver(Path flag) throws Exception {
    Files.createFile(flag);
    while (Files.exists(flag)) Thread.sleep(20);
  }

  static <T> T holding(Token<?> token, PrivilegedExceptionAction<T> action) throws Exception {
    UserGroupInformation user = UserGroupInformation.createRemoteUser("master");
    user.addToken(token);
    return user.doAs(action);
  }

  static AMRMClient<ContainerRequest> register() throws Exception {
    AMRMClient<ContainerRequest> master = AMRMClient.createAMRMClient();
    master.init(Probe.CONF);
    master.start();
    master.registerApplicationMaster("localhost", 0, "");
    return master;
  }

  static String beat(int seconds, Path flag, Token<?> first) throws Exception {
    AMRMClient<ContainerRequest> master = register();
    NMClient nodes = NMClient.createNMClient();
    nodes.init(Probe.CONF);
    nodes.start();
    ContainerRequest ask = new ContainerRequest(Probe.SIZE, null, null, Probe.PRIORITY);
    master.addContainerRequest(ask);
    List<Container> granted = new ArrayList<>();
    List<ContainerStatus> ended = new ArrayList<>();
    int renewals = 0, failovers = 0;
    for (int beat = 0; beat < seconds; beat++, Thread.sleep(1000)) {
      AllocateResponse reply = master.allocate(0);
      if (granted.addAll(reply.getAllocatedContainers())) master.removeContainerRequest(ask);
      ended.addAll(reply.getCompletedContainersStatuses());
      boolean renewed = reply.getAMRMToken() != null;
      if (renewed) renewals++;
      if (failovers == 0 && renewed || failovers == 1 && renewals == 2 && !renewed) {
        failOver(flag);
        if (++failovers == 1) nodes.startContainer(granted.get(0), Probe.launch(List.of("exit 7")));
      }
    }
    if (granted.size() != 1 || ended.size() != 1 || ended.get(0).getExitStatus() != 7) {
      throw new IllegalStateException("granted " + granted + ", and ended " + ended);
    }
    try {
      holding(first, Renewal::register);
      throw new IllegalStateException("the first token still holds");
    } catch (InvalidToken expected) {
      master.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
    }
    return String.format("{\"renewals\": %d, \"failovers\": %d}", renewals, failovers);
  }

  public static void main(String[] args) {
    try {
      Probe.connect();
      Token<?> token = Probe.yarn.getAMRMToken(Probe.submit(List.of(), true));
      Token<?> first = token.copyToken();
      System.out.println(holding(token, () -> beat(Integer.parseInt(args[0]), Path.of(args[1]), first)));
      System.exit(0);
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }
}
