import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * Pairs each A with its key's next B within two seconds: `FlinkPairs EVENTS RUNS`.
 *
 * <p>An event is its index, the cheapest record that Flink can carry. The clock runs from the first
 * event to the last match, so starting and stopping the job do not count.
 */
final class FlinkPairs {
  /** Flink's window leaves out its edge. */
  private static final Duration WINDOW = Duration.ofMillis(2001);

  private static final AtomicLong MATCHES = new AtomicLong();
  private static Workload workload;
  private static volatile long began;
  private static volatile long ended;

  private FlinkPairs() {}

  public static void main(String[] args) throws Exception {
    workload = Workload.read(args[0]);
    Workload.report(Integer.parseInt(args[1]), FlinkPairs::run);
  }

  private static Workload.Outcome run() throws Exception {
    Configuration settings = new Configuration();
    for (String name :
        new String[] {
          "rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
          "taskmanager.host", "taskmanager.bind-host"
        }) {
      settings.setString(name, "127.0.0.1");
    }
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("state.backend.type", "hashmap");
    StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(1, settings);
    DataStream<Long> events =
        env.fromSequence(0, workload.keys().length - 1)
            .assignTimestampsAndWatermarks(
                WatermarkStrategy.<Long>forMonotonousTimestamps()
                    .withTimestampAssigner((at, previous) -> stamp(at)))
            .keyBy(at -> workload.keys()[at.intValue()], Types.INT);
    Pattern<Long, ?> pair =
        Pattern.<Long>begin("a").where(kind(0)).followedBy("b").where(kind(1)).within(WINDOW);
    CEP.pattern(events, pair).select(match -> count(), Types.LONG).sinkTo(new DiscardingSink<>());
    env.execute();
    return new Workload.Outcome(MATCHES.getAndSet(0), ended - began);
  }

  private static SimpleCondition<Long> kind(int kind) {
    return SimpleCondition.of(at -> workload.kinds()[at.intValue()] == kind);
  }

  private static long stamp(long at) {
    if (at == 0) {
      began = System.nanoTime();
    }
    return at + 1;
  }

  private static long count() {
    ended = System.nanoTime();
    return MATCHES.incrementAndGet();
  }
}
