// Shows a pair of weights, in words or in the cells of a table.

import { categoryColor } from "./colors";
import { button, el, swatch } from "./dom";
import type { Model } from "./model";
import { type Pair, type Selection, change, shares } from "./selection";
import { amount, fullAmount, percent, points, shortName } from "./text";

export function describe(pair: Pair, model: Model, selection: Selection): string {
  const share = percent(pair.value, selection.whole.value);
  if (!selection.compared) return `${share} · ${fullAmount(pair.value, model.main)}`;
  return `${percent(pair.base, selection.whole.base)} → ${share} (${points(change(pair, selection))})`;
}

export function shareCell(pair: Pair, selection: Selection): HTMLElement {
  const share = percent(pair.value, selection.whole.value);
  if (selection.compared) {
    return el("td", "number", el("span", "muted", `${percent(pair.base, selection.whole.base)} → `), share);
  }
  const cell = el("td", "number bar", share);
  cell.style.setProperty("--share", `${100 * shares(pair, selection).value}%`);
  return cell;
}

/** Returns a cell for the share, and one for the amount or the change. */
export function cells(pair: Pair, model: Model, selection: Selection): HTMLElement[] {
  const second = selection.compared
    ? changeCell(change(pair, selection))
    : el("td", "number muted", amount(pair.value, model.main));
  return [shareCell(pair, selection), second];
}

export function changeCell(change: number): HTMLElement {
  const text = points(change);
  return el("td", `number ${text === "0" ? "muted" : change > 0 ? "rise" : "fall"}`, text);
}

/** Returns a cell with the function's name, which chooses it when pressed. */
export function nameCell(model: Model, func: number, choose: () => void): HTMLElement {
  const { name } = model.functions[func];
  const link = button("name", choose, swatch(categoryColor(model, func)), shortName(name));
  link.title = name;
  return el("td", "wide", link);
}
