import io.siddhi.core.SiddhiAppRuntime;
import io.siddhi.core.SiddhiManager;
import io.siddhi.core.event.Event;
import io.siddhi.core.stream.input.InputHandler;
import io.siddhi.core.stream.output.StreamCallback;

/** Pairs each A with its key's next B within two seconds: `SiddhiPairs EVENTS RUNS`. */
final class SiddhiPairs {
  private static final String APP =
      """
      @app:playback
      define stream Events (k int, kind int);
      partition with (k of Events) begin
        from every a = Events[kind == 0] -> b = Events[kind == 1] within 2 sec
        select a.k insert into Pairs;
      end;
      """;

  private SiddhiPairs() {}

  public static void main(String[] args) throws Exception {
    Workload workload = Workload.read(args[0]);
    Object[][] rows = new Object[workload.keys().length][];
    for (int at = 0; at < rows.length; at++) {
      rows[at] = new Object[] {workload.keys()[at], workload.kinds()[at]};
    }
    SiddhiManager manager = new SiddhiManager();
    Workload.report(Integer.parseInt(args[1]), () -> run(manager, rows));
  }

  private static Workload.Outcome run(SiddhiManager manager, Object[][] rows) throws Exception {
    SiddhiAppRuntime app = manager.createSiddhiAppRuntime(APP);
    long[] matches = {0};
    app.addCallback(
        "Pairs",
        new StreamCallback() {
          @Override
          public void receive(Event[] events) {
            matches[0] += events.length;
          }
        });
    InputHandler input = app.getInputHandler("Events");
    app.start();
    long began = System.nanoTime();
    for (int at = 0; at < rows.length; at++) {
      input.send(at + 1L, rows[at]);
    }
    long nanos = System.nanoTime() - began;
    app.shutdown();
    return new Workload.Outcome(matches[0], nanos);
  }
}
