//! Writes a report as text.
//!
//! Scripts read the tables, so in the default [`Style`] these have five columns and whole names.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::outline::{Outline, Pruned};
use super::{Report, Rows};
use crate::analysis::waits::WaitingPlace;
use crate::format::folded::split_kind;
use crate::format::short_name::fit;
use crate::plural::counted;
use crate::profile::{Category, DEFAULT_FREQUENCY_HZ, SampleType, Unit};

/// A name gets this many columns even if the line then wraps.
const MIN_NAME_WIDTH: usize = 12;
/// The most levels by which a tree is indented.
const MAX_INDENT: usize = 24;
const BOLD: &str = "1";
const DIM: &str = "2";

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The columns that a line may fill.
    pub width: Option<usize>,
    pub color: bool,
    /// Whether a table shows seconds and cores in place of weights. A tree always does.
    pub seconds: bool,
}

impl Style {
    fn paint(self, code: &str, text: &str) -> String {
        match self.color && !text.is_empty() {
            true => format!("\x1b[{code}m{text}\x1b[0m"),
            false => text.to_owned(),
        }
    }

    /// The columns that are left after `used`.
    fn room(self, used: usize) -> usize {
        let left = |width: usize| width.saturating_sub(used).max(MIN_NAME_WIDTH);
        self.width.map_or(usize::MAX, left)
    }

    /// Shortens `label` to `room` columns and colours it. Also returns the room that is left.
    fn name(self, label: &str, room: usize, of: &SampleType) -> (String, usize) {
        let (name, kind) = split_kind(label);
        // More terminals have the cube of 6 × 6 × 6 colours than have true colour. Its darker
        // shades can be read on a light background too.
        let [r, g, b] = Category::of(name, kind)
            .color(of)
            .map(|channel| channel / 56);
        let text = fit(label, room);
        let code = format!("38;5;{}", 16 + 36 * r + 6 * g + b);
        (self.paint(&code, &text), room.saturating_sub(text.width()))
    }
}

#[derive(Clone, Copy)]
enum Measure {
    Percent,
    Weight,
    Seconds,
    Cores,
}

/// A column of numbers. `index` chooses between a row's self weight and its total.
struct Column {
    title: String,
    measure: Measure,
    index: usize,
    width: usize,
}

const OWN: usize = 0;
const TOTAL: usize = 1;

struct Printer<'a> {
    report: &'a Report,
    style: Style,
    columns: Vec<Column>,
    out: &'a mut dyn Write,
}

impl Report {
    /// Writes a line with the totals, a blank line, the columns' titles and the rows.
    pub fn write_text(&self, mut style: Style, out: &mut dyn Write) -> io::Result<()> {
        style.seconds |= matches!(self.rows, Rows::Tree(_) | Rows::Callers(_));
        let mut printer = Printer {
            report: self,
            style,
            columns: Vec::new(),
            out,
        };
        printer.summary()?;
        match &self.rows {
            Rows::Functions(rows) => {
                printer.add_columns("self", OWN);
                printer.add_columns("total", TOTAL);
                printer.titles("function")?;
                rows.iter().try_for_each(|row| {
                    let numbers = printer.numbers([row.own, row.total]);
                    let (name, _) =
                        style.name(&row.name, style.room(numbers.len()), &self.meta.sample_type);
                    writeln!(printer.out, "{numbers}{name}")
                })
            }
            Rows::Waits(places) => printer.waits(places),
            Rows::Tree(outline) => {
                printer.add_columns("total", TOTAL);
                printer.add_column("self%", Measure::Percent, OWN);
                printer.tree(outline, "function, then what it calls")
            }
            Rows::Callers(outline) => {
                printer.add_columns("total", TOTAL);
                printer.tree(outline, "function, then its callers")
            }
        }
    }

    fn cell(&self, measure: Measure, weight: u64) -> String {
        match measure {
            Measure::Percent => format!("{:.2}%", self.percent(weight)),
            Measure::Weight => weight.to_string(),
            Measure::Seconds => format!("{:.3}", self.seconds(weight).unwrap_or_default()),
            Measure::Cores => format!("{:.3}", self.cores(weight).unwrap_or_default()),
        }
    }

    fn cores_title(&self) -> &'static str {
        match self.meta.sample_type.is_cpu() {
            true => "cores",
            false => "threads",
        }
    }
}

impl Printer<'_> {
    fn summary(&mut self) -> io::Result<()> {
        let report = self.report;
        let (total, unit) = (report.total, report.meta.sample_type.weight_name());
        let table = |shown: usize, noun| {
            let all = counted((shown + report.omitted) as u64, noun);
            let mut parts = vec![format!("{total} {unit} in {all}")];
            parts.extend((report.omitted > 0).then(|| format!("showing the top {shown}")));
            parts
        };
        let mut parts = match &report.rows {
            Rows::Functions(rows) => table(rows.len(), "function"),
            Rows::Waits(rows) => table(rows.len(), "place"),
            Rows::Tree(_) => vec![format!("{total} {unit}")],
            Rows::Callers(outline) => vec![format!("{} of {total} {unit} match", outline.total)],
        };
        let is_rate_assumed =
            report.meta.sample_type.unit == Unit::Samples && report.meta.frequency_hz.is_none();
        if let Some(seconds) = report.seconds(total)
            && (self.style.seconds || report.duration_seconds().is_some())
        {
            let mut time = format!("{seconds:.3} s in all");
            if is_rate_assumed {
                time += &format!(" if sampled at {DEFAULT_FREQUENCY_HZ} Hz");
            }
            if let Some((cores, duration)) = report.cores(total).zip(report.duration_seconds()) {
                time += &format!(", {cores:.2} {} for {duration:.1} s", report.cores_title());
            }
            parts.push(time);
        }
        let is_too_long = parts.join("; ").width() > self.style.room(0);
        let summary = parts.join(if is_too_long { "\n" } else { "; " });
        writeln!(self.out, "{summary}\n")
    }

    fn add_column(&mut self, title: &str, measure: Measure, index: usize) {
        let widest = self.report.cell(measure, self.report.total).len();
        let least = match measure {
            Measure::Percent => "100.00%".len(),
            _ => "total".len(),
        };
        self.columns.push(Column {
            title: title.to_owned(),
            measure,
            index,
            width: widest.max(least).max(title.len()),
        });
    }

    /// Adds a share, and beside it the weight or the time.
    fn add_columns(&mut self, title: &str, index: usize) {
        self.add_column(&format!("{title}%"), Measure::Percent, index);
        if !self.style.seconds || self.report.seconds(0).is_none() {
            return self.add_column(title, Measure::Weight, index);
        }
        self.add_column("seconds", Measure::Seconds, index);
        // A narrow terminal needs the room for names.
        let has_room = self.style.room(0) >= if self.columns.len() > 2 { 100 } else { 60 };
        if self.report.cores(0).is_some() && has_room {
            self.add_column(self.report.cores_title(), Measure::Cores, index);
        }
    }

    fn titles(&mut self, last: &str) -> io::Result<()> {
        let titles = self.columns.iter();
        let titles = String::from_iter(titles.map(|c| format!("{:>1$}  ", c.title, c.width)));
        let line = format!(
            "{titles}{last:.0$}",
            self.style.room(titles.len()).min(last.len())
        );
        writeln!(self.out, "{}", self.style.paint(BOLD, &line))
    }

    fn numbers(&self, weights: [u64; 2]) -> String {
        String::from_iter(self.columns.iter().map(|column| {
            let cell = self.report.cell(column.measure, weights[column.index]);
            format!("{cell:>0$}  ", column.width)
        }))
    }

    fn waits(&mut self, places: &[WaitingPlace]) -> io::Result<()> {
        let style = self.style;
        self.add_columns("self", OWN);
        if !style.seconds {
            self.add_columns("total", TOTAL);
        }
        self.titles("function < callers  [how it waits]")?;
        for place in places {
            let numbers = self.numbers([place.weight, place.total]);
            let (name, mut room) = style.name(
                &place.function,
                style.room(numbers.len()),
                &self.report.meta.sample_type,
            );
            // What does not fit is left out, and the parts claim room in the order of their use.
            let mut claim = |before: &str, label: &str, after: &str| {
                let most = room.checked_sub(before.len() + after.len())?;
                let text = fit(label, style.width.map_or(most, |_| most.min(32)));
                (text == label || (most >= MIN_NAME_WIDTH && !text.is_empty())).then(|| {
                    room = most - text.width();
                    text
                })
            };
            let call = (place.call.as_ref()).and_then(|call| claim("  [", call, "]"));
            let mut callers = place.callers.iter();
            let first = callers.next().and_then(|caller| claim(" < ", caller, ""));
            let via = (place.via.as_ref()).filter(|&via| Some(via) != place.call.as_ref());
            let via = via.and_then(|via| claim("  [", via, "]"));
            let others = callers.map_while(|caller| first.as_ref().and(claim(" < ", caller, "")));
            let callers = first.clone().into_iter().chain(others);
            let callers = String::from_iter(callers.map(|caller| format!(" < {caller}")));
            let how = match Vec::from_iter(via.into_iter().chain(call)).join(", ") {
                how if how.is_empty() => how,
                how => style.paint(DIM, &format!("  [{how}]")),
            };
            writeln!(self.out, "{numbers}{name}{callers}{how}")?;
        }
        Ok(())
    }

    /// Only a fork indents, so a chain of single children stays in one column.
    fn tree(&mut self, outline: &Outline, title: &str) -> io::Result<()> {
        let (style, report) = (self.style, self.report);
        self.titles(title)?;
        let note = |pruned: Pruned| match pruned.branches {
            0 => String::new(),
            count => format!("  [+{count}: {:.2}%]", report.percent(pruned.weight)),
        };
        // For each fork above the line, whether it has more branches to come.
        let mut open_forks: Vec<bool> = Vec::new();
        for line in &outline.lines {
            open_forks.truncate(line.forks - usize::from(line.has_next_sibling.is_some()));
            let numbers = self.numbers([line.own, line.total]);
            let room = style.room(numbers.len());
            let levels = (room.saturating_sub(30) / 2).clamp(1, MAX_INDENT);
            let mut guides = match line.forks.saturating_sub(levels) {
                0 => String::new(),
                hidden => format!("{hidden:>2}» "),
            };
            let visible = &open_forks[line.forks.saturating_sub(levels)..];
            guides.extend(visible.iter().map(|&open| if open { "│ " } else { "  " }));
            guides.extend(
                line.has_next_sibling
                    .map(|more| if more { "├ " } else { "└ " }),
            );
            open_forks.extend(line.has_next_sibling);
            let (room, note) = (room.saturating_sub(guides.width()), note(line.pruned));
            let note = if room >= note.len() + MIN_NAME_WIDTH {
                &note
            } else {
                ""
            };
            let (name, _) = style.name(&line.name, room - note.len(), &report.meta.sample_type);
            let [guides, note] = [&*guides, note].map(|text| style.paint(DIM, text));
            writeln!(self.out, "{numbers}{guides}{name}{note}")?;
        }
        if outline.pruned_roots.branches > 0 {
            let numbers = self.numbers([0, outline.pruned_roots.weight]);
            writeln!(self.out, "{numbers}[+{}]", outline.pruned_roots.branches)?;
        }
        if report.omitted > 0 {
            let rows = counted(report.omitted as u64, "row");
            writeln!(self.out, "\n[+N] stands for N branches that are left out.")?;
            writeln!(self.out, "--min-share 0 --depth 0 -n 0 shows {rows} more.")?;
        }
        Ok(())
    }
}
