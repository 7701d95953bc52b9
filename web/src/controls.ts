// The search box, the filters, the buttons, the legend and the keys that work everywhere.

import { FALL, MATCH, RISE, STEADY, css } from "./colors";
import { byId, el, fill, part, swatch } from "./dom";
import type { Model } from "./model";
import { type Selection, filterStacks, sum, weigh } from "./selection";
import { type Scale, type Side, type State, THEMES, type Update } from "./state";
import { counted, percent, points } from "./text";

export class Controls {
  private readonly search = byId("search", HTMLInputElement);
  private readonly process = byId("process", HTMLSelectElement);
  private readonly thread = byId("thread", HTMLSelectElement);
  private readonly side = byId("side", HTMLSelectElement);
  private readonly scale = byId("scale", HTMLSelectElement);

  constructor(
    private readonly model: Model,
    state: () => State,
    update: Update,
  ) {
    const { search, process, thread, side, scale } = this;
    const keys = byId("keys", HTMLDialogElement);
    const func = (select: HTMLSelectElement) => (select.value ? Number(select.value) : null);
    search.addEventListener("input", () => update({ search: search.value }, true));
    process.addEventListener("change", () => update({ process: func(process), thread: null, zoom: [] }));
    thread.addEventListener("change", () => update({ thread: func(thread), zoom: [] }));
    side.addEventListener("change", () => update({ side: side.value as Side }));
    scale.addEventListener("change", () => update({ scale: scale.value as Scale }));
    this.listOwners(process, "All processes", 0, null);
    thread.hidden = !model.hasThreads;
    if (!model.data.diff) [side.options[1].text, side.options[2].text] = ["Baseline only", "Range only"];

    const nextTheme = () => THEMES[(THEMES.indexOf(state().theme) + 1) % THEMES.length];
    const actions = {
      invert: () => update({ inverted: !state().inverted, zoom: [] }),
      "reset-zoom": () => update({ zoom: [] }),
      theme: () => update({ theme: nextTheme() }, true),
      help: () => keys.showModal(),
    };
    for (const [id, action] of Object.entries(actions)) part(id).addEventListener("click", action);
    part("close-keys").addEventListener("click", () => keys.close());

    const back = () => {
      const { search, zoom, baseline, range } = state();
      if (search) update({ search: "" });
      else if (zoom.length) update({ zoom: [] });
      else if (baseline) update({ baseline: null });
      else if (range) update({ range: null });
      else update({ chosen: null });
    };
    const shortcuts: Partial<Record<string, () => void>> = {
      "/": () => search.select(),
      i: actions.invert,
      "0": actions["reset-zoom"],
      t: actions.theme,
      "?": actions.help,
      g: () => part("flame").focus(),
      h: () => part("heat").focus(),
      f: () => part("function-rows").querySelector("button")?.focus(),
      Escape: back,
    };
    document.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || keys.open) return;
      const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
      if (event.target === search && (event.key === "Enter" || event.key === "Escape")) part("flame").focus();
      const action = isTyping && event.key !== "Escape" ? undefined : shortcuts[event.key];
      if (!action) return;
      event.preventDefault();
      if (event.key === "/") search.focus();
      action();
    });
  }

  show(state: State): void {
    if (this.search.value !== state.search) this.search.value = state.search;
    this.process.value = String(state.process ?? "");
    this.thread.value = String(state.thread ?? "");
    [this.side.value, this.scale.value] = [state.side, state.scale];
    this.side.hidden = !this.model.data.diff && !state.baseline;
    this.scale.hidden = this.side.hidden || state.side !== "both";
    part("invert").setAttribute("aria-pressed", String(state.inverted));
    byId("reset-zoom", HTMLButtonElement).disabled = state.zoom.length === 0;
    fill(part("theme"), `Theme: ${state.theme}`);
  }

  listThreads(process: number | null): void {
    if (this.model.hasThreads) this.listOwners(this.thread, "All threads", 1, process);
  }

  /** `stacks` has 1 for each stack that the search matches. */
  showMatches(selection: Selection, functions: number, stacks: Uint8Array | null, error: string | null): void {
    const output = part("matched");
    this.search.setAttribute("aria-invalid", String(error !== null));
    output.title = error ?? "";
    if (!stacks) return fill(output, error !== null && el("span", "rise", "Not a valid regular expression"));
    const { whole, compared } = selection;
    const [value, base] = [sum(selection.value, stacks), sum(selection.base, stacks)];
    const rise = 100 * ((value && value / whole.value) - (base && base / whole.base));
    const share = percent(value, whole.value);
    const figure = compared ? `${percent(base, whole.base)} → ${share} (${points(rise)})` : share;
    fill(output, swatch(css(MATCH)), el("b", "", figure), ` in ${counted(functions, "function")}`);
  }

  showLegend(compared: boolean): void {
    const { legend, functions } = this.model;
    const used = new Set(functions.map((func) => func.category));
    const changes = [
      { name: "grew", color: RISE },
      { name: "the same", color: STEADY },
      { name: "shrank", color: FALL },
    ];
    const entries = compared ? changes : legend.filter((_, category) => used.has(category));
    fill(part("legend"), ...entries.map(({ name, color }) => el("li", "", swatch(css(color)), name)));
  }

  /** Lists the functions at `depth` in the stacks of `process`, the largest first. */
  private listOwners(select: HTMLSelectElement, all: string, depth: number, process: number | null): void {
    const { model } = this;
    const weights = weigh(model.buckets.flat(), filterStacks(model, process, null), null);
    const [owners, total] = [new Map<number, number>(), sum(weights)];
    weights.forEach((weight, stack) => {
      const func = model.at(stack, depth);
      if (weight > 0 && func >= 0) owners.set(func, (owners.get(func) ?? 0) + weight);
    });
    fill(select, new Option(all, ""));
    for (const [func, weight] of [...owners].sort((a, b) => b[1] - a[1])) {
      select.append(new Option(`${model.functions[func].name.slice(0, 80)} (${percent(weight, total)})`, String(func)));
    }
  }
}
