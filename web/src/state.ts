// All that the reader chose, and its form in the URL's fragment.

import type { Model } from "./model";

/** From the first bucket up to, but not including, the second. */
export type Range = readonly [number, number];

const SORT_KEYS = ["self", "total", "name", "self-change", "total-change"] as const;
export type SortKey = (typeof SORT_KEYS)[number];
const SIDES = ["both", "base", "new"] as const;
export type Side = (typeof SIDES)[number];
const SCALES = ["shares", "amounts"] as const;
export type Scale = (typeof SCALES)[number];
export const THEMES = ["auto", "light", "dark"] as const;

export interface State {
  search: string;
  inverted: boolean;
  /** The functions on the way to the frame that fills the graph's width. */
  zoom: readonly number[];
  chosen: number | null;
  process: number | null;
  thread: number | null;
  range: Range | null;
  /** The range with which `range` is compared. */
  baseline: Range | null;
  side: Side;
  scale: Scale;
  /** `null` sorts by self time, or by its change in a comparison. */
  sort: SortKey | null;
  reversed: boolean;
  theme: (typeof THEMES)[number];
}

/** Changes the state. Unless `replace` is set, the browser's Back button undoes the change. */
export type Update = (change: Partial<State>, replace?: boolean) => void;

function defaultScale(model: Model): Scale {
  return model.data.diff?.absolute ? "amounts" : "shares";
}

/** Returns the buckets that a span of seconds touches, or `null` if it touches none. */
export function rangeOfSeconds(model: Model, from: number, until: number): Range | null {
  const buckets = (seconds: number) => Math.round(seconds * 1000) / (model.main.bucket_ms ?? 1);
  const first = Math.max(0, Math.floor(buckets(from)));
  const end = Math.min(model.bucketCount, Math.ceil(buckets(until)));
  return first < end ? [first, end] : null;
}

export function secondsOf(model: Model, bucket: number): number {
  return (bucket * (model.main.bucket_ms ?? 0)) / 1000;
}

/** A value that makes no sense for this page gets its default. */
export function parse(fragment: string, model: Model): State {
  const keys = new URLSearchParams(fragment.replace(/^#/, ""));
  const oneOf = <T extends string>(key: string, values: readonly T[]) => values.find((it) => it === keys.get(key));
  const func = (text: string | null) =>
    text !== null && /^\d+$/.test(text) && Number(text) < model.functions.length ? Number(text) : null;
  const range = (key: string) => {
    const [from, until] = (keys.get(key) ?? "").split("-").map(parseFloat);
    return rangeOfSeconds(model, from, until);
  };
  return {
    search: keys.get("search") ?? "",
    inverted: keys.has("inverted"),
    zoom: (keys.get("zoom") ?? "").split(".").flatMap((text) => func(text) ?? []),
    chosen: func(keys.get("function")),
    process: func(keys.get("process")),
    thread: func(keys.get("thread")),
    range: range("range"),
    baseline: range("baseline"),
    side: oneOf("side", SIDES) ?? "both",
    scale: oneOf("scale", SCALES) ?? defaultScale(model),
    sort: oneOf("sort", SORT_KEYS) ?? null,
    reversed: keys.has("reversed"),
    theme: oneOf("theme", THEMES) ?? "auto",
  };
}

export function format(state: State, model: Model): string {
  const range = (range: Range | null) => range?.map((bucket) => secondsOf(model, bucket)).join("-");
  const values = {
    search: state.search,
    inverted: state.inverted && 1,
    zoom: state.zoom.join("."),
    function: state.chosen,
    process: state.process,
    thread: state.thread,
    range: range(state.range),
    baseline: range(state.baseline),
    side: state.side !== "both" && state.side,
    scale: state.scale !== defaultScale(model) && state.scale,
    sort: state.sort,
    reversed: state.reversed && 1,
    theme: state.theme !== "auto" && state.theme,
  };
  const keys = new URLSearchParams();
  for (const [key, value] of Object.entries(values)) {
    if (value || value === 0) keys.set(key, String(value));
  }
  return keys.toString();
}
