import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.samza.Partition;
import org.apache.samza.config.Config;
import org.apache.samza.metrics.MetricsRegistry;
import org.apache.samza.system.*;
import org.apache.samza.system.SystemStreamMetadata.SystemStreamPartitionMetadata;
import org.apache.samza.task.*;

/** Sums each partition of the stream "numbers". It also stands in for Kafka: other streams stay empty. */
@SuppressWarnings("deprecation") // Samza deprecates three methods that it also requires.
public class SamzaCount implements SystemFactory, StreamTask, EndOfStreamListenerTask {
  private int partition, sum;

  public void process(IncomingMessageEnvelope in, MessageCollector out, TaskCoordinator coordinator) {
    partition = in.getSystemStreamPartition().getPartition().getPartitionId();
    sum += (Integer) in.getMessage();
  }

  public void onEndOfStream(MessageCollector out, TaskCoordinator coordinator) throws Exception {
    Files.writeString(Path.of(System.getProperty("out"), "part-" + partition), String.valueOf(sum));
  }

  public SystemConsumer getConsumer(String system, Config config, MetricsRegistry metrics) {
    return new SystemConsumer() {
      public void start() {}
      public void stop() {}
      public void register(SystemStreamPartition source, String offset) {}
      public Map<SystemStreamPartition, List<IncomingMessageEnvelope>> poll(
          Set<SystemStreamPartition> sources, long timeout) {
        var polled = new HashMap<SystemStreamPartition, List<IncomingMessageEnvelope>>();
        for (var source : sources) {
          if (!source.getStream().equals("numbers")) continue;
          var messages = new ArrayList<IncomingMessageEnvelope>();
          for (int n = 1; n <= 100; n++) messages.add(new IncomingMessageEnvelope(source, "" + n, null, n));
          messages.add(IncomingMessageEnvelope.buildEndOfStreamEnvelope(source));
          polled.put(source, messages);
        }
        return polled;
      }
    };
  }

  public SystemProducer getProducer(String system, Config config, MetricsRegistry metrics) {
    return new SystemProducer() {
      public void start() {}
      public void stop() {}
      public void register(String source) {}
      public void send(String source, OutgoingMessageEnvelope message) {}
      public void flush(String source) {}
    };
  }

  public SystemAdmin getAdmin(String system, Config config) {
    return new SystemAdmin() {
      public boolean createStream(StreamSpec stream) { return true; }
      public void validateStream(StreamSpec stream) {}
      public Integer offsetComparator(String a, String b) { return null; }
      public Map<SystemStreamPartition, String> getOffsetsAfter(Map<SystemStreamPartition, String> offsets) {
        return offsets;
      }
      public Map<String, SystemStreamMetadata> getSystemStreamMetadata(Set<String> streams) {
        var found = new HashMap<String, SystemStreamMetadata>();
        var offsets = new SystemStreamPartitionMetadata("1", "100", "1");
        for (var name : streams) {
          found.put(name, new SystemStreamMetadata(name, name.equals("numbers")
              ? Map.of(new Partition(0), offsets, new Partition(1), offsets) : Map.of(new Partition(0), offsets)));
        }
        return found;
      }
    };
  }
}
