// Shows the chosen function's callers, callees and hottest lines.

import { type Child, el, fill, part } from "./dom";
import { cells, describe, nameCell } from "./figures";
import type { Model } from "./model";
import { type Pair, type Selection, size } from "./selection";
import type { Update } from "./state";
import { count, percent } from "./text";
import { type FunctionTotal, neighbours } from "./totals";

/** A longer list is folded after this many rows. */
const OPEN_ROWS = 6;
const MAX_ROWS = 200;

export function showDetails(model: Model, selection: Selection, chosen: FunctionTotal | undefined, update: Update) {
  const panel = part("details");
  if (!chosen) {
    const hint = "The chosen function has no samples here. Choose another in the graph or the table.";
    return fill(panel, el("p", "muted", hint));
  }
  const { name, category, binary } = model.functions[chosen.func];
  const { callers, callees, lines, selfLines } = neighbours(model, selection, chosen.func);

  function list<Key>(id: string, title: string, sums: Map<Key, Pair>, none: string, label: (key: Key) => Child) {
    const sorted = [...sums].sort(([, a], [, b]) => size(b, selection) - size(a, selection));
    const table = (from: number, end: number) => {
      const rows = sorted.slice(from, end);
      return el("table", "", ...rows.map(([key, pair]) => el("tr", "", ...cells(pair, model, selection), label(key))));
    };
    const section = el("section", "", el("h3", "", title), sums.size ? table(0, OPEN_ROWS) : el("p", "muted", none));
    section.id = id;
    if (sums.size > OPEN_ROWS) {
      const more = el("details", "", el("summary", "", `${count(sums.size - OPEN_ROWS)} more`));
      const unlisted = sums.size > MAX_ROWS && el("p", "muted", `${count(sums.size - MAX_ROWS)} are not listed.`);
      const unfold = () => more.append(el("div", "", table(OPEN_ROWS, MAX_ROWS), unlisted));
      more.addEventListener("toggle", unfold, { once: true });
      section.append(more);
    }
    return section;
  }
  const link = (func: number) =>
    nameCell(model, func, () => {
      update({ chosen: func });
      panel.focus();
    });
  const place = (key: string) => {
    const self = selfLines.get(key)?.value;
    const note = self ? el("span", "muted", ` self ${percent(self, selection.whole.value)}`) : null;
    const cell = el("td", "wide", el("span", "code", key.slice(key.lastIndexOf("/") + 1)), note);
    cell.title = key;
    return cell;
  };
  const figure = (title: string, pair: Pair) => el("div", "", el("b", "", title), describe(pair, model, selection));
  fill(
    panel,
    el("h2", "code", name),
    el("p", "muted", [model.legend[category].name, binary].filter(Boolean).join(" · ")),
    el("div", "figures", figure("Self ", chosen.self), figure("Total ", chosen.total)),
    list("callers", "Callers", callers, "It is a root.", link),
    list("callees", "Callees", callees, "It called nothing that was sampled.", link),
    list("lines", "Hottest lines", lines, "The profile has no line numbers for it.", place),
  );
}
