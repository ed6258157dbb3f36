// The unsaved changes to a TAH. The server makes each one in a dry run, so what is drawn is what a
// save would store.

import { call, isStatus, Problem, tagged } from "../lib/api.js";
import { resource } from "../lib/follow.js";
import { sentence } from "../lib/format.js";
import { outline } from "./changes.js";
import { address, walk } from "./nodes.js";
import { moveCut, stepOn } from "./steps.js";

/** @import { Bound, Tah, TahNode } from "../lib/types.js" */
/** @import { Step } from "./steps.js" */
/** @typedef {{says: string, verb: "rollback" | "regenerate", body?: object}} Replacement */
/** @typedef {{steps: Step[], replacement?: Replacement}} Change */
/** @typedef {{value: Tah, etag: string}} Version */

export class Draft {
  /** @type {Change} */
  change = { steps: [] };
  /** Cuts that were moved but not tried yet, by the node above each. @type {Map<string, Bound>} */
  moves = new Map();
  /** A version that someone else saved meanwhile. @type {Version | null} */
  theirs = null;
  /** The steps that did not fit a newer version, each with why. @type {string[]} */
  leftOut = [];
  isDeleted = false;
  /** A save that got no answer, so that the next version may be ours. @type {{change: Change, tah: Tah} | null} */
  #unanswered = null;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /**
   * @param {Version} saved @param {string} route That of the TAH, or of one group.
   * @param {{onChange: () => void, onSaved: (version: number) => void}} listener
   */
  constructor(saved, route, listener) {
    this.saved = saved;
    /** The TAH as it would be. */
    this.tah = saved.value;
    this.route = route;
    this.listener = listener;
  }

  /** The changes, in words. */
  get summary() {
    const { steps, replacement } = this.change;
    return (replacement ? [replacement] : steps).map(({ says }) => says);
  }

  get isUnsaved() {
    return this.summary.length + this.moves.size > 0;
  }

  /** @param {Step} step Its nodes may have been chosen before the tree last changed. */
  add(step) {
    return this.#inTurn(() =>
      this.#try({ steps: [...this.change.steps, stepOn(step, rootOf(this.tah))] }),
    );
  }

  /** Tries the cuts that were moved. One that is refused goes back. */
  settle() {
    return this.#inTurn(async () => {
      const places = walk(rootOf(this.tah));
      for (const [node, to] of this.moves) {
        try {
          const place = places.find((it) => address(it) === node);
          if (place) await this.#move(stepOn(moveCut(place, to), rootOf(this.tah)));
        } finally {
          if (this.moves.get(node) === to) this.moves.delete(node);
        }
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

  /** Makes the changes again on the newest version. @param {Change} [change] */
  rebase(change) {
    return this.#inTurn(async () =>
      this.#replay(change ?? this.change, await tagged("GET", this.route)),
    );
  }

  /** If someone else has saved first, `theirs` says so. */
  async save() {
    await this.settle();
    await this.#inTurn(async () => {
      const { change, tah } = this;
      if (this.theirs || !this.summary.length) return;
      const [route, body] = this.#request(change);
      try {
        this.#reset(await tagged("POST", route, { body, etag: this.saved.etag }));
        this.listener.onSaved(this.saved.value.version);
      } catch (error) {
        if ([0, 502, 504].some((it) => isStatus(error, it))) this.#unanswered = { change, tah };
        if (!isStatus(error, 412)) throw error;
        await this.#meet(await resource(this.route)());
      }
    });
  }

  /** Takes in a reading of what is stored, which may be from before our last save. @param {Version | null} read */
  see(read) {
    return this.#inTurn(async () => {
      const { version, created_at: made } = (this.theirs ?? this.saved).value;
      const isOld = read && read.value.created_at === made && read.value.version <= version;
      if (!isOld || this.isDeleted) await this.#meet(read);
    });
  }

  /** @param {Version | null} newest */
  async #meet(newest) {
    this.isDeleted = !newest;
    if (!newest) return;
    const [sent, own] = [this.#unanswered?.change, await this.#ownVersion(newest.value)];
    this.#unanswered = null;
    if (sent && own) {
      const steps = this.change.steps.filter((step) => !sent.steps.includes(step));
      const { replacement } = this.change;
      this.change = {
        steps,
        replacement: replacement === sent.replacement ? undefined : replacement,
      };
      this.listener.onSaved(own.version);
      if (own === newest.value) return this.#replay(this.change, newest);
    }
    if (this.isUnsaved) this.theirs = newest;
    else this.#reset(newest);
  }

  /** The version that an unanswered save has made, if it did. @param {Tah} newest */
  async #ownVersion(newest) {
    if (!this.#unanswered) return null;
    const [{ change, tah }, { version, origin }] = [this.#unanswered, this.saved.value];
    const query = { after: version, limit: 1 };
    /** A group has no versions of its own. @type {Tah | undefined} */
    const next =
      origin || newest.version <= version + 1
        ? newest
        : (await call("GET", `${this.route}/versions`, { query })).items[0];
    // The rows may have changed since a regeneration's dry run.
    const isOwn =
      change.replacement?.verb === "regenerate"
        ? next?.generated
        : next && outline(next.root) === outline(tah.root);
    return isOwn ? next : null;
  }

  /** Each step goes to the nodes that it was made for, or is left out. @param {Change} change @param {Version} base */
  async #replay({ steps: wanted, replacement }, base) {
    /** @type {[Step[], string[]]} */
    const [steps, leftOut] = [[], []];
    let tah = await this.#dryRun({ steps, replacement }, base);
    for (const old of wanted) {
      try {
        const step = stepOn(old, rootOf(tah));
        tah = await this.#dryRun({ steps: [...steps, step] }, base);
        steps.push(step);
      } catch (error) {
        const isUnfit = !(error instanceof Problem) || [409, 422].includes(error.status);
        if (!isUnfit) throw error;
        leftOut.push(`${old.says}. ${sentence(error)}`);
      }
    }
    Object.assign(this, {
      saved: base,
      theirs: null,
      tah,
      leftOut,
      change: { steps, replacement },
    });
  }

  /** Moves of one cut in a row are one step. @param {Step} step */
  #move(step) {
    const [{ steps }, last] = [this.change, this.change.steps.at(-1)];
    const isSameCut = last?.verb === step.verb && last.how.node === step.how.node;
    if (!isSameCut || this.#unanswered) return this.#try({ steps: [...steps, step] });
    return this.#try({
      steps: [...steps.slice(0, -1), { ...last, says: step.says, how: step.how }],
    });
  }

  /** A change that meets a newer version is kept, for `rebase`. @param {Change} change */
  async #try(change) {
    try {
      [this.tah, this.change] = [await this.#dryRun(change, this.saved), change];
    } catch (error) {
      if (!isStatus(error, 412)) throw error;
      this.change = change;
      await this.#meet(await resource(this.route)());
    }
  }

  /** @param {Change} change @param {Version} on @returns {Promise<Tah>} */
  async #dryRun(change, { value, etag }) {
    if (!change.steps.length && !change.replacement) return value;
    const [route, body] = this.#request(change);
    return call("POST", route, { body, etag, query: { dry_run: true } });
  }

  /** @param {Change} change @returns {[string, object | undefined]} */
  #request({ steps, replacement }) {
    if (replacement) return [`${this.route}/${replacement.verb}`, replacement.body];
    return [`${this.route}/edit`, { edits: steps.map(({ verb, how }) => ({ [verb]: how })) }];
  }

  /** @param {Version} saved */
  #reset(saved) {
    [this.saved, this.tah, this.change] = [saved, saved.value, { steps: [] }];
    [this.theirs, this.leftOut, this.#unanswered] = [null, [], null];
    this.moves.clear();
  }

  /** Each change builds on the one before, however slow the server is. @param {() => Promise<void>} work */
  #inTurn(work) {
    const done = this.#queue.then(work).finally(this.listener.onChange);
    this.#queue = done.catch(() => {});
    return done;
  }
}

/** @param {Tah} tah @returns {TahNode} */
function rootOf({ root }) {
  if (!root) throw new Error("it has no tree of its own now");
  return root;
}
