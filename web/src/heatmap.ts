// Draws the heat map, with time across and one row for each series, and selects ranges on it.

import { MATCH, css, heatColors, themeColor } from "./colors";
import { byId, el, fitText, hideTooltip, part, prepareCanvas, showTooltip } from "./dom";
import type { Model } from "./model";
import type { Series } from "./series";
import { type Range, type Update, rangeOfSeconds, secondsOf } from "./state";
import { amount, fullAmount, shortName } from "./text";

const CHART = 40;
const ROW = 15;
const AXIS = 20;
const MIN_COLUMN = 2;
const RANGES = ["range", "baseline"] as const;
type Which = (typeof RANGES)[number];

export interface HeatView extends Record<Which, Range | null> {
  all: Float64Array;
  /** The part of `all` that the search matches or, without a search, that has the chosen function. */
  marked: Float64Array | null;
  rows: Series[];
}

export class HeatMap {
  private readonly canvas = byId("heat", HTMLCanvasElement);
  private view: HeatView | null = null;
  private drag: { which: Which; anchor: number; range: Range } | null = null;

  constructor(
    private readonly model: Model,
    private readonly update: Update,
  ) {
    const { canvas } = this;
    part("time").hidden = false;
    canvas.addEventListener("pointerdown", (event) => this.start(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("pointerup", () => this.finish(true));
    canvas.addEventListener("pointercancel", () => this.finish(false));
    canvas.addEventListener("pointerleave", hideTooltip);
    canvas.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(canvas);
    for (const which of RANGES) {
      const [from, until] = inputs(which);
      const seconds = (input: HTMLInputElement, otherwise: number) => (input.value ? input.valueAsNumber : otherwise);
      for (const input of [from, until]) {
        input.step = String(secondsOf(model, 1));
        input.addEventListener("change", () => {
          const range = rangeOfSeconds(model, seconds(from, 0), seconds(until, Infinity));
          // A range is often backwards until its other end is typed.
          if (range) update({ [which]: from.value || until.value ? range : null });
        });
      }
      from.placeholder = which === "range" ? "0" : "";
      until.placeholder = which === "range" ? String(secondsOf(model, model.bucketCount)) : "";
    }
    part("clear-ranges").addEventListener("click", () => update({ range: null, baseline: null }));
  }

  show(view: HeatView): void {
    for (const which of RANGES) {
      const range = view[which];
      if (range === this.view?.[which]) continue;
      inputs(which).forEach((input, end) => (input.value = range ? String(secondsOf(this.model, range[end])) : ""));
    }
    byId("clear-ranges", HTMLButtonElement).disabled = !view.range && !view.baseline;
    this.view = view;
    this.draw();
  }

  /** The labels take the width left of this. */
  private get left(): number {
    return Math.min(230, Math.round(this.canvas.clientWidth / 4));
  }

  private xOf(bucket: number): number {
    return this.left + (bucket * (this.canvas.clientWidth - this.left)) / this.model.bucketCount;
  }

  private bucketAt(event: MouseEvent): number {
    const { bucketCount } = this.model;
    const share = (event.offsetX - this.left) / (this.canvas.clientWidth - this.left);
    return Math.max(0, Math.min(bucketCount - 1, Math.floor(share * bucketCount)));
  }

  private rowAt(event: MouseEvent): Series | undefined {
    return event.offsetY < CHART ? undefined : this.view?.rows.at(Math.floor((event.offsetY - CHART) / ROW));
  }

  private draw(): void {
    const { view, model, left } = this;
    if (!view) return;
    const [width, bottom] = [this.canvas.clientWidth, CHART + view.rows.length * ROW];
    const context = prepareCanvas(this.canvas, width, bottom + AXIS);
    // Where several buckets share a column it shows the largest, so that no spike is averaged away.
    const step = Math.max(1, Math.ceil((MIN_COLUMN * model.bucketCount) / Math.max(1, width - left)));
    const columns = (weights: Float64Array, paint: (x: number, width: number, weight: number) => void) => {
      for (let bucket = 0; bucket < weights.length; bucket += step) {
        const weight = largest(weights.subarray(bucket, bucket + step));
        const [x, end] = [bucket, bucket + step].map((at) => Math.round(this.xOf(at)));
        if (weight > 0) paint(x, end - x - (end - x > 6 ? 1 : 0), weight);
      }
    };

    const peak = largest(view.all);
    const bars = (weights: Float64Array, color: string) => {
      context.fillStyle = color;
      columns(weights, (x, width, weight) => {
        const height = Math.max(1, ((CHART - 4) * weight) / peak);
        context.fillRect(x, CHART - 2 - height, width, height);
      });
    };
    bars(view.all, themeColor("chart"));
    if (view.marked) bars(view.marked, css(MATCH));
    context.fillStyle = themeColor("muted");
    const scale = `all, up to ${amount(peak, model.main)} in ${model.main.bucket_ms ?? 0} ms`;
    context.fillText(fitText(context, scale, left - 10), 0, CHART - 10);

    const [colors, text, empty] = [heatColors(), themeColor("text"), themeColor("page")];
    const hottest = Math.max(...view.rows.map((row) => largest(row.weights)));
    view.rows.forEach((row, i) => {
      const y = CHART + i * ROW;
      context.fillStyle = text;
      context.fillText(fitText(context, shortName(row.label), left - 10), 0, y + ROW / 2);
      context.fillStyle = empty;
      context.fillRect(left, y, width - left, ROW - 1);
      columns(row.weights, (x, width, weight) => {
        context.fillStyle = colors[Math.floor((colors.length - 1) * (weight / hottest) ** 0.75)];
        context.fillRect(x, y, width, ROW - 1);
      });
    });
    this.drawAxis(context, width, bottom);
    for (const which of RANGES) {
      const range = this.drag?.which === which ? this.drag.range : view[which];
      if (!range) continue;
      const [x, end] = range.map((bucket) => this.xOf(bucket));
      context.fillStyle = context.strokeStyle = themeColor(which);
      context.lineWidth = 2;
      context.strokeRect(x, 1, end - x, bottom - 1);
      context.globalAlpha = 0.14;
      context.fillRect(x, 1, end - x, bottom - 1);
      context.globalAlpha = 1;
    }
  }

  private drawAxis(context: CanvasRenderingContext2D, width: number, y: number): void {
    const total = secondsOf(this.model, this.model.bucketCount);
    const least = (80 * total) / Math.max(80, width - this.left);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    context.fillStyle = themeColor("muted");
    for (let tick = 0; tick * step < total; tick++) {
      const x = Math.round(this.xOf((tick * step * this.model.bucketCount) / total));
      context.fillRect(x, y, 1, 5);
      if (x < width - 40) context.fillText(`${Number((tick * step).toPrecision(6))} s`, x + 3, y + 12);
    }
  }

  private start(event: PointerEvent): void {
    if (event.button !== 0) return;
    if (event.offsetX < this.left) {
      const row = this.rowAt(event);
      if (row) this.update({ chosen: row.func });
      return;
    }
    const anchor = this.bucketAt(event);
    this.drag = { which: event.shiftKey ? "baseline" : "range", anchor, range: [anchor, anchor + 1] };
    this.canvas.setPointerCapture(event.pointerId);
    this.draw();
  }

  private move(event: PointerEvent): void {
    const { drag, view, model } = this;
    const [bucket, row] = [this.bucketAt(event), this.rowAt(event)];
    const span = (range: Range) => `${range.map((at) => secondsOf(model, at)).join(" to ")} s`;
    this.canvas.style.cursor = event.offsetX >= this.left ? "crosshair" : row ? "pointer" : "";
    if (drag) {
      drag.range = [Math.min(drag.anchor, bucket), Math.max(drag.anchor, bucket) + 1];
      showTooltip(event, span(drag.range));
      this.draw();
    } else if (event.offsetX >= this.left && view) {
      const figure = `${span([bucket, bucket + 1])} · ${fullAmount((row?.weights ?? view.all)[bucket], model.main)}`;
      showTooltip(event, el("div", "code", row?.label.slice(0, 600) ?? "all"), figure);
    } else if (row) {
      showTooltip(event, el("div", "code", row.label.slice(0, 600)));
    } else {
      hideTooltip();
    }
  }

  private finish(isDone: boolean): void {
    const { drag } = this;
    this.drag = null;
    if (drag && isDone) this.update({ [drag.which]: drag.range });
    else this.draw();
  }

  private press(event: KeyboardEvent): void {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const [first, end] = this.view?.range ?? [-step, 1 - step];
    const range = [event.shiftKey ? Math.max(0, first) : first + step, end + step] as const;
    if (range[0] >= 0 && range[0] < range[1] && range[1] <= this.model.bucketCount) this.update({ range }, true);
  }
}

function inputs(which: Which): HTMLInputElement[] {
  return ["from", "until"].map((end) => byId(`${which}-${end}`, HTMLInputElement));
}

function largest(weights: Float64Array): number {
  return weights.reduce((a, b) => Math.max(a, b), 0);
}
