// usage: node measure.js PAGE RUNS
// Prints a line for each run: the milliseconds until the page is drawn and those of its slowest
// zoom, and the CPU time of the page's main thread for both. benches/peers/page.rs runs this.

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
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const cpuTime = async () => {
    const { metrics } = await devtools.send("Performance.getMetrics");
    return 1000 * metrics.find(({ name }) => name === "ThreadTime").value;
  };
  await page.goto(pathToFileURL(argv[2]).href);
  const drawn = await page.evaluate(() => window.drawn);
  const drawnCpu = await cpuTime();
  const { x, y, width } = await page.locator("#flame").boundingBox();
  const [zooms, zoomsCpu] = [[], []];
  // These go in by three steps, and then out to the root.
  for (const depth of [2, 4, 6, 0]) {
    const [before, cpuBefore] = [page.url(), await cpuTime()];
    await page.mouse.click(x + width / 3, y + 18 * depth + 9);
    zooms.push(await page.evaluate(() => window.zoomed));
    zoomsCpu.push((await cpuTime()) - cpuBefore);
    if ((await page.evaluate(() => window.location.href)) === before) throw new Error(`no zoom at depth ${depth}`);
  }
  stdout.write(`${drawn} ${Math.max(...zooms)} ${drawnCpu} ${Math.max(...zoomsCpu)}\n`);
  await page.close();
}
await browser.close();
