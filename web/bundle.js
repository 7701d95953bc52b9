// Prints the viewer as one file. Its policy lets only its own script and style run, and loads nothing.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { stdout } from "node:process";
import { buildSync } from "esbuild";

function bundle(entry) {
  const options = { bundle: true, minify: true, lineLimit: 200, target: "es2022", write: false };
  const { text } = buildSync({ entryPoints: [entry], ...options }).outputFiles[0];
  return { text, hash: `'sha256-${createHash("sha256").update(text).digest("base64")}'` };
}

const [script, style] = ["src/main.ts", "src/style.css"].map(bundle);
const policy = [
  "default-src 'none'",
  `script-src ${script.hash}`,
  `style-src ${style.hash}`,
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  "require-trusted-types-for 'script'",
];
const parts = {
  policy: `<meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}" />`,
  style: `<style>${style.text}</style>`,
  script: `<script>${script.text}</script>`,
};
const template = readFileSync("src/page.html", "utf8").replace(/^ +/gm, "");
stdout.write(template.replace(/<!--(policy|style|script)-->/g, (_, name) => parts[name]));
