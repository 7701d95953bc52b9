// Adds up a selection by function. A stack counts once for a function, however often that recurs.

import type { Model } from "./model";
import type { Pair, Selection } from "./selection";

export interface FunctionTotal {
  func: number;
  self: Pair;
  total: Pair;
}

export function functionTotals(model: Model, selection: Selection): FunctionTotal[] {
  const { starts, calls } = model;
  const length = model.functions.length;
  const [self, selfBase, total, totalBase] = [0, 1, 2, 3].map(() => new Float64Array(length));
  const lastStack = new Int32Array(length).fill(-1);
  for (const stack of selection.stacks) {
    const value = selection.value[stack];
    const base = selection.base[stack];
    const end = starts[stack + 1];
    for (let at = starts[stack]; at < end; at++) {
      const func = calls[at];
      if (at === end - 1) {
        self[func] += value;
        selfBase[func] += base;
      }
      if (lastStack[func] === stack) continue;
      lastStack[func] = stack;
      total[func] += value;
      totalBase[func] += base;
    }
  }
  const totals = [];
  for (let func = 0; func < length; func++) {
    if (lastStack[func] < 0) continue;
    totals.push({
      func,
      self: { value: self[func], base: selfBase[func] },
      total: { value: total[func], base: totalBase[func] },
    });
  }
  return totals;
}

export function hottest(totals: FunctionTotal[]): FunctionTotal | undefined {
  return totals.length ? totals.reduce((a, b) => (b.self.value > a.self.value ? b : a)) : undefined;
}

/** Adds each stack's weight to a key at most once. */
export class Sums<Key> extends Map<Key, Pair & { lastStack: number }> {
  add(key: Key, stack: number, selection: Selection): void {
    let sum = this.get(key);
    if (!sum) this.set(key, (sum = { value: 0, base: 0, lastStack: -1 }));
    if (sum.lastStack === stack) return;
    sum.value += selection.value[stack];
    sum.base += selection.base[stack];
    sum.lastStack = stack;
  }
}

export interface Neighbours {
  callers: Sums<number>;
  callees: Sums<number>;
  /** By `file:line`, with and without what was called from there. */
  lines: Sums<string>;
  selfLines: Sums<string>;
}

export function neighbours(model: Model, selection: Selection, func: number): Neighbours {
  const { starts, calls, frames, places } = model;
  const found: Neighbours = { callers: new Sums(), callees: new Sums(), lines: new Sums(), selfLines: new Sums() };
  const keys = new Map<number, string>();
  let stack = 0;
  for (let at = calls.indexOf(func); at >= 0; at = calls.indexOf(func, at + 1)) {
    while (starts[stack + 1] <= at) stack++;
    const first = starts[stack];
    const last = starts[stack + 1] - 1;
    if (selection.value[stack] + selection.base[stack] > 0) {
      if (at > first) found.callers.add(calls[at - 1], stack, selection);
      if (at < last) found.callees.add(calls[at + 1], stack, selection);
      const { file, line } = places[frames[at]];
      if (line === 0) continue;
      const key = keys.get(frames[at]) ?? `${file}:${line}`;
      keys.set(frames[at], key);
      found.lines.add(key, stack, selection);
      if (at === last) found.selfLines.add(key, stack, selection);
    }
  }
  return found;
}
