// Draws the flame graph with its root at the top, and handles the mouse and the keys on it.

import { MATCH, STEADY, changeColor, css, frameColors, themeColor } from "./colors";
import { byId, el, fill, fitText, hideTooltip, part, prepareCanvas, showTooltip } from "./dom";
import { describe } from "./figures";
import type { Model } from "./model";
import { shares, size } from "./selection";
import type { Update } from "./state";
import { shortName } from "./text";
import { type Node, type Tree, pathOf } from "./tree";

const ROW = 18;
/** A narrower frame is not drawn. Zooming in on its parent shows it. */
const MIN_WIDTH = 0.6;
const MIN_TEXT_WIDTH = 26;
const EXTENSION_DELAY_MS = 100;
const EXTENSION_SLICE_MS = 8;

interface Box {
  node: Node;
  x: number;
  width: number;
}

export interface FlameView {
  tree: Tree;
  zoomed: Node;
  /** It has 1 for each function that the search matches. */
  matches: Uint8Array | null;
  chosen: number | null;
}

export class FlameGraph {
  private readonly canvas = byId("flame", HTMLCanvasElement);
  private readonly scroller = part("flame-scroller");
  private readonly colors: string[];
  private view: FlameView | null = null;
  /** The boxes at each depth, from left to right. An empty row ends a finished layout. */
  private rows: Box[][] = [];
  private width = 0;
  private extension = 0;
  /** The frame that the arrow keys are on. */
  private cursor: Node | null = null;

  constructor(
    private readonly model: Model,
    private readonly update: Update,
  ) {
    const { canvas, scroller } = this;
    this.colors = frameColors(model);
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", hideTooltip);
    canvas.addEventListener("click", (event) => this.open(this.nodeAt(event)));
    canvas.addEventListener("keydown", (event) => this.press(event));
    for (const type of ["focus", "blur"]) canvas.addEventListener(type, () => this.draw());
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(scroller);
  }

  show(view: FlameView): void {
    const isNewTree = view.tree !== this.view?.tree;
    const hasMoved = view.zoomed !== this.view?.zoomed;
    this.view = view;
    if (hasMoved) {
      this.rows = [];
      this.moveCursor(view.zoomed);
      // A few callers stay in sight above the frame.
      const [top, { scrollTop, clientHeight }] = [view.zoomed.depth * ROW, this.scroller];
      if (isNewTree || top < scrollTop || top > scrollTop + clientHeight / 2) {
        return this.draw(Math.max(0, top - 3 * ROW));
      }
    }
    this.draw();
  }

  private layOut({ tree, zoomed }: FlameView, depth: number): void {
    const { rows, width } = this;
    if (rows.length === 0) {
      for (let node: Node | null = zoomed; node; node = node.parent) rows.push([{ node, x: 0, width }]);
      rows.reverse();
    }
    const scale = width / size(zoomed, tree.selection);
    while (rows.length <= depth && rows[rows.length - 1].length > 0) {
      const row = [];
      for (const parent of rows[rows.length - 1]) {
        let x = parent.x;
        for (const node of tree.children(parent.node)) {
          const width = size(node, tree.selection) * scale;
          if (width >= MIN_WIDTH) row.push({ node, x, width });
          x += width;
        }
      }
      rows.push(row);
    }
  }

  /** Lays out the rows below the screen in slices of time, so that they delay no click. */
  private extendLater(view: FlameView, delay: number): void {
    const isDone = () => this.rows.at(-1)?.length === 0;
    part("flame-spacer").style.height = `${Math.max(0, this.rows.length * ROW - this.scroller.clientHeight)}px`;
    clearTimeout(this.extension);
    if (isDone()) return;
    this.extension = setTimeout(() => {
      const deadline = performance.now() + EXTENSION_SLICE_MS;
      while (!isDone() && performance.now() < deadline) this.layOut(view, this.rows.length);
      this.extendLater(view, 0);
    }, delay);
  }

  private draw(top = this.scroller.scrollTop): void {
    const { view, scroller } = this;
    if (!view) return;
    const [width, height] = [scroller.clientWidth, scroller.clientHeight];
    if (width !== this.width) [this.width, this.rows] = [width, []];
    this.layOut(view, (top + height) / ROW);
    this.extendLater(view, EXTENSION_DELAY_MS);
    const context = prepareCanvas(this.canvas, width, height);
    if (scroller.scrollTop !== top) scroller.scrollTop = top;
    top = scroller.scrollTop;

    if (view.tree.selection.stacks.length === 0) {
      context.fillStyle = themeColor("muted");
      return context.fillText("There are no samples here.", 8, 20);
    }
    const outline = themeColor("text");
    const cursor = this.canvas.matches(":focus-visible") ? this.cursor : null;
    for (const row of this.rows.slice(Math.floor(top / ROW), Math.ceil((top + height) / ROW))) {
      for (const { node, x, width } of row) {
        const y = node.depth * ROW - top;
        const isMatch = view.matches?.[node.func] === 1;
        const inner = width > 3 ? width - 1 : width;
        context.globalAlpha = node.depth < view.zoomed.depth || (view.matches && !isMatch) ? 0.75 : 1;
        context.fillStyle = isMatch ? css(MATCH) : this.color(node, view.tree);
        context.fillRect(x, y, inner, ROW - 1);
        context.globalAlpha = 1;
        if (width >= MIN_TEXT_WIDTH) {
          context.fillStyle = "#14161a";
          context.fillText(this.label(context, node, width - 8), x + 4, y + ROW / 2);
        }
        if (node === cursor || (node.func === view.chosen && width > 3)) {
          context.strokeStyle = outline;
          context.lineWidth = node === cursor ? 2.5 : 1;
          context.strokeRect(x + 0.5, y + 0.5, inner - 1, ROW - 2);
        }
      }
    }
  }

  private color(node: Node, { selection }: Tree): string {
    if (selection.compared) {
      const { value, base } = shares(node, selection);
      return changeColor(value, base);
    }
    return node.func < 0 ? css(STEADY) : this.colors[node.func];
  }

  private name(node: Node): string {
    return node.func < 0 ? "all" : this.model.functions[node.func].name;
  }

  private label(context: CanvasRenderingContext2D, node: Node, width: number): string {
    const name = this.name(node);
    const fits = name.length < width / 4 && context.measureText(name).width <= width;
    return fits ? name : fitText(context, shortName(name), width);
  }

  private nodeAt(event: MouseEvent): Node | undefined {
    const row = this.rows.at(Math.floor((Math.max(0, event.offsetY) + this.scroller.scrollTop) / ROW));
    return row?.find(({ x, width }) => event.offsetX >= x && event.offsetX < x + width)?.node;
  }

  private hover(event: MouseEvent): void {
    const node = this.nodeAt(event);
    this.canvas.style.cursor = node ? "pointer" : "";
    if (!node || !this.view) return hideTooltip();
    const { model } = this;
    const func = node.func < 0 ? null : model.functions[node.func];
    showTooltip(
      event,
      el("div", "code", this.name(node).slice(0, 600)),
      el("div", "", describe(node, model, this.view.tree.selection)),
      func && el("div", "muted", [model.legend[func.category].name, func.binary].filter(Boolean).join(" · ")),
    );
  }

  private open(node: Node | undefined | null): void {
    if (!node) return;
    hideTooltip();
    this.update({ zoom: pathOf(node), chosen: node.func < 0 ? null : node.func });
  }

  private moveCursor(node: Node): void {
    this.cursor = node;
    if (!this.view) return;
    const figures = describe(node, this.model, this.view.tree.selection);
    fill(part("flame-status"), el("span", "code", this.name(node)), " ", el("span", "muted", figures));
  }

  private press(event: KeyboardEvent): void {
    const { cursor, view } = this;
    if (!cursor || !view || event.altKey || event.ctrlKey || event.metaKey) return;
    this.layOut(view, cursor.depth + 1);
    const row = this.rows.at(cursor.depth) ?? [];
    const at = row.findIndex((box) => box.node === cursor);
    const below = (this.rows.at(cursor.depth + 1) ?? []).filter((box) => box.node.parent === cursor);
    const moves: Partial<Record<string, Node | null>> = {
      ArrowLeft: at > 0 ? row[at - 1].node : null,
      ArrowRight: row.at(at + 1)?.node,
      ArrowUp: cursor.parent,
      ArrowDown: below.sort((a, b) => b.width - a.width).at(0)?.node,
    };
    if (event.key === "Enter" || event.key === " ") {
      this.open(cursor);
    } else if (event.key === "Backspace") {
      this.open(view.zoomed.parent);
    } else if (event.key in moves) {
      const next = moves[event.key] ?? cursor;
      const [y, { scrollTop, clientHeight }] = [next.depth * ROW, this.scroller];
      this.moveCursor(next);
      this.draw(Math.min(y, Math.max(scrollTop, y + ROW - clientHeight)));
    } else {
      return;
    }
    event.preventDefault();
  }
}
