//! Writes a comparison for a terminal, for a pull request, or as JSON.

use std::io::{self, Write};

use super::{Change, Comparison, Finding, Measure, Rename, Side};
use crate::error::printable_line;
use crate::plural::counted;

/// The innermost frames of a path that are shown. JSON has them all.
const PATH_FRAMES: usize = 8;
/// These limits keep the Markdown within the size of a comment on a pull request.
const MARKDOWN_ROWS: usize = 15;
const MARKDOWN_NAME_CHARS: usize = 120;

pub fn json(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", serde_json::to_string_pretty(comparison)?)
}

pub fn text(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}\n{}", comparison.verdict(), comparison.basis())?;
    for (title, findings) in comparison.sections() {
        writeln!(out, "\n{title}:")?;
        for finding in findings {
            writeln!(out, "  {}", heading(finding, printable_line))?;
            writeln!(out, "    self   {}", figures(&finding.own))?;
            writeln!(out, "    total  {}", figures(&finding.total))?;
            writeln!(out, "    path   {}", path(&finding.path, printable_line))?;
        }
    }
    renames(&comparison.renames, printable_line, out)?;
    for warning in &comparison.warnings {
        writeln!(out, "\nwarning: {warning}")?;
    }
    Ok(())
}

pub fn markdown(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "### {}\n\n{}",
        comparison.verdict(),
        comparison.basis()
    )?;
    for (title, findings) in comparison.sections() {
        writeln!(
            out,
            "\n**{title}**\n\n| Function | Self | Total | Call path |\n|---|---|---|---|"
        )?;
        for finding in findings.iter().take(MARKDOWN_ROWS) {
            let [own, total] = [&finding.own, &finding.total].map(figures);
            let (heading, path) = (heading(finding, code), path(&finding.path, code));
            writeln!(out, "| {heading} | {own} | {total} | {path} |")?;
        }
        if findings.len() > MARKDOWN_ROWS {
            writeln!(out, "\nAnd {} more.", findings.len() - MARKDOWN_ROWS)?;
        }
    }
    renames(&comparison.renames, code, out)?;
    for warning in &comparison.warnings {
        writeln!(out, "\n> **Warning:** {warning}")?;
    }
    Ok(())
}

impl Comparison {
    pub fn verdict(&self) -> String {
        match self.regressions.len() {
            0 if self.samples_needed.is_some() => {
                "No regression found, but samples are few".to_owned()
            }
            0 => "No regression found".to_owned(),
            count => counted(count as u64, "regression"),
        }
    }

    /// Names the quantity that is compared, once for the start of a sentence and once for its
    /// middle.
    fn quantity(&self) -> (String, String) {
        match &self.sample_type {
            of if of.is_cpu() => ("CPU time".into(), "CPU time".into()),
            of if of.is_off_cpu() => ("Blocked time".into(), "blocked time".into()),
            of => (format!("The total of {of}"), of.to_string()),
        }
    }

    fn basis(&self) -> String {
        let [base, new] = [&self.base, &self.new].map(|side: &Side| {
            let amount = match side.cpu_seconds {
                Some(_) => counted(side.samples, "sample"),
                None => {
                    let digits = if self.unit == "seconds" { 6 } else { 0 };
                    let total = side.total * side.runs as f64;
                    format!("{total:.digits$} {}", self.unit)
                }
            };
            format!("{amount} in {}", counted(side.runs as u64, "run"))
        });
        let (subject, quantity) = self.quantity();
        let unit = if self.absolute {
            format!("Figures are percent of the base's {quantity}")
        } else if self.base.cpu_seconds.is_some() {
            "Figures are shares of the samples".to_owned()
        } else {
            format!("Figures are shares of {quantity}")
        };
        format!(
            "Base: {base}. New: {new}. {} tested at a threshold of {}.\n{subject} changed by {:+.1}%. {unit}, with 99% intervals.",
            counted(self.functions_tested as u64, "function"),
            self.threshold,
            self.total_change,
        )
    }

    fn sections(&self) -> impl Iterator<Item = (&str, &Vec<Finding>)> {
        let displaced = match &self.sample_type {
            of if of.is_cpu() => {
                "Same CPU time, but a larger share because something else got faster"
            }
            of if of.is_off_cpu() => {
                "Same blocked time, but a larger share because something else waits less"
            }
            _ => "Same amount, but a larger share because something else shrank",
        };
        let sections = [
            ("Regressions", &self.regressions),
            ("Improvements", &self.improvements),
            (displaced, &self.displaced),
            ("Only moved between a caller and its callee", &self.moved),
            (
                "A larger share, but the whole run is faster",
                &self.outweighed,
            ),
        ];
        sections.into_iter().filter(|section| !section.1.is_empty())
    }
}

fn heading(finding: &Finding, quote: fn(&str) -> String) -> String {
    let mut heading = quote(&finding.function);
    if finding.status != "changed" {
        heading += &format!(" ({})", finding.status);
    }
    match &finding.mostly_in {
        Some(callee) => heading + ", mostly in " + &quote(callee),
        None if finding.measure == Measure::Total => heading + ", with its callees",
        None => heading,
    }
}

fn figures(figures: &Change) -> String {
    let Change {
        base,
        new,
        change,
        interval: [low, high],
    } = figures;
    format!("{base:.2}% → {new:.2}%, {change:+.2} ({low:+.2} to {high:+.2})")
}

pub fn renames(
    renames: &[Rename],
    quote: fn(&str) -> String,
    out: &mut dyn Write,
) -> io::Result<()> {
    if !renames.is_empty() {
        writeln!(out, "\nTaken for renamed, by their place and weight:\n")?;
    }
    for Rename { base, new } in renames.iter().take(MARKDOWN_ROWS) {
        writeln!(out, "- {} is now {}", quote(base), quote(new))?;
    }
    Ok(())
}

pub fn path(path: &[String], quote: fn(&str) -> String) -> String {
    let hidden = path.len().saturating_sub(PATH_FRAMES);
    let shown = path[hidden..].iter().map(|name| quote(name));
    let frames: Vec<_> = (hidden > 0)
        .then(|| "…".to_owned())
        .into_iter()
        .chain(shown)
        .collect();
    frames.join(" → ")
}

/// Quotes a name as a Markdown code span. Neither a backtick nor a `|` in the name can end the span
/// or the table cell.
pub fn code(name: &str) -> String {
    let mut name = printable_line(name);
    if let Some((end, _)) = name.char_indices().nth(MARKDOWN_NAME_CHARS) {
        name.replace_range(end.., "…");
    }
    let name = name.replace("\\|", "\\ |").replace('|', "\\|");
    let longest = name.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{pad}{name}{pad}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_their_code_span() {
        assert_eq!(code("<b>@all"), "`<b>@all`");
        assert_eq!(code("`a``|\\|\x1b\u{202e}"), "``` `a``\\|\\ \\|?? ```");
    }
}
