//! Prints figures in Markdown, for the docs.

/// The minimum, the median and the maximum of several runs.
#[derive(Clone, Copy)]
pub struct Spread {
    least: f64,
    pub median: f64,
    most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            least: values[0],
            median: values[last / 2].midpoint(values[values.len() / 2]),
            most: values[last],
        }
    }

    pub fn show(self, decimals: usize) -> String {
        let Self {
            least,
            median,
            most,
        } = self;
        match median.is_nan() {
            true => "-".to_owned(),
            false => format!("{median:.0$} ({least:.0$}–{most:.0$})", decimals),
        }
    }

    /// Formats the ratio of the two medians.
    pub fn ratio(self, other: Self) -> String {
        match self.median / other.median {
            ratio if !ratio.is_finite() => "-".to_owned(),
            ratio if ratio < 0.01 => format!("{ratio:.5}"),
            ratio => format!("{ratio:.2}"),
        }
    }
}

pub fn print_head(headings: impl IntoIterator<Item = impl ToString>) {
    let headings = Vec::from_iter(headings.into_iter().map(|heading| heading.to_string()));
    println!("| | {} |", headings.join(" | "));
    println!("|---|{}", "---:|".repeat(headings.len()));
}

pub fn print_row(heading: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {heading} | {} |", Vec::from_iter(cells).join(" | "));
}
