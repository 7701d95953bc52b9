// Makes pages with the ebprof that $EBPROF names, and opens them in headless Chromium.

import { Buffer } from "node:buffer";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { env } from "node:process";
import { gzipSync } from "node:zlib";
import { chromium } from "playwright-core";

export function launch() {
  // The pages are files, so the browser gets no network at all.
  const args = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"];
  return chromium.launch({ executablePath: env.CHROMIUM ?? "/usr/bin/chromium", args });
}

export function ebprof(args, expectedStatus = 0) {
  const { status, stderr, error } = spawnSync(env.EBPROF ?? "ebprof", args, { encoding: "utf8" });
  if (status !== expectedStatus) throw new Error(`ebprof ${args.join(" ")}: status ${status}: ${error ?? stderr}`);
}

/**
 * Writes a page from `samples`, each of which is a bucket, a stack and a weight. A frame is a name,
 * or a name and a line of app.c. They go through ebprof as bare data in the stored format.
 */
export function writePage(path, samples, fields) {
  const [strings, numbers, callees, stacks] = [["", "/src/app.c"], new Map(), new Map(), []];
  const frames = { name: [], kind: [], file: [], line: [], binary: [], build_id: [] };
  for (const [, stack] of samples) {
    stacks.push(0, stack.length);
    stack.forEach((frame, depth) => {
      const [name, line = 0] = [frame].flat();
      if (!numbers.has(String(frame))) {
        numbers.set(String(frame), numbers.size);
        const kind = Number(name.startsWith("sys_"));
        const row = { name: strings.push(name) - 1, kind, file: Number(line > 0), line, binary: 0, build_id: 0 };
        for (const key in row) frames[key].push(row[key]);
      }
      // Every frame is stored as a new callee, which is valid though not compact.
      const caller = depth ? String(stack[depth - 1]) : null;
      const known = callees.get(caller) ?? 0;
      callees.set(caller, known + 1);
      stacks.push(known + numbers.get(String(frame)));
    });
  }
  const buckets = samples.map(([index, , weight], stack) => ({ index, stacks: [stack], weights: [weight] }));
  const meta = { type: "cpu", unit: "samples", frequency_hz: 100, labels: [], threads: false, warnings: [] };
  const profile = { ...meta, bucket_ms: 100, strings, frames, stacks, buckets, ...fields };
  const data = gzipSync(Buffer.from(JSON.stringify({ profiles: [profile] }))).toString("base64");
  const opening = '<!doctype html><script id="ebprof-profile" type="text/plain" data-version="1">';
  writeFileSync(`${path}.data`, `${opening}${data}</script>`);
  ebprof(["convert", `${path}.data`, "-o", path]);
}
