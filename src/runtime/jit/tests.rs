//! The parsers and the table against simple models and against noise; the limit on names.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::Arc;

use fastrand::Rng;

use super::dump::Dump;
use super::perf_map::PerfMap;
use super::table::{CodeTable, Name};
use super::{Jit, java};
use crate::elf::FileOffset;
use crate::process::{AddressSpace, Backing, ExecStamp, Mapping, Mappings};
use crate::runtime::node::V8Names;
use crate::runtime::{CodeNamer, FrameOverrides, Subject};
use crate::sys::guarded_file::GuardedFile;

const PID: u32 = 7;
const ADDRESSES: u64 = 64;

/// The name at each address.
type Model = Vec<Option<String>>;

/// A random function, which is entered in the model.
fn function(random: &mut Rng, model: &mut Model) -> (u64, u64, String) {
    let (start, len) = (random.u64(0..ADDRESSES - 16), random.u64(0..16));
    let name = format!("f {}", random.u16(..));
    model[start as usize..][..len as usize].fill(Some(name.clone()));
    (start, len, name)
}

fn names(table: &CodeTable, time_ns: u64) -> Model {
    let name = |address| table.name(address, time_ns).map(|name| name.to_string());
    (0..ADDRESSES).map(name).collect()
}

fn nothing() -> Model {
    vec![None; ADDRESSES as usize]
}

fn new_map() -> (File, PerfMap) {
    let named = tempfile::NamedTempFile::new().unwrap();
    let mut map = PerfMap::default();
    map.adopt(GuardedFile::new(named.reopen().unwrap()));
    (named.into_file(), map)
}

fn read(map: &mut PerfMap, table: &mut CodeTable) {
    map.read(table, |_| 0).unwrap();
}

fn new_dump(pid: u32) -> (File, Option<Dump>) {
    let mut file = tempfile::tempfile().unwrap();
    let header = [0x4a69_5444, 1, 40, 62, 0, pid, 0, 0, 0, 0];
    file.write_all(bytemuck::cast_slice::<u32, u8>(&header))
        .unwrap();
    let dump = Dump::new(GuardedFile::new(file.try_clone().unwrap()), Some(PID));
    (file, dump)
}

fn record(kind: u32, time_ns: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
    let size = (16 + size_of_val(words) + rest.len()) as u32;
    let prefix = [kind.to_ne_bytes(), size.to_ne_bytes()].concat();
    [
        &prefix,
        &time_ns.to_ne_bytes()[..],
        bytemuck::cast_slice(words),
        rest,
    ]
    .concat()
}

fn load(time_ns: u64, start: u64, len: u64, name: &str) -> Vec<u8> {
    let rest = format!("{name}\0code");
    record(0, time_ns, &[0, start, start, len, 0], rest.as_bytes())
}

/// Calls `after_each` with part of `bytes` written, and then with all.
fn write_in_pieces(
    file: &mut File,
    mut bytes: &[u8],
    random: &mut Rng,
    mut after_each: impl FnMut(),
) {
    while let Some(piece) = bytes.split_off(..random.usize(1..90).min(bytes.len()))
        && !piece.is_empty()
    {
        file.write_all(piece).unwrap();
        after_each();
    }
}

#[test]
fn a_sample_gets_the_name_of_its_time() {
    let mut random = Rng::with_seed(1);
    let (mut table, mut model) = (CodeTable::default(), nothing());
    for time_ns in 1..500 {
        let before = model.clone();
        let (start, len, name) = function(&mut random, &mut model);
        let (text, offset) = (Some(name.into()), 0);
        table.insert(start, len, Name { text, offset }, time_ns);
        assert_eq!(names(&table, time_ns), model);
        let earlier = before
            .into_iter()
            .zip(&model)
            .map(|(old, new)| old.or(new.clone()));
        assert_eq!(names(&table, time_ns - 1), Model::from_iter(earlier));
    }
}

#[test]
fn a_map_reads_the_same_however_it_grows_and_when_it_is_written_anew() {
    let mut random = Rng::with_seed(2);
    let ((mut file, mut map), mut table) = (new_map(), CodeTable::default());
    for _ in 0..50 {
        let (mut model, mut text) = (nothing(), String::new());
        for _ in 0..random.usize(1..20) {
            let (start, len, name) = function(&mut random, &mut model);
            text += &match random.u8(0..4) {
                0 => format!("{start:#018x} {len:#018x} {name}\r\n"),
                1 => format!("{}\n\n0 40\n{start:x} {len:x} {name}\n", "0".repeat(1100)),
                _ => format!("{start:x} {len:x} {name}\n"),
            };
        }
        file.set_len(0).and_then(|()| file.rewind()).unwrap();
        read(&mut map, &mut table);
        write_in_pieces(&mut file, text.as_bytes(), &mut random, || {
            read(&mut map, &mut table)
        });
        assert_eq!(names(&table, 1), model, "{text}");
    }
}

#[test]
fn packing_changes_no_name_now_or_just_before() {
    let mut random = Rng::with_seed(5);
    let ((mut map_file, mut map), (mut dump_file, dump)) = (new_map(), new_dump(PID));
    let (mut dump, mut model) = (dump.unwrap(), nothing());
    let [mut of_map, mut of_dump] = [(); 2].map(|()| CodeTable::default());
    for time_ns in 1..500 {
        let before = model.clone();
        let (start, len, name) = function(&mut random, &mut model);
        writeln!(map_file, "{start:x} {len:x} {name}").unwrap();
        map.read(&mut of_map, |_| time_ns);
        // The dump has the function elsewhere at first, and moves it once it is packed.
        dump_file
            .write_all(&load(time_ns, 1000, len, &name))
            .unwrap();
        dump.read(&mut of_dump, 0);
        of_dump.pack(time_ns);
        dump_file
            .write_all(&record(1, time_ns, &[0, 0, 1000, start, len, 0], b""))
            .unwrap();
        dump.read(&mut of_dump, 0);
        for table in [&mut of_map, &mut of_dump] {
            table.pack(time_ns - 1);
        }
        if random.u8(..4) == 0 {
            for address in 0..ADDRESSES {
                of_map.load(address, |offset| map.name_at(offset, address));
                of_dump.load(address, |offset| dump.name_at(offset));
            }
            let earlier = before
                .into_iter()
                .zip(&model)
                .map(|(old, new)| old.or(new.clone()));
            let earlier = Model::from_iter(earlier);
            for table in [&of_map, &of_dump] {
                assert_eq!(
                    (&names(table, time_ns), &names(table, time_ns - 1)),
                    (&model, &earlier)
                );
            }
        }
    }
    of_map.pack(u64::MAX);
    assert_eq!(of_map.unpacked_bytes(), 0);
}

#[test]
fn a_packed_name_is_not_taken_from_a_map_that_was_written_anew() {
    let ((mut file, mut map), mut table) = (new_map(), CodeTable::default());
    file.write_all(b"0 1 old\n").unwrap();
    read(&mut map, &mut table);
    table.pack(0);
    file.rewind()
        .and_then(|()| file.write_all(b"1 1 new\n"))
        .unwrap();
    table.load(0, |offset| map.name_at(offset, 0));
    assert_eq!(table.name(0, 1), None);
}

#[test]
fn a_longer_map_in_place_of_the_old_one_is_read_from_its_start() {
    let ((mut file, mut map), mut table) = (new_map(), CodeTable::default());
    for text in ["0 1 old\n", "1 1 new\n2 1 more\n"] {
        file.rewind()
            .and_then(|()| file.write_all(text.as_bytes()))
            .unwrap();
        read(&mut map, &mut table);
    }
    assert_eq!(
        names(&table, 1)[..3],
        [None, Some("new".into()), Some("more".into())]
    );
}

#[test]
fn a_dump_reads_the_same_however_it_grows() {
    let mut random = Rng::with_seed(3);
    for _ in 0..50 {
        let (mut file, dump) = new_dump(PID);
        let (mut dump, mut table) = (dump.unwrap(), CodeTable::default());
        let (mut model, mut bytes) = (nothing(), Vec::new());
        for time_ns in 1..20 {
            let (start, len, name) = function(&mut random, &mut model);
            bytes.extend(load(time_ns, start, len, &name));
            bytes.extend(record(random.u32(2..9), time_ns, &[1; 7], b"other"));
        }
        write_in_pieces(&mut file, &bytes, &mut random, || {
            _ = dump.read(&mut table, 0)
        });
        assert_eq!(names(&table, 20), model);
    }
}

#[test]
fn a_name_moves_with_its_code_and_the_dump_of_another_process_is_refused() {
    let ((mut file, dump), mut table) = (new_dump(PID), CodeTable::default());
    let bytes = [load(1, 0, 1, "f"), record(1, 5, &[0, 1, 0, 1, 1, 0], b"")];
    file.write_all(&bytes.concat()).unwrap();
    dump.unwrap().read(&mut table, 0);
    assert_eq!(names(&table, 4)[0], Some("f".into()));
    assert_eq!(names(&table, 5)[..2], [None, Some("f".into())]);
    assert!(new_dump(PID + 1).1.is_none());
}

#[test]
fn noise_does_not_hide_what_follows_it() {
    let pieces = [
        "ffffffffffffffff",
        "0",
        "0x",
        " ",
        "\n",
        "\0",
        "é",
        ":",
        "(",
        "/0x",
        ".",
        "JS:",
        "$$Lambda$",
        " /",
    ];
    let mut random = Rng::with_seed(4);
    for _ in 0..300 {
        let noise = String::from_iter((0..30).map(|_| random.choice(pieces).unwrap()));
        for tidied in [
            java::tidy(&noise),
            V8Names::default().tidy(&format!("JS:{noise}")),
        ] {
            assert!(tidied.is_none_or(|name| !name.is_empty()), "{noise:?}");
        }
        let ((mut file, mut map), mut table) = (new_map(), CodeTable::default());
        write!(file, "{noise}\n1 1 last\n").unwrap();
        read(&mut map, &mut table);
        assert_eq!(names(&table, 1)[1], Some("last".into()), "{noise:?}");

        let ((mut file, dump), mut table) = (new_dump(PID), CodeTable::default());
        for _ in 0..8 {
            let words = [0; 6].map(|_| random.choice([0, 1, 9, u64::MAX]).unwrap());
            let bytes = record(
                random.u32(0..3),
                1,
                &words[..random.usize(..=6)],
                noise.as_bytes(),
            );
            file.write_all(&bytes).unwrap();
        }
        file.write_all(&[load(2, 1, 1, "last"), vec![random.u8(..); 20]].concat())
            .unwrap();
        dump.unwrap().read(&mut table, 0);
        assert_eq!(names(&table, 2)[1], Some("last".into()), "{noise:?}");
    }
}

/// A process whose perf map names one function.
struct Sleeper {
    child: std::process::Child,
    map: String,
}

impl Sleeper {
    fn start() -> Self {
        let child = Command::new("sleep").arg("60").spawn().unwrap();
        let map = format!("/tmp/perf-{}.map", child.id());
        std::fs::write(&map, "1000 10 generated\n").unwrap();
        // A process's age is known only to a tick.
        std::thread::sleep(std::time::Duration::from_millis(30));
        Self { child, map }
    }

    /// The name and the advice for a sample in that function.
    fn override_frames(
        &self,
        jit: &mut Jit,
        life: &Arc<()>,
        exec: u64,
    ) -> (Option<String>, Vec<String>) {
        let mut mappings = Mappings::default();
        mappings.insert(Mapping {
            start: 0x1000,
            end: 0x2000,
            offset: FileOffset(0),
            backing: Backing::Anonymous,
        });
        let stamp = ExecStamp {
            start_stack: exec,
            end_code: 0,
        };
        let subject = Subject {
            tgid: self.child.id(),
            space: &AddressSpace::tracked(mappings, life, stamp),
            user: &[0x1004],
            cut: None,
            runtimes: &[],
        };
        let mut out = FrameOverrides::default();
        jit.set_time(crate::perf::now_ns());
        jit.override_frames(&subject, &mut out);
        let name = out.at(0).map(|frames| frames[0].name.to_string());
        (name, out.take_advice().map(|advice| advice.what).collect())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.map);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn names_beyond_the_total_are_dropped_and_the_summary_says_so() {
    let sleeper = Sleeper::start();
    let [ample, scarce] = [1 << 20, 1].map(|max_total_bytes| {
        let mut jit = Jit {
            max_total_bytes,
            ..Jit::new()
        };
        sleeper.override_frames(&mut jit, &Arc::default(), 1)
    });
    assert_eq!(ample, (Some("generated".to_owned()), Vec::new()));
    assert_eq!(scarce.0, None);
    assert!(scarce.1[0].ends_with("has more names than ebprof keeps"));
}

#[test]
fn names_that_fit_only_when_packed_are_kept() {
    let sleepers = [(); 4].map(|()| Sleeper::start());
    let mut jit = Jit {
        max_unpacked_bytes: 10_000,
        max_total_bytes: 100_000,
        ..Jit::new()
    };
    for sleeper in &sleepers {
        let lines = (0..1000).map(|n| format!("{:x} 10 {}\n", 0x1000 + 16 * n, sleeper.map));
        std::fs::write(&sleeper.map, String::from_iter(lines)).unwrap();
    }
    let life = Arc::default();
    for sleeper in sleepers.iter().cycle().take(8) {
        let found = sleeper.override_frames(&mut jit, &life, 1);
        assert_eq!(found, (Some(sleeper.map.clone()), Vec::new()));
    }
}

#[test]
fn names_are_shared_between_trackers_and_end_at_an_exec() {
    let (sleeper, mut jit) = (Sleeper::start(), Jit::new());
    let lives: [Arc<()>; 3] = Default::default();
    let mut name = |life, exec| sleeper.override_frames(&mut jit, &lives[life], exec).0;
    assert_eq!(name(0, 1).as_deref(), Some("generated"));
    std::fs::remove_file(&sleeper.map).unwrap();
    assert_eq!(name(1, 1).as_deref(), Some("generated"));
    assert_eq!(name(2, 2), None);
}
