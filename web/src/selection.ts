// The weight of each stack under the chosen filters and ranges.

import type { Bucket, Model } from "./model";
import type { Range, Scale, Side } from "./state";

/** A figure for what is shown, and the same for what it is compared with. */
export interface Pair {
  value: number;
  base: number;
}

export interface Selection {
  /** Whether two sides are shown. If not, every base weight is 0. */
  compared: boolean;
  value: Float64Array;
  base: Float64Array;
  /** The stacks that have any weight. */
  stacks: Int32Array;
  total: Pair;
  /** The weights that count as 100% on each side. */
  whole: Pair;
}

/** Returns 1 for each stack that belongs to the process and the thread. */
export function filterStacks(model: Model, process: number | null, thread: number | null): Uint8Array {
  if (process === null && thread === null) return new Uint8Array(model.stackCount).fill(1);
  const passes = (stack: number) =>
    (process === null || model.at(stack, 0) === process) && (thread === null || model.at(stack, 1) === thread);
  return new Uint8Array(model.stackCount).map((_, stack) => Number(passes(stack)));
}

export function weigh(buckets: Bucket[], passing: Uint8Array, range: Range | null): Float64Array {
  const sums = new Float64Array(passing.length);
  for (const { index, stacks, weights } of buckets) {
    if (range && (index < range[0] || index >= range[1])) continue;
    for (let i = 0; i < stacks.length; i++) sums[stacks[i]] += weights[i] * passing[stacks[i]];
  }
  return sums;
}

export function sum(weights: Float64Array, only?: Uint8Array): number {
  let total = 0;
  for (let i = 0; i < weights.length; i++) if (!only || only[i]) total += weights[i];
  return total;
}

export function select(
  model: Model,
  passing: Uint8Array,
  range: Range | null,
  baseline: Range | null,
  side: Side,
  scale: Scale,
): Selection {
  const { diff } = model.data;
  let value = weigh(model.buckets[model.buckets.length - 1], passing, range);
  let base = diff || baseline ? weigh(model.buckets[0], passing, baseline) : null;
  if (base && side !== "both") [value, base] = [side === "base" ? base : value, null];
  const compared = base !== null;
  const bases = base ?? new Float64Array(value.length);
  const total = { value: sum(value), base: sum(bases) };
  const whole = { ...total };
  if (compared && scale === "amounts" && total.base > 0) {
    // Amounts are for one run or one unit of time, in percent of the base's.
    const length = (range: Range | null) => (range ? range[1] - range[0] : model.bucketCount);
    whole.value = total.base * (diff ? diff.runs[1] / diff.runs[0] : length(range) / length(baseline));
  }
  const stacks = new Int32Array(value.length).map((_, i) => i).filter((i) => value[i] + bases[i] > 0);
  return { compared, value, base: bases, stacks, total, whole };
}

/** Returns both figures as fractions of their wholes. */
export function shares(pair: Pair, { whole }: Selection): Pair {
  return { value: pair.value && pair.value / whole.value, base: pair.base && pair.base / whole.base };
}

/** Returns how much the figure rose from the base, in percentage points. */
export function change(pair: Pair, selection: Selection): number {
  const { value, base } = shares(pair, selection);
  return 100 * (value - base);
}

/** Both sides count towards a frame's size, so that what only one of them has is still seen. */
export function size(pair: Pair, selection: Selection): number {
  const { value, base } = shares(pair, selection);
  return value + base;
}
