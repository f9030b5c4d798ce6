import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/**
 * Submits a topology that adds up the squares of 1 to 1000. It writes the sum to a file, and after it the instances that
 * did the squaring. Arguments: Nimbus as HOST:PORT, the topology's name, its number of workers, the file.
 */
@SuppressWarnings("serial")
public class Sum {
  static final int LAST = 1000;

  /** Goes round for ever, so what is lost while the workers connect comes again. */
  static class Numbers extends BaseRichSpout {
    private SpoutOutputCollector out;
    private int last;

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
    }

    @Override
    public void nextTuple() {
      last = last % LAST + 1;
      out.emit(new Values(last));
      Utils.sleep(2);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("number"));
    }
  }

  static class Square extends BaseBasicBolt {
    @Override
    public void execute(Tuple tuple, BasicOutputCollector out) {
      long number = tuple.getInteger(0);
      out.emit(new Values(number * number, System.getenv("HAWSER_INSTANCE")));
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("square", "instance"));
    }
  }

  static class Add extends BaseBasicBolt {
    private final Map<Long, String> seen = new HashMap<>();
    private final String file;

    Add(String file) {
      this.file = file;
    }

    @Override
    public void execute(Tuple tuple, BasicOutputCollector out) {
      if (seen.put(tuple.getLong(0), tuple.getString(1)) == null && seen.size() == LAST) {
        long sum = seen.keySet().stream().mapToLong(Long::longValue).sum();
        try {
          Path draft = Files.writeString(Path.of(file + ".draft"), sum + " " + new TreeSet<>(seen.values()));
          Files.move(draft, Path.of(file), StandardCopyOption.ATOMIC_MOVE);
        } catch (IOException error) {
          throw new UncheckedIOException(error);
        }
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }

  public static void main(String[] args) throws Exception {
    int colon = args[0].lastIndexOf(':');
    int workers = Integer.parseInt(args[2]);
    Config conf = new Config();
    conf.put(Config.NIMBUS_SEEDS, List.of(args[0].substring(0, colon)));
    conf.put(Config.NIMBUS_THRIFT_PORT, Integer.parseInt(args[0].substring(colon + 1)));
    conf.setNumWorkers(workers);
    conf.setNumAckers(0);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("numbers", new Numbers());
    builder.setBolt("square", new Square(), workers).fieldsGrouping("numbers", new Fields("number"));
    builder.setBolt("add", new Add(args[3])).globalGrouping("square");
    StormSubmitter.submitTopology(args[1], conf, builder.createTopology());
  }
}
