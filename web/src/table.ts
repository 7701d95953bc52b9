// The sortable table of functions.

import { button, el, fill, part } from "./dom";
import { cells, nameCell } from "./figures";
import type { Model } from "./model";
import { type Selection, change } from "./selection";
import type { SortKey, Update } from "./state";
import { count, counted, shortName } from "./text";
import type { FunctionTotal } from "./totals";

/** This many rows are added at a time, since a profile can have a hundred thousand. */
const PAGE_ROWS = 100;

export class FunctionTable {
  private readonly body = part("function-rows");
  private readonly rows = new Map<number, HTMLElement>();
  private chosen: number | null = null;

  constructor(
    private readonly model: Model,
    private readonly update: Update,
  ) {
    this.body.addEventListener("keydown", (event) => {
      const row = event.target instanceof Element ? event.target.closest("tr") : null;
      const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      const link = next.querySelector("button");
      link?.focus();
      if (link?.className === "name") link.click();
    });
  }

  show(
    totals: FunctionTotal[],
    selection: Selection,
    matches: Uint8Array | null,
    sort: SortKey | null,
    reversed: boolean,
  ): void {
    const { model } = this;
    const { compared } = selection;
    const fits = sort !== null && (compared || !sort.endsWith("change"));
    const key = fits ? sort : compared ? "self-change" : "self";
    const figure = (row: FunctionTotal): number | string => {
      if (key === "name") return shortName(model.functions[row.func].name).toLowerCase();
      const pair = key.startsWith("self") ? row.self : row.total;
      return -(key.endsWith("change") ? change(pair, selection) : pair.value);
    };
    const listed = totals.filter(({ func }) => matches?.[func] !== 0).map((row) => ({ row, by: figure(row) }));
    listed.sort((a, b) => (a.by < b.by ? -1 : a.by > b.by ? 1 : b.row.total.value - a.row.total.value));
    if (reversed) listed.reverse();

    const heading = (text: string, own: SortKey, columns = 1) => {
      const sortBy = () => {
        this.update({ sort: own, reversed: own === key && !reversed });
        part(`sort-${own}`).focus();
      };
      const control = button("", sortBy, text);
      const cell = el("th", own === "name" ? "wide" : "number", control);
      [control.id, cell.colSpan] = [`sort-${own}`, columns];
      if (own === key) cell.setAttribute("aria-sort", reversed === (own === "name") ? "descending" : "ascending");
      return cell;
    };
    const headings = (text: string, own: "self" | "total") =>
      compared ? [heading(text, own), heading("Change", `${own}-change`)] : [heading(text, own, 2)];
    fill(
      part("function-head"),
      ...headings("Self", "self"),
      ...headings("Total", "total"),
      heading("Function", "name"),
    );
    fill(part("function-count"), matches ? `${count(listed.length)} of ${count(totals.length)}` : count(totals.length));
    fill(this.body);
    this.rows.clear();
    this.addRows(
      listed.map(({ row }) => row),
      selection,
    );
  }

  choose(func: number | null): void {
    this.rows.get(this.chosen ?? -1)?.classList.remove("chosen");
    this.rows.get(func ?? -1)?.classList.add("chosen");
    this.chosen = func;
  }

  private addRows(totals: FunctionTotal[], selection: Selection): void {
    const { model } = this;
    for (const { func, self, total } of totals.slice(0, PAGE_ROWS)) {
      const name = nameCell(model, func, () => this.update({ chosen: func }, true));
      const row = el("tr", "", ...cells(self, model, selection), ...cells(total, model, selection), name);
      this.rows.set(func, row);
      this.body.append(row);
    }
    this.choose(this.chosen);
    const rest = totals.slice(PAGE_ROWS);
    if (rest.length === 0) return;
    const showMore = () => {
      last.remove();
      this.addRows(rest, selection);
      this.rows.get(rest[0].func)?.querySelector("button")?.focus();
    };
    const cell = el("td", "", button("link", showMore, `Show more of the other ${counted(rest.length, "function")}`));
    cell.colSpan = 5;
    const last = el("tr", "", cell);
    this.body.append(last);
  }
}
