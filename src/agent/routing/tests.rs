use super::*;
use crate::agent::{Condition, Selector};
use crate::sampler::Route;
use crate::session::Count;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn target(service: &str, conditions: &[(bool, Selector)]) -> Target {
    let mut target = Target::default();
    target.labels.offer(SERVICE_LABEL, service);
    for (wanted, selector) in conditions {
        target.conditions.push(Condition {
            any_of: vec![selector.clone()],
            excludes: !wanted,
        });
    }
    target
}

fn router(targets: Vec<Target>) -> Router {
    let node = Node::start("/dev/null".into()).unwrap();
    Router::new(targets, Labels::default(), Pins::default(), node)
}

fn sample(command_line: &str, cgroup: &str) -> Sample {
    let tgid = std::process::id();
    let identity = Identity {
        tgid,
        command_line: command_line.into(),
        program: command_line.split(' ').next().unwrap().into(),
        cgroups: vec![cgroup.into()],
    };
    Sample {
        tgid,
        identity: Some(Arc::new(identity)),
        ..Sample::default()
    }
}

fn services(all: &[Series]) -> String {
    Vec::from_iter(all.iter().filter_map(|s| s.labels.get(SERVICE_LABEL))).join(" ")
}

fn words(verdict: Verdict) -> String {
    match verdict {
        Verdict::To(all) => services(&all),
        Verdict::Nameless(nameless) if nameless.undecided.is_some() => "undecided".into(),
        Verdict::Unidentified(all) => format!("Unidentified{}", services(&all)),
        other => format!("{other:?}"),
    }
}

fn line(pattern: &str) -> Selector {
    Selector::command_line(pattern).unwrap()
}

#[test]
fn a_process_goes_to_each_series_that_it_matches_once() {
    let slice = Selector::cgroup("0::/a.slice").unwrap();
    let mut router = router(vec![
        target(
            "shop",
            &[(true, line("java .*shop")), (false, line("--test"))],
        ),
        target("shop", &[(true, line("shop.jar"))]),
        target("", &[(true, slice), (true, line("^java"))]),
    ]);
    for (command_line, cgroup, expected) in [
        ("java -jar shop.jar", "/a.slice/x", "shop java"),
        ("java shop", "/a.slice2", "shop"),
        ("java shop --test", "/", "Ignore"),
        ("sh", "/a.slice", "Ignore"),
    ] {
        let verdict = router.route(&sample(command_line, cgroup), Instant::now());
        assert_eq!(words(verdict), expected, "{command_line}");
    }
    assert_eq!(router.known.len(), 4);
    router.sweep();
    assert!(router.known.is_empty());
}

#[test]
fn names_match_whole_and_become_labels() {
    let place = Place {
        container_id: Some(ID.into()),
        container: Some("web".into()),
        namespace: Some("preprod".into()),
        pod: Some("web-1".into()),
        ..Place::default()
    };
    let process = sample("nginx", "/");
    for (selector, expected) in [
        (Selector::namespace("prod"), "Ignore"),
        (Selector::namespace("a|preprod"), "web"),
        (Selector::pod("web-.*"), "web"),
        (Selector::pod("^web-"), "web"),
        (Selector::container("web"), "web"),
        (Selector::container("containerd://0123456789AB"), "web"),
        (Selector::container("01"), "Ignore"),
    ] {
        let router = router(vec![target("", &[(true, selector.unwrap())])]);
        assert_eq!(words(router.judge(&process, &place)), expected);
    }
    assert_eq!(
        series(0, &Target::default(), &process, &place)
            .labels
            .to_string(),
        r#"{container="web", namespace="preprod", pod="web-1", service_name="web"}"#
    );
}

#[test]
fn a_missing_name_neither_passes_an_exclusion_nor_fails_a_selection() {
    let place = Place {
        container_id: Some(ID.into()),
        lacks_container: true,
        lacks_pod: true,
        age: Some(WAIT_FOR_DECISION),
        ..Place::default()
    };
    let container = |text| Selector::container(text).unwrap();
    for (conditions, expected) in [
        (vec![(true, container("web"))], "undecided"),
        (vec![(false, container("web"))], "undecided"),
        (vec![(false, container("facade"))], "undecided"),
        (
            vec![(false, Selector::namespace("a").unwrap())],
            "undecided",
        ),
        (vec![(false, Selector::pod("a").unwrap())], "undecided"),
        (
            vec![(true, container("web")), (true, line("java"))],
            "Ignore",
        ),
        (vec![(true, container("012345"))], "nginx"),
        (vec![(false, container("012345"))], "Ignore"),
        (vec![(false, container("ffffffffffff"))], "nginx"),
    ] {
        let verdict = router(vec![target("", &conditions)]).judge(&sample("nginx", "/"), &place);
        assert_eq!(words(verdict), expected, "{conditions:?}");
    }
}

#[test]
fn a_path_that_the_cgroup_namespace_hides_passes_no_exclusion() {
    for (excluded, cgroup, expected) in [
        ("/system.slice", "/../../system.slice/a", "undecided"),
        ("/../../system.slice", "/../../system.slice/a", "Ignore"),
        ("/../../system.slice", "/../../user.slice", "sh"),
        ("/system.slice", "/user.slice", "sh"),
    ] {
        let target = target("", &[(false, Selector::Cgroup(excluded.into()))]);
        let verdict = router(vec![target]).route(&sample("sh", cgroup), Instant::now());
        assert_eq!(words(verdict), expected, "{excluded} {cgroup}");
    }
}

/// A Docker container whose name the node does not have yet.
struct Late {
    host: tempfile::TempDir,
    router: Router,
    waiting: Waiting,
    sample: Arc<Sample>,
    start: Instant,
}

impl Late {
    /// One target takes every process, and another the container `web`.
    fn new(tgid: u32) -> Self {
        let web = target("named", &[(true, Selector::container("web").unwrap())]);
        let (host, mut router) = (
            tempfile::tempdir().unwrap(),
            router(vec![target("", &[]), web]),
        );
        router.set_node(Node::start(host.path().into()).unwrap());
        let sample = sample("nginx", &format!("/docker/{ID}"));
        Self {
            host,
            router,
            waiting: Waiting::default(),
            sample: Arc::new(Sample { tgid, ..sample }),
            start: Instant::now(),
        }
    }

    fn push(&mut self, weight: u64, age: Duration) -> Vec<Outcome> {
        let (sample, now) = (self.sample.clone(), self.start + age);
        self.router.route(&sample, now);
        let samples = Count {
            sample,
            probe: 0,
            weight,
            route: Route::Sent,
            time_ns: 0,
            interval: Default::default(),
        };
        self.waiting.push(samples, &mut self.router, now)
    }

    fn name(&self, name: &str) {
        let directory = self.host.path().join("var/lib/docker/containers").join(ID);
        std::fs::create_dir_all(&directory).unwrap();
        let config = format!(r#"{{"Name": "/{name}"}}"#);
        std::fs::write(directory.join("config.v2.json"), config).unwrap();
    }

    fn retry(&mut self, age: Duration) -> Vec<String> {
        let now = self.start + age;
        // The first answer may be to a question from before the last change to the files.
        for _ in 0..2 {
            self.router.look_again(self.waiting.processes(), now);
            self.router.node.await_answers(Duration::from_mins(1));
        }
        let describe = |outcome| match outcome {
            Outcome::Routed(samples, to) => {
                let again = if to.is_repeat { " also" } else { "" };
                format!("{}{again} to {}", samples.weight, services(&to.series))
            }
            Outcome::Dropped { weight, .. } => format!("{weight} dropped"),
        };
        let outcomes = self.waiting.retry(&mut self.router, now, true);
        outcomes.into_iter().map(describe).collect()
    }
}

#[test]
fn samples_wait_for_a_name_and_reach_each_target_once() {
    let second = Duration::from_secs(1);
    let mut prompt = Late::new(std::process::id());
    prompt.push(3, Duration::ZERO);
    assert!(prompt.retry(WAIT_FOR_LABELS - second).is_empty());
    prompt.name("web");
    assert_eq!(prompt.retry(WAIT_FOR_LABELS), ["3 to web named"]);

    for (name, expected) in [
        ("web", &["3 also to named", "4 to web named"][..]),
        ("db", &["4 to db"]),
    ] {
        let mut late = Late::new(std::process::id());
        late.push(3, Duration::ZERO);
        assert_eq!(late.retry(WAIT_FOR_LABELS), ["3 to nginx"]);
        assert!(late.retry(WAIT_FOR_DECISION / 2).is_empty());
        late.push(4, WAIT_FOR_DECISION / 2);
        late.name(name);
        assert_eq!(late.retry(WAIT_FOR_DECISION - second), expected);
        assert!(!late.waiting.holds(&late.sample));
    }
}

#[test]
fn samples_whose_name_never_comes_are_counted_within_bounds_of_time_and_memory() {
    let exited = u32::MAX;
    for (tgid, limit) in [
        (std::process::id(), WAIT_FOR_DECISION),
        (exited, waiting::WAIT_AFTER_EXIT),
    ] {
        let mut late = Late::new(tgid);
        late.push(3, Duration::ZERO);
        assert_eq!(late.retry(limit - Duration::from_secs(1)), ["3 to nginx"]);
        assert_eq!(late.retry(limit), ["3 dropped"]);
    }
    let mut late = Late::new(std::process::id());
    let most = (waiting::MAX_BYTES / size_of::<Sample>()) as u64;
    let last = |pushed| Some((pushed, late.push(1, Duration::ZERO).pop()?));
    let Some((pushed, Outcome::Dropped { weight, .. })) = (1..=most).find_map(last) else {
        panic!("the memory is not bounded");
    };
    assert_eq!(weight, pushed);
}

#[test]
fn a_process_that_was_never_read_passes_no_exclusion() {
    let mut gone = Sample::default();
    gone.process_name.0[..2].copy_from_slice(b"cc");
    let route = |target| words(router(vec![target]).route(&gone, Instant::now()));
    assert_eq!(route(target("", &[])), "cc");
    assert_eq!(
        route(target("", &[(false, line("secret"))])),
        "Unidentified"
    );
    assert_eq!(route(target("", &[(true, Selector::Pid(1))])), "");
}

#[test]
fn a_listed_pid_does_not_pass_to_a_later_process_even_by_a_reload() {
    let pid = std::process::id();
    let targets = vec![target("listed", &[(true, Selector::Pid(pid))])];
    for (before, expected) in [(Pins::default(), "listed"), (Pins::outlived(pid), "Ignore")] {
        let mut router = router(targets.clone());
        router.pins = before.renewed(&targets).unwrap();
        assert_eq!(
            words(router.route(&sample("x", "/"), Instant::now())),
            expected
        );
    }
    assert_eq!(Pins::outlived(pid).ended(), [pid]);
}
