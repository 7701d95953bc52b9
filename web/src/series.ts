// Adds up weights by time for the heat map, and chooses the functions that get a row in it.

import type { Model } from "./model";

export interface Series {
  label: string;
  /** The function that a click on the label chooses. */
  func: number | null;
  /** The weight in each bucket. */
  weights: Float64Array;
}

const HOTTEST_ROWS = 4;
const ROWS = 7;
/** A burst is looked for in this many neighbouring buckets. */
const BURST_BUCKETS = 3;

/** Adds up the stacks that both `passing` and `only` have. */
export function overTime(model: Model, passing: Uint8Array, only = passing): Float64Array {
  const sums = new Float64Array(model.bucketCount);
  for (const { index, stacks, weights } of model.buckets[0]) {
    for (let i = 0; i < stacks.length; i++) if (passing[stacks[i]] && only[stacks[i]]) sums[index] += weights[i];
  }
  return sums;
}

/** A blocked thread always ends in the scheduler, so the last frame outside the kernel says more. */
function leafOf(model: Model, stack: number, skipKernel: boolean): number {
  for (let depth = 0; skipKernel; depth++) {
    const func = model.fromLeaf(stack, depth);
    if (func < 0 || model.isOwner(func)) break;
    if (!/_\[k\]$|^\[(blocked|runnable)\]$/.test(model.functions[func].label)) return func;
  }
  return model.fromLeaf(stack, 0);
}

/**
 * Returns the self weights of the hottest functions, and of those with the largest bursts. A brief
 * spike then gets a row although its share of the whole is small, even if the total stays level.
 */
export function functionSeries(model: Model, passing: Uint8Array): Series[] {
  const skipKernel = model.main.type === "offcpu" || model.main.type === "wall";
  const leaves = new Int32Array(model.stackCount).map((_, stack) =>
    passing[stack] ? leafOf(model, stack, skipKernel) : -1,
  );
  const buckets = model.buckets[0];
  const [total, recent, peak] = [0, 1, 2].map(() => new Float64Array(model.functions.length));
  const each = (bucket: number, visit: (func: number, weight: number) => void) => {
    const { stacks, weights } = buckets[bucket];
    for (let i = 0; i < stacks.length; i++) if (leaves[stacks[i]] >= 0) visit(leaves[stacks[i]], weights[i]);
  };
  for (let bucket = 0, oldest = 0; bucket < buckets.length; bucket++) {
    while (buckets[oldest].index <= buckets[bucket].index - BURST_BUCKETS) {
      each(oldest++, (func, weight) => (recent[func] -= weight));
    }
    each(bucket, (func, weight) => {
      total[func] += weight;
      peak[func] = Math.max(peak[func], (recent[func] += weight));
    });
  }
  const burst = (func: number) => peak[func] - (total[func] * BURST_BUCKETS) / model.bucketCount;
  const ranked = [...total.keys()].filter((func) => total[func] > 0).sort((a, b) => total[b] - total[a]);
  const bursts = ranked.slice(HOTTEST_ROWS).sort((a, b) => burst(b) - burst(a));
  const rows = new Map<number, Series>();
  for (const func of [...ranked.slice(0, HOTTEST_ROWS), ...bursts].slice(0, ROWS)) {
    rows.set(func, { label: model.functions[func].name, func, weights: new Float64Array(model.bucketCount) });
  }
  buckets.forEach(({ index }, bucket) => {
    each(bucket, (func, weight) => {
      const row = rows.get(func);
      if (row) row.weights[index] += weight;
    });
  });
  return [...rows.values()];
}
