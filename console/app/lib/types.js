// The shapes of the API's replies, as far as the console reads them, and of a page.

/** @typedef {number | import("./json.js").Exact} Num */
/** @typedef {Num | string} Bound A number, or a date or time. */
/** @typedef {Record<string, unknown>} Row */

/**
 * @typedef {object} View What the router gives a page.
 * @property {string} name The part of the address after the page.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the page is left.
 * @property {() => boolean} isUnsaved A page with edits that leaving it would lose replaces this.
 */

/** @typedef {{value: any, etag: string}} Tagged A reply with its `ETag`. */
/** @typedef {{code: string, message: string, hint: string | null, line: number, column: number, length: number}} Diagnostic */
/**
 * @typedef {{
 *   term: string, tah: string | null, tah_version: number | null, exact: string,
 *   share?: Num | null, group?: unknown[], reason?: string,
 * }} Term
 */
/** @typedef {{kind: string, text: string, name: string | null, clauses: string[], parts: Outline[]}} Outline */
/** @typedef {{exact: string, pattern: Outline | null, warnings: Diagnostic[], terms: Term[], generated_tahs: string[]}} Checked */
/** @typedef {{name: string, columns: {name: string, written: string, type: string}[]}} Table */
/** @typedef {{start: string, end: string, count: number}} Bucket */

/**
 * @typedef {object} Rule
 * @property {string} name
 * @property {number} version
 * @property {string} source
 * @property {string} exact
 * @property {"active" | "paused" | "broken"} state
 * @property {string | null} problem
 * @property {Diagnostic[]} warnings
 * @property {string[]} hidden_columns
 * @property {string} created_at
 * @property {Record<"firings" | "withheld" | "partial_matches" | "waiting_events" | "late" | "errors" | "dropped" | "learning_keys" | "remembered_keys", number>
 *   & {steps: {step: string, seen: number, passed: number}[]}} stats
 */

/** @typedef {{step: string, table: string, op: string, time: string, new: Row | null, old: Row | null}} RowEvent */

/** @typedef {{id: string, key: unknown[], since: string, fired_at: string | null, resolved_at: string | null}} AlertSpan */

/**
 * @typedef {AlertSpan & {
 *   rule: string, state: string, reason: string | null, row: Row, withheld: string | null, silenced: boolean,
 *   acknowledged: {by: string, at: string, comment: string | null} | null,
 * }} Alert
 */

/**
 * @typedef {object} Firing
 * @property {string} id
 * @property {string} rule
 * @property {number} rule_version
 * @property {unknown[]} key
 * @property {string} certainty
 * @property {boolean} throttled
 * @property {boolean} paused
 * @property {string | null} withheld
 * @property {{id: string, event: string}} [alert]
 * @property {string} [replayed_at]
 * @property {string} [dismissed_at]
 * @property {string} fired_at
 * @property {[string, string]} span
 * @property {RowEvent[]} events
 * @property {{name: string, start: string | null, end: string | null}[]} intervals
 * @property {{left: string, relation: string, right: string}[]} relations
 * @property {Term[]} terms
 */

/**
 * @typedef {object} Partial
 * @property {unknown[]} key
 * @property {string | null} derived
 * @property {RowEvent[]} events
 * @property {string[]} waiting_for
 * @property {string[]} unless
 * @property {string | null} deadline
 * @property {string | null} expires
 */

/**
 * @typedef {object} Backtest
 * @property {string} id
 * @property {string} state
 * @property {Num} progress
 * @property {number} count
 * @property {number} rows
 * @property {number} throttled
 * @property {number} late
 * @property {number} errors
 * @property {number} dropped
 * @property {string[]} notices
 * @property {Diagnostic[]} warnings
 * @property {AlertSpan[]} alerts
 * @property {number} alert_count
 * @property {boolean} keys_are_estimated
 * @property {Bucket[]} timeline
 * @property {{key: unknown[], count: number}[]} keys
 * @property {string | null} problem
 */

/**
 * @typedef {object} Delivery
 * @property {string} id
 * @property {string} action
 * @property {string | null} rule
 * @property {string | null} firing_id
 * @property {"pending" | "delivered" | "dead"} state
 * @property {number} attempts
 * @property {string | null} error
 * @property {string | null} next_attempt_at
 * @property {string} created_at
 * @property {unknown[] | null} [key]
 * @property {{number: number, started_at: string, duration_ms: number | null,
 *   status: number | null, reply: string | null, error: string | null}[]} history
 * @property {unknown[]} args
 * @property {string | null} body
 * @property {number | null} digest_count
 */

/**
 * @typedef {Record<string, unknown> & {
 *   name: string, kind: string, paused: boolean, held: string | null, hidden: string[], updated_at: string,
 *   signed?: boolean, to?: string[], digest?: {window: string, by: string},
 * }} Action
 */

/**
 * @typedef {{
 *   name: string, version: number, state: string, rule: string | null, key: unknown[] | null,
 *   from: string, until: string, by: string, comment: string | null,
 * }} Silence
 */

/**
 * @typedef {object} TahNode
 * @property {string | null} term
 * @property {string} [column]
 * @property {Bound | null} min
 * @property {Bound | null} max
 * @property {unknown[] | null} values
 * @property {Num[]} [centre]
 * @property {Num} [radius]
 * @property {boolean} [rest]
 * @property {number | null} rows
 * @property {[Bound, Bound]} [observed]
 * @property {{column: string, min: Bound, max: Bound, weight: Num}[]} [axes]
 * @property {boolean} [sphere]
 * @property {TahNode[]} children
 */

/**
 * @typedef {object} Tah
 * @property {string} name
 * @property {number} version
 * @property {string} [table]
 * @property {string} [column]
 * @property {string[]} [columns]
 * @property {string[]} [per]
 * @property {"generated" | "edited" | "all_rows"} [origin] Of a group, which has only this, `version`, `root` and `rules`.
 * @property {string} [query]
 * @property {string | null} profile
 * @property {string | null} context
 * @property {object} [generate]
 * @property {TahNode | null} root
 * @property {boolean} generated
 * @property {string} [instance_of]
 * @property {{key: (string | null)[], root: TahNode}[]} [edited_groups]
 * @property {string} created_at
 * @property {string[]} warnings
 * @property {{rule: string, before: string, after: string}[]} [rules]
 * @property {string} updated_at
 */

/**
 * @typedef {object} Values
 * @property {string} shape
 * @property {string[]} columns
 * @property {number} rows
 * @property {number | null} sampled_from
 * @property {{min: Bound, max: Bound, rows: number}[]} [bins]
 * @property {{value: string, rows: number}[]} [categories]
 * @property {Bound[][]} [points]
 */

export {};
