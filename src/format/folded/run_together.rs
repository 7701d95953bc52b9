//! Notices a folded file that has lost its line ends, as by `tr -d '\n'` or `echo $(cat FILE)`.
//!
//! `main;a 10main;b 20` is a well-formed line with a frame `a 10main`, so only its names show it.

use crate::error::with_help;
use crate::format::text::excerpt;

const REMEDY: &str = "copy it again with one stack a line, and end each file with a line break \
    before joining it to another";

/// Whether `frame` ends in a count and then `root`, with which the next line would have begun.
pub fn ends_in_root(frame: &str, root: &str) -> bool {
    let Some(before) = frame.strip_suffix(root).filter(|_| !root.is_empty()) else {
        return false;
    };
    let before = before.strip_suffix([' ', '\t']).unwrap_or(before);
    let name = before.trim_end_matches(|c: char| c.is_ascii_digit());
    name.len() < before.len() && name.ends_with([' ', '\t'])
}

/// Whether a word in `frame` could be a count. Real names have such words only rarely, except
/// within brackets.
pub fn holds_count(frame: &str) -> bool {
    let mut depth = 0i64;
    frame.as_bytes().windows(2).any(|pair| {
        depth += i64::from(b"(<[{".contains(&pair[0])) - i64::from(b")>]}".contains(&pair[0]));
        depth == 0 && pair[0].is_ascii_whitespace() && pair[1].is_ascii_digit()
    }) && super::split_number(frame).is_none()
}

pub fn refusal(frame: &str) -> anyhow::Error {
    let cause = format!(
        "its line ends are missing, so that its stacks have run together at `{}`",
        excerpt(frame)
    );
    with_help(cause, REMEDY)
}

pub fn warning(number: u64, frame: &str) -> String {
    format!(
        "line {number}: a line end seems to be missing in `{}`; if so, two stacks have run \
         together and a count is lost\nhelp: {REMEDY}",
        excerpt(frame)
    )
}

#[cfg(test)]
mod tests {
    use crate::format::Options;
    use crate::format::testing::{convert, refusal};

    #[test]
    fn a_file_without_line_ends_is_refused() {
        for text in [
            "main;a 10main;b 20main;c 30",
            "main;a 10 main;b 20 main;c 30\n",
            "main 10main;b 20main;c 30",
            "app;a 10sh;b 20vi;c 30",
            "a 10b 20c 30",
            "# ebprof type=cpu unit=samples rate=999Hz 0main;a 10main;b 20",
        ] {
            let cause =
                match crate::format::read_with(&mut text.as_bytes(), "", &Options::default()) {
                    Ok(reading) => reading.warnings.concat(),
                    Err(error) => format!("{error:#}"),
                };
            assert!(cause.contains("line end"), "{text}: {cause}");
        }
        assert!(refusal("main;a 10main;b 20main;c 30").contains("`a 10main`"));
    }

    #[test]
    fn one_missing_line_end_among_many_lines_is_a_warning() {
        let (_, warnings) = convert("m;a 1\nm;b 2m;c 3\nm;d 4\n", &Options::default());
        assert!(warnings.starts_with("line 2: a line end"), "{warnings}");
    }

    #[test]
    fn numbers_in_real_names_pass() {
        for text in [
            "app;Worker 1;f<int, 3ul>;<[u8: 4] as T>::g;run (a b 2.py:7) 5",
            "app;pool 2nd;f 5\napp;g 1",
        ] {
            assert_eq!(convert(text, &Options::default()).1, "", "{text}");
        }
    }
}
