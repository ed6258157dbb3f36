//! What one rule may ask for. Each limit is checked before the work that it bounds.

/// Bytes of a rule's text, as written and with its definitions and terms filled in.
pub const RULE_BYTES: usize = 256 * 1024;
/// Levels of brackets and chained operators in an expression.
pub const NESTING: usize = 64;
/// Levels of brackets in a pattern, and of definitions that use definitions.
pub const PATTERN_NESTING: usize = 32;
/// Steps of a rule once its definitions are expanded. A set of steps is one `u64`.
pub const STEPS: usize = 64;
/// Relations in one `INTERVALS`.
pub const RELATIONS: usize = 256;
/// Intervals that a search for a solution tries, for each interval that ends.
pub const SEARCH: usize = 10_000_000;
/// Parts of a rule's expressions, with parameters filled in and `IN`, `BETWEEN` and `CASE` unfolded.
pub const EXPANSION: usize = 50_000;
/// The `n` of `n TIMES`.
pub const TIMES: u32 = 10_000;
/// A duration, in days.
pub const DURATION_DAYS: i64 = 36_500;
/// The default of `max_partial`.
pub const PARTIAL_MATCHES: usize = 1_000_000;
/// Firings of one rule from one page of changes, unless `max_partial` is higher. They are held in memory.
pub const FIRINGS: usize = 1_000_000;
/// Bytes of the rows that one rule keeps behind a deadline which waits for a transaction.
pub const DEFERRED_BYTES: usize = 256 << 20;
/// The error of another source's clock, in microseconds, that partial matches wait for.
pub const CLOCK_ERROR: i64 = 5_000_000;
/// The drift of another source's clock, in parts per million, that partial matches wait for.
pub const CLOCK_DRIFT: u32 = 1000;
/// The levels of JSON in a row that keep their shape. More could overflow a thread's stack.
pub const JSON_DEPTH: usize = 500;
/// The rows in one result of a query.
pub const QUERY_ROWS: usize = 100_000;
/// The events that a rule's trace keeps, and the rows of each table and operation that rules share.
pub const TRACE_EVENTS: usize = 1000;
/// The facts that it keeps at most, as one event can touch any number of keys.
pub const TRACE_ENTRIES: usize = 1 << 14;
/// The text that it keeps of one row.
pub const TRACE_ROW_BYTES: usize = 4096;
