// Uses the page as a reader would. tests/e2e/html.rs runs this.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { pathToFileURL } from "node:url";
import { ebprof, launch, writePage } from "./support.js";

const directory = mkdtempSync(join(tmpdir(), "ebprof-page-"));
const file = (name) => join(directory, name);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1200, height: 1300 }, colorScheme: "light" });
page.setDefaultTimeout(20_000);

/** Script errors, breaches of the policy, dialogs and requests for anything but the page. */
const surprises = [];
page.on("pageerror", (error) => surprises.push(error));
page.on("console", (message) => message.type() === "error" && surprises.push(message.text()));
page.on("dialog", (dialog) => surprises.push(dialog.message()));
page.on("request", (request) => request.isNavigationRequest() || surprises.push(request.url()));

async function open(name, fragment = "") {
  await page.goto(`${pathToFileURL(file(name))}#${fragment}`);
  await page.reload();
  await page.waitForSelector("#app");
}

async function scenario(name, steps) {
  await test(name, async () => {
    await steps();
    assert.deepEqual(surprises.splice(0), []);
  });
}

const text = (selector) => page.textContent(selector);
const rows = (selector) =>
  page.$$eval(`${selector} tr`, (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("|")));
const names = () => page.locator("#function-rows .name").allTextContents();
const box = (selector) => page.locator(selector).boundingBox();
const press = async (...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};

/** Returns the point that is `share` of the way across the flame graph's row at `depth`. */
async function framePoint(depth, share) {
  const { x, y, width } = await box("#flame");
  return [x + share * width, y + 18 * depth + 9];
}

const clickFrame = async (depth, share) => page.mouse.click(...(await framePoint(depth, share)));

function pixel(selector, [x, y]) {
  const read = (canvas, [x, y]) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
  };
  return page.$eval(selector, read, [x, y]);
}

/** Returns the middle of a bucket of shop.html in a row of the heat map. */
async function heatPoint(bucket, row = 0) {
  const { x, y, width } = await box("#heat");
  return [x + 230 + ((bucket + 0.5) / 600) * (width - 230), y + 47 + 15 * row];
}

async function drag(first, last) {
  await page.mouse.move(...(await heatPoint(first)));
  await page.mouse.down();
  await page.mouse.move(...(await heatPoint(last)), { steps: 2 });
  await page.mouse.up();
}

// A minute of level load, with 12,000 samples. From 7 s, `compact` displaces `parse` for 300 ms.
const samples = [];
for (let bucket = 0; bucket < 600; bucket++) {
  const serve = (line) => ["shop", "worker", "main", ["serve", line]];
  const isSpike = bucket >= 70 && bucket < 73;
  samples.push(
    [bucket, [...serve(10), isSpike ? "compact" : "parse"], 8],
    [bucket, [...serve(20), "walk", "walk", "sys_write"], 4],
    [bucket, serve(30), 3],
    [bucket, ["shop", "logger", "main", `log_${bucket % 10}`], 1],
    [bucket, ["store", "store", "[truncated]", "parse"], 4],
  );
}
const warnings = ["2400 samples were truncated\nhelp: rebuild it"];
writePage(file("shop.html"), samples, { threads: true, duration_ns: 60e9, warnings, labels: [["env", "test"]] });

await scenario("a click zooms and chooses, and Back undoes it", async () => {
  await open("shop.html");
  assert.equal(await text("#flame-status"), "all 100.0% · 12,000 samples (120 s)");
  assert.deepEqual(await page.locator("#legend li").allTextContents(), [
    "native",
    "kernel",
    "missing",
    "process or thread",
  ]);
  const [red, , blue] = await pixel("#flame", await framePoint(7, 0.62));
  assert.ok(blue > red, "sys_write has the kernel's colour");
  await page.mouse.move(...(await framePoint(5, 0.55)));
  assert.match(await text("#tooltip"), /^walk20.0% · 2,400 samples/);
  await clickFrame(4, 0.5);
  assert.equal(await text("#flame-status"), "serve 75.0% · 9,000 samples (90.0 s)");
  assert.deepEqual(await rows("#callers"), ["75.0%|90.0 s|main"]);
  assert.deepEqual(await rows("#callees"), ["39.8%|47.8 s|parse", "20.0%|24.0 s|walk", "0.20%|240 ms|compact"]);
  const lines = ["40.0%|48.0 s|app.c:10", "20.0%|24.0 s|app.c:20", "15.0%|18.0 s|app.c:30 self 15.0%"];
  assert.deepEqual(await rows("#lines"), lines);
  // Only the zoom has brought `walk` under this point.
  await clickFrame(5, 0.75);
  assert.match(await text("#flame-status"), /^walk 20.0%/);
  await page.goBack();
  await page.waitForSelector("#flame-status >> text=serve");
  await page.click("#reset-zoom");
  await page.click("#invert");
  await clickFrame(1, 0.3);
  assert.match(await text("#flame-status"), /^parse 59.8%/);
  await clickFrame(2, 0.9);
  assert.match(await text("#flame-status"), /^\[truncated\] 20.0%/);
});

await scenario("search counts each stack once, and the table sorts", async () => {
  await open("shop.html");
  assert.equal((await rows("#function-rows"))[0], "59.8%|71.8 s|59.8%|71.8 s|parse");
  await press("/");
  await page.keyboard.type("walk|_\\[k");
  assert.equal(await text("#matched"), "20.0% in 2 functions");
  assert.deepEqual(await rows("#function-rows"), ["20.0%|24.0 s|20.0%|24.0 s|sys_write", "0%|0|20.0%|24.0 s|walk"]);
  assert.deepEqual(await pixel("#flame", await framePoint(5, 0.62)), [245, 125, 225, 255]);
  await press("(");
  assert.match(await text("#matched"), /Not a valid/);
  await press("Escape");
  await page.click("#sort-total");
  assert.deepEqual((await names()).slice(0, 2).sort(), ["main", "shop"]);
  await page.click("#sort-name");
  await page.click("#sort-name");
  assert.deepEqual((await names()).slice(0, 2), ["worker", "walk"]);
});

await scenario("a spike shows in the heat map, and a link shows the same view", async () => {
  await open("shop.html");
  // Ten other functions have more samples than the spike, whose row is the first after the hottest four.
  const [spike, calm] = [await pixel("#heat", await heatPoint(71, 4)), await pixel("#heat", await heatPoint(90, 4))];
  assert.ok(spike[1] < 100 && calm[1] > 200, `${spike} beside ${calm}`);
  await drag(72, 70);
  assert.equal((await rows("#function-rows"))[0], "40.0%|240 ms|40.0%|240 ms|compact");
  await page.keyboard.down("Shift");
  await drag(200, 299);
  await page.keyboard.up("Shift");
  const compared = await rows("#function-rows");
  assert.equal(compared[0], "0% → 40.0%|+40.0|0% → 40.0%|+40.0|compact");
  assert.equal(compared.at(-1), "60.0% → 20.0%|−40.0|60.0% → 20.0%|−40.0|parse");

  await page.selectOption("#process", { label: "shop (80.0%)" });
  await page.selectOption("#thread", { label: "worker (93.8%)" });
  await page.selectOption("#scale", "amounts");
  await page.fill("#search", "compact|&#= é");
  await clickFrame(4, 0.5);
  await page.click("#theme");
  assert.equal(await text("#matched"), "0% → 53.3% (+53.3) in 1 function");
  assert.match(page.url(), /range=7-7.3&baseline=20-30/);
  const view = async () => [await text("#app"), await page.$eval("#flame", (canvas) => canvas.toDataURL())];
  const before = await view();
  await page.reload();
  await page.waitForSelector("#app");
  assert.deepEqual(await view(), before);
});

await scenario("slices add up, and the keys do what the mouse does", async () => {
  await open("shop.html", "range=x-&zoom=9999.-1&function=1e9&sort=__proto__");
  await page.fill("#range-until", "7.1");
  await press("Tab");
  assert.match(await text("#flame-status"), / 1,420 samples/);
  await page.fill("#range-from", "7.1");
  await page.fill("#range-until", "60");
  await press("Tab");
  assert.match(await text("#flame-status"), / 10,580 samples/);
  await press("Escape", "Tab", "Tab", "h", "ArrowRight", "ArrowRight", "Shift+ArrowRight");
  assert.match(page.url(), /#range=0.1-0.3$/);
  await press("Escape", "g", "ArrowDown", "ArrowDown", "ArrowLeft", "Enter");
  assert.equal(await text("#details h2"), "logger");
  await press("Backspace");
  assert.match(await text("#flame-status"), /^shop 80.0%/);
  await press("f", "ArrowDown");
  assert.equal(await text("#details h2"), "sys_write");
  await press("i", "?");
  assert.equal(await page.getAttribute("#invert", "aria-pressed"), "true");
  assert.ok(await page.isVisible("#keys"));
  await press("Escape");

  const background = () => page.evaluate(() => window.getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press("t", "t");
  const dark = await background();
  const [red, , blue] = await pixel("#heat", await heatPoint(90, 3));
  assert.ok(red > blue && red > 60, "the heat map has its cooler colours in the dark theme too");
  await press("t");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.ok(dark !== light && dark === (await background()));
  assert.match(
    await text("#facts"),
    /Duration60.0 sRate100 Hz.*envtestLostnoneTruncated2,400 samples \(24.0 s\), 20.0%/,
  );
  assert.equal(await text("#warnings"), "2400 samples were truncatedrebuild it");
});

await scenario("names stay text, also after a mail program has changed the line ends", async () => {
  const hostile = [
    "</script><script>alert(1)</script>",
    '<img src=x onerror="alert(1)">',
    "<!--profile-->",
    "__proto__",
    "$& &amp;",
  ];
  const stack = [...hostile, "a\u202eb\n\0", "x".repeat(100_000)];
  writePage(file("<img src=x>.html"), [[0, stack, 5]], {
    threads: true,
    warnings: hostile,
    labels: [hostile.slice(0, 2)],
  });
  writeFileSync(
    file("mailed.html"),
    `\ufeff${readFileSync(file("<img src=x>.html"), "utf8").replaceAll("\n", "\r\n")}`,
  );
  await open("mailed.html");
  assert.deepEqual((await names()).sort(), [...hostile, "a\\u{202e}b\\u{a}\\u{0}", stack[6]].sort());
  await clickFrame(2, 0.5);
  await page.mouse.move(...(await framePoint(1, 0.5)));
  assert.ok((await text("#tooltip")).startsWith(hostile[0]));
  assert.equal(await text("#details h2"), hostile[1]);
  assert.deepEqual(await page.locator("#warnings li").allTextContents(), hostile);
  assert.match(await page.title(), /^<img src=x>/);
  assert.equal(await page.locator("img, script").count(), 2);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth));
});

await scenario("a diff shows both sides under the names that it compared", async () => {
  writeFileSync(file("base"), "old-41;main;f.isra.0 1000\nold-41;main;gone 3000\nold-41;main;same 6000\n[lost] 7\n");
  writeFileSync(
    file("new"),
    "# ebprof type=cpu unit=samples rate=99Hz 0\nnew-52;main;f.isra.1 8000\nnew-52;main;same 12000\n",
  );
  ebprof(["diff", file("base"), file("new"), "-o", file("diff.html")], 1);
  await open("diff.html");
  assert.equal(await text("#title"), "1 regression");
  assert.match((await rows("#finding-rows"))[0], /^Regression\|self 10.0% → 40.0%\|\+30.0\|.*\|f$/);
  assert.match(await text("#facts"), /Lost7 samples/);
  assert.deepEqual((await names()).sort(), ["f", "gone", "main", "new", "same"]);
  const [grew, shrank] = [
    await pixel("#flame", await framePoint(3, 0.1)),
    await pixel("#flame", await framePoint(3, 0.35)),
  ];
  assert.ok(grew[0] > grew[2] + 100 && shrank[2] > shrank[0] + 100, `${grew} and ${shrank}`);
  await clickFrame(3, 0.35);
  assert.equal(await text("#flame-status"), "gone 30.0% → 0% (−30.0)");
  await page.selectOption("#scale", "amounts");
  assert.equal((await rows("#function-rows"))[0], "10.0% → 80.0%|+70.0|10.0% → 80.0%|+70.0|f");
  await page.selectOption("#side", "base");
  assert.match(await text("#flame-status"), /^gone 30.0% · 3,000 samples/);
});

await scenario("a deep stack scrolls to its leaf, and an empty profile opens", async () => {
  writeFileSync(file("deep"), `${Array.from({ length: 1000 }, (_, depth) => `f${depth}`).join(";")} 1\n`);
  writeFileSync(file("empty"), "");
  for (const name of ["deep", "empty"]) ebprof(["convert", file(name), "-o", file(`${name}.html`)]);
  await open("deep.html");
  assert.ok(await page.isHidden("#time"));
  await page.mouse.move(...(await framePoint(3, 0.5)));
  await page.$eval("#flame-scroller", async (scroller) => {
    for (let frame = 0; frame < 600 && scroller.scrollHeight < 18_030; frame++)
      await new Promise(requestAnimationFrame);
  });
  await page.mouse.wheel(0, 20_000);
  await page.$eval("#flame-scroller", async (scroller) => {
    for (let frame = 0; frame < 600 && scroller.scrollTop < 17_000; frame++) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
  });
  const { x, y, height } = await box("#flame");
  await page.mouse.click(x + 50, y + height - 27);
  assert.equal(await text("#details h2"), "f999");
  await open("empty.html");
  assert.equal(await text("#summary"), "CPU time · 0 samples");
});

await browser.close();
rmSync(directory, { recursive: true });
