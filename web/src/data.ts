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

/** Reverses `pack` in src/format/html/stacks.rs, and numbers each profile's frames after the last's. */
export function unpackStacks(profiles: StoredProfile[]): Stacks {
  const starts = [0];
  let end = 0;
  for (const { stacks: codes } of profiles) {
    for (let at = 0; at < codes.length; at += 2 + codes[at + 1]) {
      end += codes[at] + codes[at + 1];
      starts.push(end);
    }
  }
  const frames = new Int32Array(end);
  let [stack, firstFrame] = [0, 0];
  for (const profile of profiles) {
    const codes = profile.stacks;
    const callees = Array.from({ length: profile.frames.name.length + 1 }, (): number[] => []);
    for (let at = 0; at < codes.length; stack++) {
      const [start, shared] = [starts[stack], codes[at]];
      if (shared > 0) frames.copyWithin(start, starts[stack - 1], starts[stack - 1] + shared);
      at += 2;
      for (let i = start + shared; i < starts[stack + 1]; i++) {
        const known = callees[i === start ? 0 : frames[i - 1] - firstFrame + 1];
        const code = codes[at++];
        const frame = code < known.length ? known[code] : code - known.length;
        if (code >= known.length) known.push(frame);
        frames[i] = firstFrame + frame;
      }
    }
    firstFrame += profile.frames.name.length;
  }
  return { starts: Int32Array.from(starts), frames };
}
