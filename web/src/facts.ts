// Shows what never changes: the title, the profile's facts, its warnings, and a diff's findings.

import type { Finding, StoredProfile } from "./data";
import { el, fill, part } from "./dom";
import { changeCell, nameCell } from "./figures";
import { LOST, type Model, TRUNCATED } from "./model";
import { filterStacks, sum, weigh } from "./selection";
import type { Update } from "./state";
import { count, counted, duration, fullAmount, percent, points, printable } from "./text";

export function showFacts(model: Model, update: Update): void {
  const { title, generator, profiles, diff } = model.data;
  document.title = printable(title);
  fill(part("title"), printable(title));
  const everything = filterStacks(model, null, null);
  const sides = profiles.map((profile, side) => {
    const weights = weigh(model.buckets[side], everything, null);
    const name = diff ? ["Base", "New"][side] : "";
    return { profile, weights, name, total: sum(weights), prefix: name && `${name}: ` };
  });
  const totals = sides.map(({ prefix, total, profile }) => prefix + fullAmount(total, profile));
  fill(part("summary"), [model.main.description, ...totals].join(" · "));

  const warnings = [...(diff?.findings.warnings ?? [])];
  const lists = sides.map(({ profile, weights, name, total, prefix }, side) => {
    warnings.push(...profile.warnings.map((warning) => prefix + warning));
    const marked = (marker: string) => {
      const func = model.find(marker);
      const weight = func === undefined ? 0 : sum(weights, model.stacksOf(func));
      return weight ? `${fullAmount(weight, profile)}, ${percent(weight, total)}` : "none";
    };
    const leftOut = diff?.findings[side ? "new" : "base"].lost;
    const missing = [
      ["Lost", leftOut ? `${counted(leftOut, "sample")}, which the comparison leaves out` : marked(LOST)],
      ["Truncated", marked(TRUNCATED)],
    ];
    // A profile that came from another format has the marks, but not the recording's warnings.
    for (const [what, figure] of profile.warnings.length ? [] : missing) {
      if (figure !== "none") warnings.push(`${prefix}${what}: ${figure}`);
    }
    const facts = [
      ...(diff ? [[name, counted(diff.runs[side], "run")]] : []),
      ["Total", fullAmount(total, profile)],
      ...(profile.unfiltered_total ? [["Before the filters", fullAmount(profile.unfiltered_total, profile)]] : []),
      ["Stacks", count(weights.filter(Boolean).length)],
      ...recordedFacts(profile),
      ...missing,
    ];
    return el("dl", "", ...facts.flatMap(([key, value]) => [el("dt", "", key), el("dd", "", value)]));
  });
  fill(part("facts"), ...lists);
  fill(part("generator"), `Written by ${generator}.`);

  for (const warning of warnings) {
    const [what, ...help] = warning.split("\nhelp: ").map(printable);
    part("warnings").append(el("li", "", what, ...help.map((text) => el("div", "muted", text))));
  }
  const badge = part("warning-count");
  badge.hidden = warnings.length === 0;
  fill(badge, counted(warnings.length, "warning"));
  badge.addEventListener("click", () => part("about").focus());
  showFindings(model, update);
}

function recordedFacts(profile: StoredProfile): string[][] {
  const { start_ns, duration_ns, frequency_hz, bucket_ms } = profile;
  const assumedRate = profile.unit === "samples" && profile.weight_ns && Math.round(1e9 / profile.weight_ns);
  const facts: [string, string | 0 | false | null][] = [
    ["Type", profile.description],
    ["Started", start_ns && `${new Date(start_ns / 1e6).toISOString().slice(0, 19).replace("T", " ")} UTC`],
    ["Duration", duration_ns && duration(duration_ns)],
    ["Rate", frequency_hz ? `${frequency_hz} Hz` : assumedRate && `not stated, so ${assumedRate} Hz is assumed`],
    ["Time axis", bucket_ms ? `buckets of ${count(bucket_ms)} ms` : "none"],
    ...profile.labels,
  ];
  return facts.flatMap(([key, value]) => (value ? [[printable(key), printable(value)]] : []));
}

function showFindings(model: Model, update: Update): void {
  const findings = model.data.diff?.findings;
  if (!findings) return;
  const row = (kind: string, finding: Finding) => {
    const { base, new: now, change, interval } = finding[finding.measure];
    const func = model.find(printable(finding.function));
    return el(
      "tr",
      "",
      el("td", "", kind),
      el("td", "number", `${finding.measure} ${percent(base, 100)} → ${percent(now, 100)}`),
      changeCell(change),
      el("td", "number muted", interval.map(points).join(" to ")),
      func === undefined
        ? el("td", "wide code", printable(finding.function))
        : nameCell(model, func, () => update({ chosen: func })),
    );
  };
  const rows = [
    ...findings.regressions.map((finding) => row("Regression", finding)),
    ...findings.improvements.map((finding) => row("Improvement", finding)),
    ...findings.displaced.map((finding) => row("Larger share only", finding)),
  ];
  part("findings").hidden = rows.length === 0;
  fill(part("findings-basis"), `Changes of at least ${findings.threshold} points, with 99% intervals`);
  for (const row of rows) part("finding-rows").append(row);
}
