// usage: node measure.js PAGE RUNS
// Prints a line for each run: the milliseconds until the page is drawn, and those of its slowest
// zoom. benches/peers/page.rs runs this.

import { argv, stdout } from "node:process";
import { pathToFileURL } from "node:url";
import { launch } from "./support.js";

/** Runs in the page. A time ends when the browser has painted the frame that follows the change. */
function installClocks() {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  window.drawn = new Promise((done) => {
    const observer = new MutationObserver(() => {
      if (!document.getElementById("flame-status")?.textContent) return;
      observer.disconnect();
      done(painted());
    });
    observer.observe(document, { childList: true, subtree: true });
  });
  window.addEventListener("click", (event) => (window.zoomed = painted().then((now) => now - event.timeStamp)));
}

const browser = await launch();
for (let run = 0; run < Number(argv[3]); run++) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 1000 } });
  await page.addInitScript(installClocks);
  await page.goto(pathToFileURL(argv[2]).href);
  const drawn = await page.evaluate(() => window.drawn);
  const { x, y, width } = await page.locator("#flame").boundingBox();
  const zooms = [];
  // These go in by three steps, and then out to the root.
  for (const depth of [2, 4, 6, 0]) {
    const before = page.url();
    await page.mouse.click(x + width / 3, y + 18 * depth + 9);
    zooms.push(await page.evaluate(() => window.zoomed));
    if ((await page.evaluate(() => window.location.href)) === before) throw new Error(`no zoom at depth ${depth}`);
  }
  stdout.write(`${drawn} ${Math.max(...zooms)}\n`);
  await page.close();
}
await browser.close();
