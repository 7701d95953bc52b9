//! Prints the table of a profile's functions.

use std::io::{self, Write};

use super::functions::{FunctionWeights, Order, rank};
use crate::plural::counted;
use crate::profile::Profile;

pub struct Report {
    rows: Vec<FunctionWeights>,
    total: u64,
    unit: String,
}

impl Report {
    pub fn new(profile: &Profile, order: Order) -> Self {
        Self {
            rows: rank(profile, order),
            total: profile.total(),
            unit: profile.meta.sample_type.weight_name(),
        }
    }

    /// Writes a line with the totals, and then the first `limit` rows.
    pub fn write(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let (total, functions) = (self.total, self.rows.len());
        let rows = counted(functions as u64, "function");
        write!(out, "{total} {} in {rows}", self.unit)?;
        if limit < functions {
            write!(out, "; showing the top {limit}")?;
        }
        let width = total.to_string().len().max("total".len());
        writeln!(
            out,
            "\n\n  self%  {:>width$}   total%  {:>width$}  function",
            "self", "total"
        )?;
        for row in self.rows.iter().take(limit) {
            for weight in [row.own, row.total] {
                let percent = 100.0 * weight as f64 / total as f64;
                write!(out, "{percent:6.2}%  {weight:width$}  ")?;
            }
            writeln!(out, "{}", row.name)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::testing::parse;

    fn table(text: &str, order: Order, limit: usize) -> String {
        let mut out = Vec::new();
        let report = Report::new(&parse(text), order);
        report.write(limit, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn recursion_counts_once_and_names_stay_text() {
        assert_eq!(
            table("app;f;g;f 6\napp;f;f_[k] 3\napp;\x1b[2J 1", Order::Own, 3),
            "10 samples in 5 functions; showing the top 3\n\n\
             \x20 self%   self   total%  total  function\n\
             \x2060.00%      6   90.00%      9  f\n\
             \x2030.00%      3   30.00%      3  f_[k]\n\
             \x2010.00%      1   10.00%      1  ?[2J\n"
        );
    }

    #[test]
    fn callers_lead_by_total() {
        let table = table("app;b 1\napp;a 1", Order::Total, 9);
        let names = table
            .lines()
            .skip(3)
            .flat_map(|row| row.split(' ').next_back());
        assert_eq!(names.collect::<Vec<_>>(), ["app", "a", "b"]);
    }
}
