// The colours of the canvases. The style sheet has those that depend on the theme.

import type { Model } from "./model";

type Rgb = readonly number[];

const SHADES = 7;

export const RISE: Rgb = [240, 95, 85];
export const FALL: Rgb = [80, 150, 245];
export const STEADY: Rgb = [214, 216, 222];
export const MATCH: Rgb = [245, 125, 225];

export function css(color: Rgb): string {
  return `rgb(${color.map(Math.round).join(" ")})`;
}

function mix(from: Rgb, to: Rgb, share: number): Rgb {
  return from.map((channel, i) => channel + (to[i] - channel) * share);
}

export function categoryColor(model: Model, func: number): string {
  return css(model.legend[model.functions[func].category].color);
}

/** Returns each function's colour. The shade varies by the name, so that neighbours can be told apart. */
export function frameColors(model: Model): string[] {
  // A canvas draws faster with few distinct colours, since it remembers those that it has parsed.
  const shades = model.legend.map(({ color }) =>
    Array.from({ length: SHADES }, (_, shade) => css(mix(color, [255, 255, 255], 0.06 * shade))),
  );
  return model.functions.map(({ name, category }) => {
    let hash = 0;
    for (let i = Math.max(0, name.length - 16); i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
    return shades[category][hash % SHADES];
  });
}

/** Both are shares. A frame that is small on both sides stays pale, since its change is mostly noise. */
export function changeColor(value: number, base: number): string {
  const change = (value - base) / (value + base + 0.01);
  return css(mix(STEADY, change > 0 ? RISE : FALL, Math.min(1, Math.round(29 * Math.abs(change)) / 16)));
}

export function themeColor(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Returns the heat map's colours, from the least to the most. */
export function heatColors(): string[] {
  const stops = [0, 1, 2].map((stop) => themeColor(`heat-${stop}`).trim().split(/\s+/).map(Number));
  const half = (from: Rgb, to: Rgb) => Array.from({ length: 16 }, (_, i) => css(mix(from, to, i / 15)));
  return [...half(stops[0], stops[1]), ...half(stops[1], stops[2])];
}
