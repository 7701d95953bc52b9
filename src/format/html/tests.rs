use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::format::testing::{awkward_profile, folded, parse, refusal, seeded};
use crate::profile::{FIRST_BUCKET, Frame, FrameKind, Meta, SampleType};

fn page(profile: &Profile) -> String {
    let mut page = Vec::new();
    write(profile, "title", &mut page).unwrap();
    String::from_utf8(page).unwrap()
}

fn json_of(page: &str) -> Value {
    let text = find_data(page.as_bytes()).unwrap().1;
    let text = str::from_utf8(text).unwrap().replace('\n', "");
    serde_json::from_reader(GzDecoder::new(&BASE64_STANDARD.decode(text).unwrap()[..])).unwrap()
}

fn page_of(json: &str) -> String {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(json.as_bytes()).unwrap();
    let text = BASE64_STANDARD.encode(gzip.finish().unwrap());
    format!("<!doctype html>{OPENING}1\">{text}</script>")
}

fn recording() -> Profile {
    let meta = Meta {
        sample_type: SampleType::OFF_CPU,
        start: Some(SystemTime::UNIX_EPOCH + Duration::new(1_800_000_000, 123_456_789)),
        duration: Some(Duration::from_millis(2050)),
        labels: vec![("service".into(), "shop".into())],
        threads: true,
        unfiltered_total: Some(u64::MAX),
        warnings: vec!["3 samples were lost\nhelp: lower the rate".into()],
        ..Meta::default()
    };
    let mut profile = Profile::with_timeline(meta, FIRST_BUCKET);
    let mut random = fastrand::Rng::with_seed(1);
    let frames = Vec::from_iter((0..8).map(|n| {
        let [name, file, binary, build_id] =
            [&format!("f{}", n / 2), "a.c", "/bin/a", "abcd"].map(|s| profile.intern_string(s));
        let kind = [FrameKind::User, FrameKind::Kernel, FrameKind::Jit][n as usize % 3];
        profile.intern_frame(Frame {
            name,
            kind,
            file,
            line: n,
            binary,
            build_id,
            ..Frame::default()
        })
    }));
    for _ in 0..60 {
        let stack = Vec::from_iter((0..random.u8(..5)).map(|_| frames[random.usize(..8)]));
        let stack = profile.intern_stack(&stack);
        let at = Duration::from_millis(random.u64(..2000));
        profile.add_at(stack, random.u64(1..1 << 56), at);
    }
    profile
}

/// Spells out all that the profile knows of each weight.
fn cells(profile: &Profile) -> Vec<String> {
    let describe = |&id| {
        let frame = profile.frame(id);
        let texts = [frame.name, frame.file, frame.binary, frame.build_id];
        (texts.map(|id| profile.string(id)), frame.kind, frame.line)
    };
    let mut cells = Vec::from_iter(profile.timeline().unwrap().cells().iter().map(|cell| {
        let stack = Vec::from_iter(profile.stack(cell.stack).iter().map(describe));
        format!("{:?} {stack:?} {}", cell.start, cell.weight)
    }));
    cells.sort();
    cells
}

#[test]
fn a_page_keeps_all_of_a_recording_through_crlf_and_a_bom() {
    let original = recording();
    let page = page(&original);
    for text in [format!("\u{feff}\n{page}").replace('\n', "\r\n"), page] {
        let read = parse(&text);
        assert_eq!(read.meta, original.meta);
        assert_eq!(cells(&read), cells(&original));
    }
}

#[test]
fn a_part_of_a_profile_gives_away_no_other_names() {
    let part = parse("app;shown 1\napp;secret 2\n").map_stacks(|stack, kept| {
        kept.extend(stack);
        stack[1].index() == 1
    });
    let strings = json_of(&page(&part))["profiles"][0]["strings"].to_string();
    assert!(strings.contains("shown") && !strings.contains("secret"));
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let profile = parse("a;b 1\n");
    let good = page(&profile);
    let data = good.find(OPENING).unwrap() + OPENING.len();
    assert!(refusal(&good.replace("data-version=\"1", "data-version=\"2")).contains("version 2"));
    assert!(refusal(&good[..data + 40]).contains("cut short"));
    assert!(refusal(&[&good[..data + 40], &good[data + 44..]].concat()).contains("damaged"));

    let mut diff_page = Vec::new();
    let diff = Diff {
        sides: [&profile, &profile],
        runs: [1, 1],
        absolute: false,
        findings: &json!({}),
    };
    write_diff(&diff, "title", &mut diff_page).unwrap();
    assert!(refusal(str::from_utf8(&diff_page).unwrap()).contains("`ebprof diff`"));

    let bomb = page_of(&" ".repeat(2 << 20));
    let error = read_within(&mut bomb.as_bytes(), 1 << 20).unwrap_err();
    assert!(error.to_string().contains("more than 1 MiB"), "{error:#}");
}

#[test]
fn shared_frames_cannot_make_a_small_file_slow() {
    let mut codes = vec![0, 1 << 16];
    codes.resize(2 + (1 << 16), 0);
    codes.extend([1 << 16, 0].repeat(1 << 13));
    let error = stacks::unpack(&codes, 1, |_| {}).unwrap_err();
    assert!(error.to_string().contains("more than"), "{error}");
}

fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
        Value::Object(keys) => keys.values_mut().flat_map(numbers).collect(),
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

#[test]
fn any_wrong_number_gives_a_profile_or_an_error() {
    let (good, mut refused) = (json_of(&page(&recording())), 0);
    for at in 0..numbers(&mut good.clone()).len() {
        for wrong in [0, 77, u32::MAX.into(), u64::MAX] {
            let mut json = good.clone();
            *numbers(&mut json)[at] = wrong.into();
            match read(&mut page_of(&json.to_string()).as_bytes()) {
                Ok(profile) => assert!(profile.total() > 0),
                Err(error) => refused += usize::from(error.to_string().contains("damaged")),
            }
        }
    }
    assert!(refused > 100, "{refused}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_names_come_back(profile in awkward_profile()) {
        let read = parse(&page(&profile));
        prop_assert!(read.timeline().is_none());
        prop_assert_eq!(folded(&read), folded(&profile));
    }
}
