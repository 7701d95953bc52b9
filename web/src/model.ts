// The page's profiles as flat arrays. Frames that differ only in their line are one function.

import { type LegendEntry, type PageData, type StoredProfile, unpackStacks } from "./data";
import { printable } from "./text";

export interface Func {
  name: string;
  /** The name as folded text spells it, with `_[k]` or `_[j]`. Searches run on this. */
  label: string;
  /** A position in the model's legend. */
  category: number;
  binary: string;
}

/** The weights of one profile in one span of time. */
export interface Bucket {
  index: number;
  stacks: Int32Array;
  weights: number[];
}

export const LOST = "[lost]";
export const TRUNCATED = "[truncated]";
const SUFFIXES = ["", "_[k]", "_[j]"];
const OWNER: LegendEntry = { name: "process or thread", color: [200, 205, 215] };

export class Model {
  readonly functions: Func[] = [];
  readonly legend: LegendEntry[];
  /** Stack `s` has the entries of `frames` and `calls` from `starts[s]` up to `starts[s + 1]`. */
  readonly starts: Int32Array;
  readonly frames: Int32Array;
  /** The function of each entry of `frames`. */
  readonly calls: Int32Array;
  /** The source file and line of each frame. The file is empty if unknown. */
  readonly places: { file: string; line: number }[] = [];
  /** The buckets of each profile. */
  readonly buckets: Bucket[][] = [];
  /** The profile, or the new side of a diff. */
  readonly main: StoredProfile;
  readonly hasThreads: boolean;
  /** The number of buckets on the time axis, which is 0 without one. */
  readonly bucketCount: number;
  private readonly ids = new Map<string, number>();

  constructor(readonly data: PageData) {
    const { profiles } = data;
    this.main = profiles[profiles.length - 1];
    this.legend = [...data.legend, OWNER];
    this.hasThreads = profiles.every((profile) => profile.threads);
    ({ starts: this.starts, frames: this.frames } = unpackStacks(profiles));
    this.calls = this.nameFrames();

    let firstStack = 0;
    for (const profile of profiles) {
      let end = firstStack;
      const buckets = profile.buckets.map(({ index, stacks: steps, weights }) => {
        let stack = firstStack;
        const stacks = new Int32Array(steps.length);
        steps.forEach((step, i) => (stacks[i] = stack += step));
        end = Math.max(end, stack + 1);
        return { index, stacks, weights };
      });
      this.buckets.push(buckets);
      // Every stored stack has weight, so some bucket has the profile's last one.
      firstStack = end;
    }

    const { bucket_ms, duration_ns, buckets } = this.main;
    const filled = (buckets.at(-1)?.index ?? -1) + 1;
    const recorded = Math.floor((duration_ns ?? 0) / 1e6 / (bucket_ms ?? 1));
    this.bucketCount = bucket_ms === null ? 0 : Math.max(filled, Math.min(recorded, 100_000));
  }

  get stackCount(): number {
    return this.starts.length - 1;
  }

  /** Returns the function at `depth` from the root, or -1 if the stack is not so deep. */
  at(stack: number, depth: number): number {
    const at = this.starts[stack] + depth;
    return at < this.starts[stack + 1] ? this.calls[at] : -1;
  }

  /** Returns the function at `depth` from the leaf, or -1 if the stack is not so deep. */
  fromLeaf(stack: number, depth: number): number {
    const at = this.starts[stack + 1] - 1 - depth;
    return at >= this.starts[stack] ? this.calls[at] : -1;
  }

  /** Whether this stands for a process or a thread. */
  isOwner(func: number): boolean {
    return this.functions[func].category === this.legend.length - 1;
  }

  find(label: string): number | undefined {
    return this.ids.get(`f${label}`) ?? this.ids.get(`o${label}`);
  }

  /** Returns 1 for each stack that has a function for which `marked` is not 0. */
  stacksWith(marked: Uint8Array): Uint8Array {
    const { starts, calls } = this;
    const found = new Uint8Array(this.stackCount);
    for (let stack = 0; stack < found.length; stack++) {
      for (let at = starts[stack]; at < starts[stack + 1] && !found[stack]; at++) {
        found[stack] = marked[calls[at]];
      }
    }
    return found;
  }

  /** Returns 1 for each stack that has `func`. */
  stacksOf(func: number): Uint8Array {
    const marked = new Uint8Array(this.functions.length);
    marked[func] = 1;
    return this.stacksWith(marked);
  }

  private nameFrames(): Int32Array {
    const named: Func[] = [];
    for (const profile of this.data.profiles) {
      const [strings, columns] = [profile.strings.map(printable), profile.frames];
      columns.name.forEach((id, i) => {
        const name = strings[id] || "[unknown]";
        const label = name + SUFFIXES[columns.kind[i]];
        named.push({ name, label, category: columns.category[i], binary: strings[columns.binary[i]] });
        this.places.push({ file: strings[columns.file[i]], line: columns.line[i] });
      });
    }
    const { starts, frames } = this;
    const calls = new Int32Array(frames.length);
    const [asCode, asOwner] = [0, 1].map(() => new Int32Array(named.length).fill(-1));
    for (let stack = 0; stack < this.stackCount; stack++) {
      const start = starts[stack];
      const end = starts[stack + 1];
      const firstCode = start + (this.hasThreads ? 2 : 1);
      for (let at = start; at < end; at++) {
        const frame = frames[at];
        const known = at < firstCode ? asOwner : asCode;
        if (known[frame] < 0) known[frame] = this.intern(named[frame], at < firstCode);
        calls[at] = known[frame];
      }
    }
    return calls;
  }

  private intern(func: Func, atRoot: boolean): number {
    const isOwner = atRoot && func.name !== LOST && func.name !== TRUNCATED;
    const key = (isOwner ? "o" : "f") + func.label;
    let id = this.ids.get(key);
    if (id === undefined) {
      id = this.functions.push(isOwner ? { ...func, category: this.legend.length - 1 } : func) - 1;
      this.ids.set(key, id);
    }
    return id;
  }
}
