// The unsaved changes to a TAH. The server makes each one in a dry run, so what is drawn is what a
// save would store.

import { call, isStatus, tagged } from "../lib/api.js";

/** @import { Bound, Tah } from "../lib/types.js" */
/** @typedef {{says: string, edit: Record<string, {node?: unknown, [field: string]: unknown}>}} Step */
/** @typedef {{says: string, verb: "rollback" | "regenerate", body?: object}} Replacement */
/** @typedef {{steps: Step[], replacement?: Replacement}} Change */

export class Draft {
  /** @type {Change} */
  change = { steps: [] };
  /** Cuts that were moved but not tried yet, by the node above each. @type {Map<string, Bound>} */
  moves = new Map();
  /** A version that someone else saved meanwhile. @type {{value: Tah, etag: string} | null} */
  theirs = null;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /** @param {{value: Tah, etag: string}} saved @param {() => void} onChange @param {string} route That of the TAH, or of one group. */
  constructor(saved, onChange, route) {
    this.saved = saved;
    /** The TAH as it would be. */
    this.tah = saved.value;
    this.onChange = onChange;
    this.route = route;
  }

  /** The changes, in words. */
  get summary() {
    const { steps, replacement } = this.change;
    return (replacement ? [replacement] : steps).map(({ says }) => says);
  }

  /** @param {Step} step */
  add(step) {
    return this.#inTurn(() => this.#try({ steps: [...this.change.steps, step] }));
  }

  /** Tries the cuts that were moved. One that is refused goes back. */
  settle() {
    return this.#inTurn(async () => {
      for (const [node, to] of this.moves) {
        const { steps } = this.change;
        const earlier = steps.at(-1)?.edit.move_cut?.node === node ? steps.slice(0, -1) : steps;
        const step = { says: `Start “${node}” at ${to}`, edit: { move_cut: { node, to } } };
        await this.#try({ steps: [...earlier, step] }).finally(
          () => this.moves.get(node) === to && this.moves.delete(node),
        );
      }
    });
  }

  /** @param {Replacement} replacement */
  replace(replacement) {
    return this.#inTurn(() => this.#try({ steps: [], replacement }));
  }

  undo() {
    return this.#inTurn(() => this.#try({ steps: this.change.steps.slice(0, -1) }));
  }

  discard() {
    return this.#inTurn(async () => this.#reset(await tagged("GET", this.route)));
  }

  /** Makes the changes again on the version that someone else saved. */
  rebase() {
    return this.#inTurn(async () => {
      const newest = await tagged("GET", this.route);
      this.tah = await this.#dryRun(this.change, newest);
      [this.saved, this.theirs] = [newest, null];
    });
  }

  /** Whether it was saved. If not, `theirs` says why. */
  async save() {
    await this.settle();
    await this.#inTurn(() => {
      const [route, body] = this.#request(this.change);
      const saving = tagged("POST", route, { body, etag: this.saved.etag });
      return saving.then(
        (saved) => this.#reset(saved),
        (error) => this.#conflict(error),
      );
    });
    return this.theirs == null;
  }

  /** A change that meets a newer version is kept, for `rebase`. @param {Change} change */
  async #try(change) {
    await this.#dryRun(change, this.saved).then(
      (tah) => (this.tah = tah),
      (error) => this.#conflict(error),
    );
    this.change = change;
  }

  /** @param {Change} change @param {{value: Tah, etag: string}} on @returns {Promise<Tah>} */
  async #dryRun(change, { value, etag }) {
    if (!change.steps.length && !change.replacement) return value;
    const [route, body] = this.#request(change);
    return call("POST", route, { body, etag, query: { dry_run: true } });
  }

  /** @param {Change} change @returns {[string, object | undefined]} */
  #request({ steps, replacement }) {
    if (replacement) return [`${this.route}/${replacement.verb}`, replacement.body];
    return [`${this.route}/edit`, { edits: steps.map(({ edit }) => edit) }];
  }

  /** @param {unknown} error */
  async #conflict(error) {
    if (!isStatus(error, 412)) throw error;
    this.theirs = await tagged("GET", this.route);
  }

  /** @param {{value: Tah, etag: string}} saved */
  #reset(saved) {
    [this.saved, this.tah, this.change, this.theirs] = [saved, saved.value, { steps: [] }, null];
    this.moves.clear();
  }

  /** Each change builds on the one before, however slow the server is. @param {() => Promise<void>} work */
  #inTurn(work) {
    const done = this.#queue.then(work).finally(this.onChange);
    this.#queue = done.catch(() => {});
    return done;
  }
}
