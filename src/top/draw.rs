//! Draws the screen: two lines of facts, the view, and a line of keys. Any size will do.

use std::time::Duration;

use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_core::style::{Color, Style};

use super::app::{App, Position, View};
use super::history::RARE;
use super::text::{bar, color, color_of, put};
use crate::analysis::functions::Order;
use crate::profile::{Category, SampleType};

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dim();
const CHOSEN: Style = Style::new().reversed();
const WARNING: Style = Style::new().bold().fg(Color::Indexed(1));
const BLACK: Color = Color::Indexed(16);
const MATCH: Style = (Style::new().underlined().fg(BLACK)).bg(Color::Indexed(213));

/// Narrower screens leave out the bars, and then the amounts, to make room for the names.
const WIDTH_FOR_BARS: u16 = 76;
const WIDTH_FOR_AMOUNTS: u16 = 50;
const BAR_COLUMNS: u16 = 10;
/// A name that would be cut to fewer columns says nothing, and is left out of the flame graph.
const MIN_NAME_COLUMNS: u16 = 4;

const HELP: [(&str, &str); 14] = [
    ("↑ ↓ ← →  k j h l", "move; also PgUp, PgDn, Home and End"),
    ("t  f  Tab", "the table of functions, or the flame graph"),
    ("c", "the callers of the chosen function"),
    ("Enter", "the same; in the flame graph, zoom to the frame"),
    ("Esc", "go back: close callers, zoom out, end the search"),
    ("/", "search by regex; lower case matches either case"),
    ("o", "order the table by self or by total"),
    ("a", "all since the start, or the last 10 seconds"),
    ("p  Space", "pause the view; sampling goes on"),
    ("s", "save the stacks that are shown to a new file"),
    ("q  Ctrl-C", "quit"),
    ("SELF", "the share of the function itself"),
    ("WAITS", "the share of time blocked that it waited for"),
    ("TOTAL", "the share of the function and all that it calls"),
];

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let mut body = buffer.area;
        // On a low screen, the view keeps its rows and the lines around it give way.
        if body.height >= 3 {
            self.draw_footer(buffer, take_bottom(&mut body));
        }
        if body.height >= 4 {
            self.draw_title(buffer, take_top(&mut body));
            self.draw_facts(buffer, take_top(&mut body));
        }
        self.size = (body.width, body.height.saturating_sub(1).max(1));
        if let Some(first) = self.help {
            self.help = Some(draw_help(buffer, body, first, self.shown.sample_type()));
        } else if self.shown.total == 0 {
            put(buffer, line(body, body.height / 2), self.why_empty(), PLAIN);
        } else if !self.callers.is_empty() {
            self.draw_callers(buffer, body);
        } else if self.view == View::Flame {
            self.draw_flame(buffer, body);
        } else {
            self.draw_table(buffer, body);
        }
    }

    fn why_empty(&self) -> &'static str {
        match &self.live {
            Some(live) if live.end.is_none() && self.shown.duration().is_none() => {
                " Waiting for the first samples."
            }
            Some(_) if self.shown.sample_type().is_off_cpu() => {
                " No samples: no thread of the target was blocked in this time."
            }
            Some(_) if self.shown.sample_type().is_memory() => {
                " No samples: the target touched no new memory in this time."
            }
            Some(_) if self.shown.sample_type().is_probe() => {
                " No samples: the probe did not fire in this time."
            }
            Some(_) => " No samples: the target did not run on a CPU in this time.",
            None => " The profile has no samples.",
        }
    }

    fn draw_title(&self, buffer: &mut Buffer, area: Rect) {
        let state = match &self.live {
            None => String::new(),
            Some(live) => match (&live.end, &live.paused) {
                (None, None) => "live".to_owned(),
                (None, Some(_)) => "PAUSED".to_owned(),
                (Some(end), None) => end.clone(),
                (Some(end), Some(_)) => format!("PAUSED, {end}"),
            },
        };
        buffer.set_style(area, CHOSEN);
        let width = area.width.saturating_sub(state.len() as u16 + 2);
        let rest = put(buffer, Rect { width, ..area }, " ebprof top  ", BOLD);
        put(buffer, rest, &self.subject, PLAIN);
        put(buffer, skip(area, width), &format!(" {state}"), BOLD);
    }

    fn draw_facts(&self, buffer: &mut Buffer, area: Rect) {
        let (shown, sample_type) = (&self.shown, &self.shown.profile.meta.sample_type);
        let period = shown.duration().map(|length| match &self.live {
            Some(live) if live.shows_whole => format!(", all {}", rounded(length)),
            Some(_) => format!(", last {}", rounded(length)),
            None => format!(", {}", rounded(length)),
        });
        let (what, period) = (sample_type.description(), period.unwrap_or_default());
        let mut rest = put(buffer, area, &format!(" {what}{period}: "), PLAIN);
        let amount = format!("{} {}", shown.amount(shown.total), shown.unit());
        rest = put(buffer, rest, &amount, BOLD);
        if sample_type.unit == crate::profile::Unit::Samples && shown.unit() != "samples" {
            let samples = crate::plural::counted(shown.total, "sample");
            rest = put(buffer, rest, &format!(", {samples}"), PLAIN);
        }
        if let Some(all) = (shown.profile.meta.unfiltered_total).filter(|&all| all > shown.total) {
            let kept = 100.0 * shown.total as f64 / all as f64;
            rest = put(buffer, rest, &format!(", {kept:.1}% of all"), PLAIN);
        }
        let rare = (shown.rare > 0).then(|| (shown.rare, format!("in {RARE}")));
        let flaws = [(shown.lost, "lost"), (shown.truncated, "truncated")];
        for (weight, flaw) in flaws.map(|(w, f)| (w, f.into())).into_iter().chain(rare) {
            let (share, style) = match weight {
                0 => ("0".to_owned(), DIM),
                _ => (shown.percent(weight), WARNING),
            };
            rest = put(buffer, rest, &format!("  {share} {flaw}"), style);
        }
    }

    fn draw_footer(&mut self, buffer: &mut Buffer, area: Rect) {
        let mut rest = area;
        let searched = self.search.as_ref().map(|search| search.as_str());
        if let Some(pattern) = self.typed.as_deref().or(searched) {
            rest = put(buffer, rest, &format!(" /{pattern}"), BOLD);
            if self.typed.is_some() {
                rest = put(buffer, rest, " ", CHOSEN);
            }
        }
        if let Some(message) = &self.message {
            put(buffer, rest, &format!(" {message}"), BOLD);
            return;
        }
        if let Some(search) = &self.search {
            let matched = self.shown.matched(search);
            let text = format!(" matches {} ", self.shown.percent(matched));
            rest = put(buffer, rest, &text, PLAIN);
        }
        for (key, effect) in self.hints() {
            if key.len() + effect.len() + 2 <= rest.width.into() {
                rest = put(buffer, rest, &format!(" {key}"), BOLD);
                rest = put(buffer, rest, &format!(" {effect} "), DIM);
            }
        }
    }

    /// The keys for the footer, the most needed first.
    fn hints(&self) -> Vec<(&'static str, &'static str)> {
        let mut hints = vec![("q", "quit"), ("?", "help")];
        match self.view {
            _ if self.typed.is_some() => return vec![("Enter", "keep"), ("Esc", "cancel")],
            _ if self.help.is_some() => return vec![("q", "quit"), ("Esc", "back")],
            _ if !self.callers.is_empty() => hints.extend([("Esc", "back"), ("f", "flame")]),
            View::Functions => hints.extend([("f", "flame"), ("c", "callers")]),
            View::Flame if self.flame.zoom.is_empty() => {
                hints.extend([("t", "table"), ("Enter", "zoom")]);
            }
            View::Flame => hints.extend([("t", "table"), ("Esc", "zoom out")]),
        }
        hints.extend([("/", "search"), ("s", "save")]);
        if let Some(live) = &self.live {
            hints.push(("a", if live.shows_whole { "recent" } else { "all" }));
            hints.push(("p", live.paused.as_ref().map_or("pause", |_| "resume")));
        }
        hints
    }

    fn draw_table(&mut self, buffer: &mut Buffer, mut body: Rect) {
        let (rows, at) = self.rows();
        let (shown, order) = (&self.shown, self.order);
        let ranked = |own, total| match order {
            Order::Own => own,
            Order::Total => total,
        };
        let headings = match (order, shown.sample_type().is_off_cpu()) {
            (Order::Own, false) => ["▾SELF", "TOTAL"],
            (Order::Total, false) => ["SELF", "▾TOTAL"],
            (Order::Own, true) => ["▾WAITS", "TOTAL"],
            (Order::Total, true) => ["WAITS", "▾TOTAL"],
        };
        self.draw_headings(buffer, &mut body, headings, "FUNCTION");
        if rows.is_empty() {
            put(buffer, body, " No function matches.", PLAIN);
        }
        let scroll = scrolled(self.table.scroll, at, rows.len(), body.height);
        let most = rows.first().map_or(0, |row| ranked(row.own, row.total));
        for ((index, row), area) in rows.iter().enumerate().skip(scroll).zip(body.rows()) {
            let weight = ranked(row.own, row.total);
            let shares = [row.own, row.total].map(|weight| shown.percent(weight));
            let rest = self.draw_figures(buffer, area, shares, (weight, most), &row.name);
            put(buffer, rest, &row.name, PLAIN);
            highlight(buffer, area, index == at);
        }
        self.table = Position { row: at, scroll };
    }

    fn draw_callers(&mut self, buffer: &mut Buffer, mut body: Rect) {
        let Some((function, Position { row, scroll })) = self.callers.pop() else {
            return;
        };
        let heading = format!("CALLERS OF {function}");
        self.draw_headings(buffer, &mut body, ["OF IT", "OF ALL"], &heading);
        let rows = self.shown.callers(&function);
        let row = row.min(rows.len().saturating_sub(1));
        let scroll = scrolled(scroll, row, rows.len(), body.height);
        if rows.is_empty() {
            put(buffer, body, " It has no samples in this time.", PLAIN);
        }
        for ((index, caller), area) in rows.iter().enumerate().skip(scroll).zip(body.rows()) {
            let (name, weight, whole) = (&caller.name, caller.weight, rows[0].weight);
            let part = format!("{:.1}%", 100.0 * weight as f64 / whole as f64);
            let shares = [part, self.shown.percent(weight)];
            let rest = self.draw_figures(buffer, area, shares, (weight, whole), name);
            let style = match &self.search {
                _ if !caller.is_function => DIM,
                Some(search) if search.is_match(name) => MATCH,
                _ => PLAIN,
            };
            let rest = put(buffer, rest, &caller.guides, DIM);
            put(buffer, rest, name, style);
            highlight(buffer, area, index == row);
        }
        self.callers.push((function, Position { row, scroll }));
    }

    /// The width of the column of amounts, which is 0 if there is no room for it.
    fn amount_columns(&self, area: Rect) -> usize {
        let widest = self.shown.amount(self.shown.total).len();
        usize::from(area.width >= WIDTH_FOR_AMOUNTS) * (widest.max(7) + 2)
    }

    fn draw_headings(&self, buffer: &mut Buffer, body: &mut Rect, shares: [&str; 2], name: &str) {
        if body.height >= 2 {
            let (area, [first, second]) = (take_top(body), shares);
            let (unit, width) = (self.shown.unit().to_uppercase(), self.amount_columns(area));
            let gap = " ".repeat(bar_columns(area).into());
            let text = format!("{first:>7}{second:>8}{unit:>width$.width$}  {gap}{name}");
            put(buffer, area, &text, BOLD);
        }
    }

    /// Draws a row's columns before the name, and returns the rest. A weight of `most` fills the bar.
    fn draw_figures(
        &self,
        buffer: &mut Buffer,
        area: Rect,
        [first, second]: [String; 2],
        (weight, most): (u64, u64),
        name: &str,
    ) -> Rect {
        let (amount, width) = (self.shown.amount(weight), self.amount_columns(area));
        let text = format!("{first:>7}{second:>8}{amount:>width$.width$}  ");
        let rest = put(buffer, area, &text, PLAIN);
        let columns = bar_columns(area);
        let bar = bar(
            weight as f64 / most.max(1) as f64,
            columns.saturating_sub(1),
        );
        put(
            buffer,
            rest,
            &bar,
            PLAIN.fg(color_of(name, self.shown.sample_type())),
        );
        skip(rest, columns)
    }

    fn draw_flame(&mut self, buffer: &mut Buffer, mut body: Rect) {
        let (shown, tree) = (&self.shown, self.shown.tree());
        let (path, zoomed) = (tree.follow(&self.flame.path), tree.follow(&self.flame.zoom));
        let (depth, chosen) = (path.len() - 1, path[path.len() - 1]);
        if body.height >= 2 {
            let (area, node) = (take_bottom(&mut body), &tree.nodes[chosen]);
            let [total, own] = [node.total, node.own].map(|weight| shown.percent(weight));
            let (amount, unit) = (shown.amount(node.total), shown.unit());
            let text = format!(" {total} total, {own} self, {amount} {unit}: ");
            let rest = put(buffer, area, &text, PLAIN);
            put(buffer, rest, tree.name(chosen), BOLD);
        }
        let rows = tree.layout(&zoomed, body.width);
        // Half of the screen is kept for what the chosen frame calls.
        let below = (depth + usize::from(body.height / 2)).min(rows.len() - 1);
        let scroll = scrolled(self.flame_scroll, below, rows.len(), body.height).min(depth);
        for ((depth, row), area) in rows.iter().enumerate().skip(scroll).zip(body.rows()) {
            for span in row {
                let name = tree.name(span.node);
                let style = match &self.search {
                    _ if span.node == chosen => CHOSEN.bold(),
                    Some(search) if depth > 0 && search.is_match(name) => MATCH,
                    _ if depth + 1 < zoomed.len() => DIM,
                    _ => PLAIN.fg(BLACK).bg(color_of(name, self.shown.sample_type())),
                };
                let (x, width) = (span.columns.start, span.columns.len() as u16);
                let area = Rect { x, width, ..area };
                buffer.set_style(area, style);
                let rest = put(buffer, area, "▏", style);
                if rest.width >= MIN_NAME_COLUMNS || name.len() <= rest.width.into() {
                    put(buffer, rest, name, style);
                }
            }
        }
        self.flame_scroll = scroll;
    }
}

/// Starts at the line `first`, or as near to it as fills the screen. Returns that line.
fn draw_help(buffer: &mut Buffer, body: Rect, first: usize, sample_type: &SampleType) -> usize {
    let first = first.min((HELP.len() + 1).saturating_sub(body.height.into()));
    let mut lines = body.rows();
    for ((keys, effect), area) in HELP.iter().skip(first).zip(&mut lines) {
        let rest = put(buffer, area, &format!(" {keys:<18}"), BOLD);
        put(buffer, rest, effect, PLAIN);
    }
    let mut rest = lines.next().unwrap_or_default();
    let is_state = |it: &Category| matches!(it, Category::Blocked | Category::Runnable);
    for category in Category::ALL.into_iter().filter(|it| !is_state(it)) {
        rest = put(buffer, rest, " █", PLAIN.fg(color(category, sample_type)));
        rest = put(buffer, rest, category.name(), PLAIN);
    }
    first
}

fn highlight(buffer: &mut Buffer, row: Rect, is_chosen: bool) {
    for position in row.positions().filter(|_| is_chosen) {
        // A reversed bar would show its empty part instead.
        if buffer[position].fg == Color::Reset {
            buffer[position].set_style(CHOSEN);
        }
    }
}

fn bar_columns(area: Rect) -> u16 {
    u16::from(area.width >= WIDTH_FOR_BARS) * (BAR_COLUMNS + 1)
}

/// The first of `len` rows to show, as near to `scroll` as keeps the row `at` on the screen.
fn scrolled(scroll: usize, at: usize, len: usize, height: u16) -> usize {
    let height = usize::from(height.max(1));
    let scroll = scroll.min(len.saturating_sub(height));
    scroll.clamp(at.saturating_sub(height - 1), at)
}

fn rounded(length: Duration) -> String {
    match length.as_secs_f64() {
        seconds @ ..9.5 => format!("{seconds:.1} s"),
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        _ => humantime::format_duration(Duration::from_secs(length.as_secs())).to_string(),
    }
}

fn line(area: Rect, row: u16) -> Rect {
    Rect::new(area.x, area.y + row, area.width, 1)
}

fn skip(area: Rect, columns: u16) -> Rect {
    let columns = columns.min(area.width);
    Rect::new(area.x + columns, area.y, area.width - columns, area.height)
}

fn take_top(area: &mut Rect) -> Rect {
    let top = line(*area, 0);
    (area.y, area.height) = (area.y + 1, area.height - 1);
    top
}

fn take_bottom(area: &mut Rect) -> Rect {
    area.height -= 1;
    line(*area, area.height)
}
