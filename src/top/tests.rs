//! Presses keys, and reads the screen from ratatui's test backend.

use std::time::Duration;

use ratatui_core::backend::TestBackend;
use ratatui_core::terminal::Terminal;
use unicode_width::UnicodeWidthStr;

use super::{App, History, KeyReader};
use crate::format::testing::parse;
use crate::profile::{FrameKind, Meta};

const STACKS: &str = "app;main;parse;copy 50\napp;main;send;copy 25\napp;main;send;write_[k] 20\n\
                      app;[truncated];odd 4\n[lost] 1";

fn app() -> App {
    let mut profile = parse(STACKS);
    profile.meta.duration = Some(Duration::from_secs(1));
    profile.meta.frequency_hz = Some(100);
    App::of_profile("test".into(), profile)
}

/// Types `keys`, and returns the lines of the screen.
fn after(app: &mut App, keys: &str, (width, height): (u16, u16)) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    for key in KeyReader::default().feed(keys.as_bytes()) {
        app.press(key);
    }
    terminal.draw(|it| app.draw(it.buffer_mut())).unwrap();
    let buffer = terminal.backend().buffer();
    let line = |y| {
        let mut line = String::new();
        while line.width() < width.into() {
            line += buffer[(line.width() as u16, y)].symbol();
        }
        line.trim_end().to_owned()
    };
    (0..height).map(line).collect()
}

#[test]
fn the_table_has_shares_cores_and_what_is_missing() {
    let screen = after(&mut app(), "", (72, 7));
    let expected = [
        " CPU time, 1.0 s: 1.000 cores, 100 samples  1.0% lost  4.0% truncated",
        "  ▾SELF   TOTAL    CORES  FUNCTION",
        "  75.0%   75.0%    0.750  copy",
        "  20.0%   20.0%    0.200  write_[k]",
    ];
    assert_eq!(screen[1..5], expected);
    let by_total = after(&mut app(), "o", (72, 7));
    assert_eq!(by_total[4], "   0.0%   95.0%    0.950  main");
}

#[test]
fn callers_fork_and_lead_to_their_own_callers() {
    let mut app = app();
    let expected = [
        "  OF IT  OF ALL  CALLERS OF copy",
        " 100.0%   75.0%  copy",
        "  66.7%   50.0%  ├ parse",
        "  66.7%   50.0%  │ main",
        "  66.7%   50.0%  │ app",
        "  33.3%   25.0%  └ send",
    ];
    assert_eq!(after(&mut app, "c", (40, 12))[2..8], expected);
    assert!(after(&mut app, "jjjj\r", (40, 12))[2].ends_with("CALLERS OF send"));
    assert_eq!(app.selection().total(), 45);
    assert_eq!(after(&mut app, "\x1b", (40, 12))[2..8], expected);
}

#[test]
fn the_flame_graph_is_walked_and_zoomed() {
    let (mut app, size) = (app(), (40, 10));
    let screen = after(&mut app, "f", size);
    assert_eq!(screen[5], "▏ ▏parse              ▏send");
    assert!(after(&mut app, "jjjl", size)[8].starts_with(" 45.0% total, 0.0% self"));
    let zoomed = after(&mut app, "\r", size);
    assert_eq!(zoomed[5..7], ["▏send", "▏copy                 ▏write_[k]"]);
    assert_eq!(app.selection().total(), 45);
    assert!(after(&mut app, "c", size)[2].ends_with("CALLERS OF send"));
    assert_eq!(after(&mut app, "\x1b\x1b", size)[5], screen[5]);
}

#[test]
fn a_search_counts_each_stack_once_and_survives_a_bad_pattern() {
    let (mut app, size) = (app(), (60, 8));
    let screen = after(&mut app, "/send|cop\r", size);
    assert!(screen[3].ends_with("copy") && screen[4].ends_with("send") && screen[5].is_empty());
    assert!(screen[7].contains("matches 95.0%"), "{screen:#?}");
    assert_eq!(app.selection().total(), 95);
    assert!(after(&mut app, "/(\r", size)[7].contains("unclosed group"));
    assert!(after(&mut app, "\x1b", size)[4].ends_with("write_[k]"));
}

#[test]
fn a_live_view_forgets_pauses_and_keeps_its_cursor_on_a_function() {
    let (mut app, size) = (
        App::of_recording("test".into(), History::new(Meta::default())),
        (60, 8),
    );
    let mut clock = 0;
    let mut record = |app: &mut App, stacks, seconds| {
        for _ in 0..seconds {
            clock += 1;
            app.add(parse(stacks), Duration::from_secs(clock));
            app.refresh();
        }
    };
    record(&mut app, "a;early 90\na;steady 9", 20);
    let paused = after(&mut app, "jp", size);
    record(&mut app, "a;steady 99", 10);
    assert_eq!(after(&mut app, "", size), paused);
    let recent = after(&mut app, "p", size);
    assert_eq!(recent[3], " 100.0%  100.0%    1.000  steady");
    let whole = after(&mut app, "a", size);
    assert!(whole[1].contains("all 30 s") && whole[3].ends_with("0.606  early"));
    assert!(after(&mut app, "c", size)[2].ends_with("CALLERS OF steady"));
}

#[test]
fn no_keys_names_or_sizes_cause_a_panic_or_a_control_character() {
    let mut random = fastrand::Rng::with_seed(1);
    let marks = format!("a{}", "\u{301}".repeat(5000));
    let names = [
        "\x1b[2J",
        "日本語の関数",
        "\u{9b}1m\u{202e}",
        "",
        "👩‍💻",
        &marks,
        "f",
    ];
    let mut profile = parse(STACKS);
    let frames = names.map(|name| profile.named_frame(name, FrameKind::User));
    for _ in 0..50 {
        let stack = (0..random.usize(..30)).map(|_| frames[random.usize(..frames.len())]);
        profile.add(&Vec::from_iter(stack), 1 << random.u8(..64));
    }
    let mut app = App::of_profile(names.concat(), profile);
    let keys = Vec::from_iter("j j j j k h l g G f f t c o ? a / ( \r \r \x1b \x1b[6~".split(' '));
    for _ in 0..3000 {
        let size = (random.u16(..90), random.u16(..9));
        let screen = after(&mut app, keys[random.usize(..keys.len())], size).concat();
        assert!(!screen.contains(crate::error::is_unprintable), "{screen:?}");
    }
}
