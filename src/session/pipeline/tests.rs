use std::convert::Infallible;
use std::fs::File;

use crossbeam_channel::Sender;

use super::*;
use crate::elf::{Binary, FileOffset};
use crate::process::{Backing, Mapping};
use crate::session::View;

/// Notes every call, and admits all processes but the one with PID 0.
struct Log {
    builder: StackBuilder,
    events: Vec<String>,
}

impl Consumer for Log {
    type Tag = ();
    type Definition = ();
    type Error = Infallible;

    fn stack_builder(&mut self) -> &mut StackBuilder {
        &mut self.builder
    }

    fn admit(&mut self, count: Count, admitted: &mut Vec<(Count, ())>) {
        admitted.extend((count.sample.tgid != 0).then_some((count, ())));
    }

    fn define(&mut self, count: &Count) {
        self.builder.user(&count.sample, usize::MAX);
        self.builder.kernel(&count.sample, usize::MAX);
        self.events.push("define".into());
    }

    fn count(&mut self, (): &mut (), count: &Count, (): ()) -> Result<(), Infallible> {
        let event = format!("{} at {}", count.weight, count.time_ns);
        self.events.push(event);
        Ok(())
    }

    fn lose(&mut self, lost: Lost) {
        let event = format!("probe {} lost {}", lost.probe, lost.weight);
        self.events.push(event);
    }
}

struct Bench {
    sender: Sender<Batch>,
    pipeline: Pipeline<(), ()>,
    log: Log,
    time_ns: u64,
}

impl Bench {
    fn new() -> Self {
        let (sender, batches) = crossbeam_channel::unbounded();
        let log = Log {
            builder: View::default().stack_builder(),
            events: Vec::new(),
        };
        Self {
            sender,
            pipeline: Pipeline::new(batches),
            log,
            time_ns: 0,
        }
    }

    fn deliver(&mut self, deliveries: Vec<Delivery>) -> Vec<String> {
        self.time_ns += 1;
        let batch = Batch {
            deliveries,
            is_flush: true,
            time_ns: self.time_ns,
        };
        self.sender.send(batch).unwrap();
        assert_eq!(self.pipeline.receive(&mut self.log, Until::Flush), Ok(true));
        let Ok(()) = self.pipeline.settle(&mut self.log);
        std::mem::take(&mut self.log.events)
    }

    fn count(&mut self, sample: &Arc<Sample>, weight: u64) -> Vec<String> {
        self.deliver(vec![Delivery::Samples {
            sample: sample.clone(),
            weight,
            route: Route::Counted,
            interval: Interval::default(),
        }])
    }
}

fn running_in(backing: Backing) -> Sample {
    let mut sample = Sample {
        tgid: std::process::id(),
        user: [0x1800].into(),
        ..Sample::default()
    };
    Arc::make_mut(&mut sample.space.mappings).insert(Mapping {
        start: 0x1000,
        end: 0x2000,
        offset: FileOffset(0),
        backing,
    });
    sample
}

#[test]
fn a_stack_is_defined_once_and_freed_with_its_binary() {
    let file = File::open("/bin/sh").unwrap();
    let binary = Arc::new(Binary::new(file, "/bin/sh".into(), None));
    let sample = Arc::new(running_in(Backing::File(binary.clone())));
    let mut bench = Bench::new();
    assert_eq!(bench.count(&sample, 1), ["define", "1 at 1"]);
    assert_eq!(bench.count(&sample, 7), ["7 at 2"]);
    drop(sample);
    assert_eq!(Arc::strong_count(&binary), 1);
    bench.pipeline.swept -= SWEEP_EVERY;
    bench.deliver(Vec::new());
    assert!(bench.pipeline.defined.is_empty() && bench.pipeline.defined_bytes == 0);
}

#[test]
fn code_that_can_be_replaced_is_named_at_each_count() {
    let in_module = Sample {
        tgid: 1,
        kernel: [u64::MAX - 0xfff].into(),
        ..Sample::default()
    };
    for sample in [running_in(Backing::Anonymous), in_module].map(Arc::new) {
        let mut bench = Bench::new();
        assert_eq!(bench.count(&sample, 1), ["define", "1 at 1"]);
        assert_eq!(bench.count(&sample, 7), ["define", "7 at 2"]);
    }
}

#[test]
fn a_count_that_is_not_admitted_is_not_named_and_a_loss_keeps_its_probe() {
    let mut bench = Bench::new();
    assert!(bench.count(&Arc::default(), 1).is_empty());
    let lost = Delivery::Lost {
        weight: 5,
        loss: Loss::RingFull,
        probe: 1,
        interval: Interval::default(),
    };
    assert_eq!(bench.deliver(vec![lost]), ["probe 1 lost 5"]);
}

#[test]
fn stacks_beyond_the_memory_limit_are_still_counted() {
    let deep = |_| Sample {
        tgid: 1,
        user: vec![16; 1024].into(),
        ..Sample::default()
    };
    let samples = Vec::from_iter((0..200).map(deep).map(Arc::new));
    let mut bench = Bench::new();
    for sample in &samples {
        assert_eq!(bench.count(sample, 1).len(), 2);
    }
    assert!(bench.pipeline.defined_bytes <= MAX_DEFINED_BYTES);
    assert_eq!(bench.count(&samples[0], 2), ["2 at 201"]);
    assert_eq!(bench.count(&samples[199], 3), ["define", "3 at 202"]);
}
