import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;

/** The events that the suite wrote, a millisecond apart, and the way to report on them. */
record Workload(int[] keys, int[] kinds) {
  /** How many matches a run found, and how long its events took. */
  record Outcome(long matches, long nanos) {}

  interface Engine {
    Outcome run() throws Exception;
  }

  /** Each event is two big-endian 32-bit numbers. */
  static Workload read(String path) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(Path.of(path)));
    int count = bytes.remaining() / 8;
    Workload workload = new Workload(new int[count], new int[count]);
    for (int at = 0; at < count; at++) {
      workload.keys[at] = bytes.getInt();
      workload.kinds[at] = bytes.getInt();
    }
    return workload;
  }

  /** Prints `run MATCHES NANOSECONDS` for each run. */
  static void report(int runs, Engine engine) throws Exception {
    for (int run = 0; run < runs; run++) {
      Outcome outcome = engine.run();
      System.out.println("run " + outcome.matches + " " + outcome.nanos);
    }
    System.exit(0);
  }
}
