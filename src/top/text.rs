//! Puts text on the screen. All of it passes through [`put`], so no name can act on the terminal.

use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_core::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

use crate::error::printable_line;
use crate::profile::{Category, FrameKind, SampleType};

/// Bounds the work for a huge name, and the combining marks that can pile up in a cell.
const MAX_CHARS_PER_COLUMN: usize = 4;

/// Writes `text` in the first row of `area`, with `…` if it is cut. Returns the rest of the row.
pub fn put(buffer: &mut Buffer, area: Rect, text: &str, style: Style) -> Rect {
    let area = area.intersection(buffer.area);
    if area.is_empty() {
        return area;
    }
    let room = usize::from(area.width);
    let end = text.char_indices().nth(room * MAX_CHARS_PER_COLUMN);
    let text = printable_line(&text[..end.map_or(text.len(), |(at, _)| at)]);
    let is_cut = room > 1 && (end.is_some() || text.width() > room);
    let (mut x, y) = buffer.set_stringn(area.x, area.y, text, room - usize::from(is_cut), style);
    if is_cut {
        (x, _) = buffer.set_stringn(x, y, "…", 1, style);
    }
    Rect::new(x, y, area.right() - x, 1)
}

/// The colour of a frame's kind of code, from the cube of 216 that all terminals have.
pub fn color_of(label: &str, sample_type: &SampleType) -> Color {
    let (name, kind) = match (label.strip_suffix("_[k]"), label.strip_suffix("_[j]")) {
        (Some(name), _) => (name, FrameKind::Kernel),
        (_, Some(name)) => (name, FrameKind::Jit),
        _ => (label, FrameKind::User),
    };
    color(Category::of(name, kind), sample_type)
}

pub fn color(category: Category, sample_type: &SampleType) -> Color {
    // The cube's levels are 0, 95, 135, 175, 215 and 255.
    let [red, green, blue] = category
        .color(sample_type)
        .map(|value| value.saturating_sub(35) / 40);
    Color::Indexed(16 + 36 * red + 6 * green + blue)
}

/// A bar that fills `share` of `columns`, in eighths of a column.
pub fn bar(share: f64, columns: u16) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * f64::from(columns) * 8.0).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}
