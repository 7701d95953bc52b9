// Unpacks the data that src/format/html writes into the page.

export interface LegendEntry {
  name: string;
  color: [number, number, number];
}

export interface StoredProfile {
  type: string;
  unit: string;
  frequency_hz: number | null;
  start_ns: number | null;
  duration_ns: number | null;
  labels: [string, string][];
  threads: boolean;
  warnings: string[];
  unfiltered_total: number | null;
  description: string;
  weight_name: string;
  weight_ns: number | null;
  strings: string[];
  frames: Record<"name" | "kind" | "file" | "line" | "binary" | "category", number[]>;
  stacks: number[];
  bucket_ms: number | null;
  buckets: { index: number; stacks: number[]; weights: number[] }[];
}

interface Change {
  base: number;
  new: number;
  change: number;
  interval: [number, number];
}

export interface Finding {
  function: string;
  measure: "self" | "total";
  self: Change;
  total: Change;
}

export interface Findings {
  threshold: number;
  base: { lost: number };
  new: { lost: number };
  regressions: Finding[];
  improvements: Finding[];
  displaced: Finding[];
  warnings: string[];
}

export interface PageData {
  title: string;
  generator: string;
  legend: LegendEntry[];
  /** One profile, or the base and the new side of a diff. */
  profiles: StoredProfile[];
  diff: { runs: [number, number]; absolute: boolean; findings: Findings } | null;
}

export async function decode(base64: string): Promise<PageData> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const json = new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(json).json()) as PageData;
}

/** Stack `s` has the frames from `starts[s]` up to `starts[s + 1]`, root first. */
export interface Stacks {
  starts: Int32Array;
  frames: Int32Array;
}

/**
 * The callees that each caller has had so far. They share one array, which is faster than an
 * array for each caller. A list moves to the end whenever it has doubled.
 */
class Callees {
  private readonly starts: Int32Array;
  private readonly lengths: Int32Array;
  private pool = new Int32Array(1024);
  private used = 0;

  constructor(callers: number) {
    this.starts = new Int32Array(callers);
    this.lengths = new Int32Array(callers);
  }

  frameOf(caller: number, code: number): number {
    const length = this.lengths[caller];
    if (code < length) return this.pool[this.starts[caller] + code];
    if ((length & (length - 1)) === 0) this.move(caller, length);
    this.lengths[caller]++;
    return (this.pool[this.starts[caller] + length] = code - length);
  }

  private move(caller: number, length: number): void {
    const end = this.used + Math.max(1, 2 * length);
    if (end > this.pool.length) {
      const larger = new Int32Array(2 * end);
      larger.set(this.pool);
      this.pool = larger;
    }
    const start = this.starts[caller];
    for (let i = 0; i < length; i++) this.pool[this.used + i] = this.pool[start + i];
    this.starts[caller] = this.used;
    this.used = end;
  }
}

/** Reverses `pack` in src/format/html/stacks.rs, and numbers each profile's frames after the last's. */
export function unpackStacks(profiles: StoredProfile[]): Stacks {
  const ends = [0];
  for (const { stacks: codes } of profiles) {
    for (let at = 0; at < codes.length; at += 2 + codes[at + 1]) {
      ends.push(ends[ends.length - 1] + codes[at] + codes[at + 1]);
    }
  }
  const stacks = { starts: new Int32Array(ends), frames: new Int32Array(ends[ends.length - 1]) };
  let stack = 0;
  let firstFrame = 0;
  for (const { stacks: codes, frames } of profiles) {
    const callees = new Callees(frames.name.length + 1);
    for (let at = 0; at < codes.length; at += 2 + codes[at + 1]) {
      unpackStack(stacks, stack++, codes, at, callees, firstFrame);
    }
    firstFrame += frames.name.length;
  }
  return stacks;
}

function unpackStack(into: Stacks, stack: number, codes: number[], at: number, callees: Callees, firstFrame: number) {
  const { starts, frames } = into;
  const start = starts[stack];
  const shared = codes[at];
  for (let i = 0; i < shared; i++) frames[start + i] = frames[starts[stack - 1] + i];
  let frame = shared > 0 ? frames[start + shared - 1] - firstFrame : -1;
  for (let i = 0; i < codes[at + 1]; i++) {
    frame = callees.frameOf(frame + 1, codes[at + 2 + i]);
    frames[start + shared + i] = firstFrame + frame;
  }
}
