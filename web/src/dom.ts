// Builds elements. Every string becomes a text node, so no name is ever parsed as markup.

export type Child = Node | string | false | null;

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child) => child !== false && child !== null));
}

export function byId<T extends HTMLElement>(id: string, type: new () => T): T {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return element;
}

export function part(id: string): HTMLElement {
  return byId(id, HTMLElement);
}

export function button(className: string, action: () => void, ...children: Child[]): HTMLButtonElement {
  const element = el("button", className, ...children);
  element.addEventListener("click", action);
  return element;
}

export function swatch(color: string): HTMLElement {
  const element = el("i", "swatch");
  element.style.background = color;
  return element;
}

/** Gives the canvas this size in CSS pixels, at the screen's resolution, and clears it. */
export function prepareCanvas(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  return context;
}

/** Cuts `text` at its end until it fits. */
export function fitText(context: CanvasRenderingContext2D, text: string, width: number): string {
  // No character is narrower than 2 pixels, so the rest of a huge name need not be measured.
  let length = Math.min(text.length, Math.ceil(width / 2));
  for (;;) {
    const shown = length === text.length ? text : `${text.slice(0, length)}…`;
    const measured = context.measureText(shown).width;
    if (measured <= width) return shown;
    length = Math.min(length - 1, Math.floor((length * width) / measured));
    if (length < 2) return "";
  }
}

export function showTooltip(event: MouseEvent, ...children: Child[]): void {
  const tooltip = part("tooltip");
  fill(tooltip, ...children);
  tooltip.hidden = false;
  const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tooltip.offsetWidth - 8);
  const fitsBelow = event.clientY + 24 + tooltip.offsetHeight < innerHeight;
  const top = fitsBelow ? event.clientY + 18 : event.clientY - 10 - tooltip.offsetHeight;
  tooltip.style.transform = `translate(${Math.max(0, left)}px, ${Math.max(0, top)}px)`;
}

export function hideTooltip(): void {
  part("tooltip").hidden = true;
}
