// Spells names and figures.

import type { StoredProfile } from "./data";

/** Shows the characters that would hide in a name or reorder it. Several scripts need the joiners. */
export function printable(text: string): string {
  const escape = (c: string) => `\\u{${(c.codePointAt(0) ?? 0).toString(16)}}`;
  return text.replace(/(?![\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escape);
}

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

export function count(value: number): string {
  return WHOLE.format(value);
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(part: number, whole: number): string {
  if (part === 0 || whole === 0) return "0%";
  const value = (100 * part) / whole;
  return value < 0.01 ? "<0.01%" : `${value.toFixed(value < 0.995 ? 2 : 1)}%`;
}

/** Spells a difference of two percentages. */
export function points(value: number): string {
  const digits = Math.abs(value).toFixed(Math.abs(value) < 1 ? 2 : 1);
  return Number(digits) === 0 ? "0" : (value > 0 ? "+" : "−") + digits;
}

export function duration(ns: number): string {
  const units = [
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
  ] as const;
  const [size, unit] = units.find(([size]) => ns >= size) ?? [1, "ns"];
  const value = ns / size;
  return `${value >= 100 || size === 1 ? count(value) : value.toPrecision(3)} ${unit}`;
}

/** Spells a weight briefly, as time if it is time. */
export function amount(weight: number, profile: StoredProfile): string {
  if (weight === 0) return "0";
  return profile.weight_ns === null ? count(weight) : duration(weight * profile.weight_ns);
}

/** Spells a weight exactly, and also as time if it is time. */
export function fullAmount(weight: number, profile: StoredProfile): string {
  const exact = `${count(weight)} ${weight === 1 ? profile.weight_name.replace(/^samples/, "sample") : profile.weight_name}`;
  return profile.weight_ns === null || weight === 0 ? exact : `${exact} (${amount(weight, profile)})`;
}

/** Drops the directories from a name such as `f (/srv/app/a.py)`, and the package from Java's or Go's. */
export function shortName(name: string): string {
  if (name.endsWith(")") && name.includes(" (")) return name.replace(/ \([^(]*\//, " (");
  if (/^[\w.-]+\//.test(name)) return name.replace(/^(?:[\w.-]+\/)+/, "");
  return name.replace(/^(?:[a-z][a-z\d_]*\.)+(?=[A-Z][\w$]*\.)/, "");
}
