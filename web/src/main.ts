// Holds the state, and redraws the parts that depend on what changed in it.

import { Controls } from "./controls";
import { decode } from "./data";
import { showDetails } from "./details";
import { fill, part } from "./dom";
import { showFacts } from "./facts";
import { FlameGraph } from "./flame";
import { HeatMap } from "./heatmap";
import { Model } from "./model";
import { type Selection, filterStacks, select } from "./selection";
import { functionSeries, overTime } from "./series";
import { type Update, format, parse } from "./state";
import { FunctionTable } from "./table";
import { type FunctionTotal, functionTotals, hottest } from "./totals";
import { Tree } from "./tree";

/** Wraps `compute` so that it runs again only when an argument differs from the last call's. */
function cached<Args extends unknown[], Result>(compute: (...args: Args) => Result): (...args: Args) => Result {
  let last: { args: Args; result: Result } | undefined;
  return (...args) => {
    if (!last?.args.every((arg, i) => arg === args[i])) last = { args, result: compute(...args) };
    return last.result;
  };
}

interface Matches {
  functions: Uint8Array | null;
  stacks: Uint8Array | null;
  error: string | null;
}

/** Case matters only if the pattern has a capital letter, other than in an escape such as `\S`. */
function search(model: Model, pattern: string): Matches {
  if (!pattern) return { functions: null, stacks: null, error: null };
  try {
    const regex = new RegExp(pattern, /\p{Lu}/u.test(pattern.replace(/\\./g, "")) ? "" : "i");
    const functions = Uint8Array.from(model.functions, ({ name, label }) =>
      Number(regex.test(name) || (label !== name && regex.test(label))),
    );
    return { functions, stacks: model.stacksWith(functions), error: null };
  } catch (error) {
    return { functions: null, stacks: null, error: String(error) };
  }
}

function start(model: Model): void {
  let state = parse(location.hash, model);
  const update: Update = (change, replace = false) => {
    const before = format(state, model);
    state = { ...state, ...change };
    render();
    const fragment = format(state, model);
    if (fragment !== before) history[replace ? "replaceState" : "pushState"](null, "", `#${fragment}`);
  };
  const controls = new Controls(model, () => state, update);
  const flame = new FlameGraph(model, update);
  const heat = model.bucketCount > 0 ? new HeatMap(model, update) : null;
  const table = new FunctionTable(model, update);

  const passingOf = cached(filterStacks);
  const selectionOf = cached(select);
  const totalsOf = cached(functionTotals);
  const matchesOf = cached(search);
  const treeOf = cached((selection: Selection, inverted: boolean) => new Tree(model, selection, inverted));
  const stacksOf = cached((func: number | null) => (func === null ? null : model.stacksOf(func)));
  const [allOf, markedOf, rowsOf] = [cached(overTime), cached(overTime), cached(functionSeries)];
  const listThreads = cached(controls.listThreads.bind(controls));
  const showLegend = cached(controls.showLegend.bind(controls));
  const showTable = cached(table.show.bind(table));
  const showChosen = cached(showDetails);
  const showMatches = cached((selection: Selection, totals: FunctionTotal[], { functions, stacks, error }: Matches) => {
    controls.showMatches(selection, totals.filter(({ func }) => functions?.[func]).length, stacks, error);
  });

  function render(): void {
    const { range, baseline, chosen } = state;
    document.documentElement.dataset.theme = state.theme;
    const passing = passingOf(model, state.process, state.thread);
    const selection = selectionOf(model, passing, range, baseline, state.side, state.scale);
    const totals = totalsOf(model, selection);
    const matches = matchesOf(model, state.search);
    listThreads(state.process);
    controls.show(state);
    showLegend(selection.compared);
    showMatches(selection, totals, matches);
    showTable(totals, selection, matches.functions, state.sort, state.reversed);
    table.choose(chosen);
    const detailed = chosen === null ? hottest(totals) : totals.find(({ func }) => func === chosen);
    showChosen(model, selection, detailed, update);
    if (heat) {
      const only = matches.stacks ?? stacksOf(chosen);
      const marked = only && markedOf(model, passing, only);
      heat.show({ all: allOf(model, passing), marked, rows: rowsOf(model, passing), range, baseline });
    }
    const tree = treeOf(selection, state.inverted);
    flame.show({ tree, zoomed: tree.find(state.zoom), matches: matches.functions, chosen });
  }

  addEventListener("hashchange", () => {
    state = parse(location.hash, model);
    render();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  showFacts(model, update);
  part("app").hidden = false;
  part("loading").hidden = true;
  render();
}

decode(part("ebprof-profile").textContent ?? "")
  .then((data) => start(new Model(data)))
  .catch((error: unknown) => {
    part("loading").hidden = false;
    const causes = "The file is damaged, or the browser is from before 2023.";
    fill(part("loading"), `This profile cannot be shown. ${causes} (${String(error)})`);
  });
