"use strict";
// Replaces inferno's functions that fit names to boxes, which run after each zoom and resize.
update_text_for_elements = function (boxes) {
  const pixels = frames.attributes.width.value;
  const columnWidth = known_font_width || fontsize * fontwidth;
  for (const box of Array.from(boxes)) {
    const rect = find_child(box, "rect");
    const text = find_child(box, "text");
    const width = (parseFloat(rect.getAttribute("width")) * pixels) / 100;
    const columns = Math.floor((width - 3) / columnWidth);
    text.setAttribute("x", `${parseFloat(rect.getAttribute("x")) + 300 / pixels}%`);
    if (columns < 3) {
      text.textContent = "";
      continue;
    }
    const name = find_child(box, "title").textContent.replace(/ \([^(]*\)$/, "");
    const forms = [name, ...(text.getAttribute("data-short")?.split(";") ?? [])];
    text.textContent =
      forms.find((form) => form.length <= columns) ?? `${forms.pop().slice(0, columns - 2)}..`;
  }
};
update_text = (box) => update_text_for_elements([box]);
