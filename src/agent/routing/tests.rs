use super::*;
use crate::agent::{Condition, Selector};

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
    Router::new(
        targets,
        Labels::default(),
        Pins::default(),
        "/dev/null".into(),
    )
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

fn words(verdict: Verdict) -> String {
    let services = |all: &[Series]| {
        Vec::from_iter(all.iter().filter_map(|s| s.labels.get(SERVICE_LABEL))).join(" ")
    };
    match verdict {
        Verdict::To(all) => services(&all),
        Verdict::Early(all) => format!("early {}", services(&all)),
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
        assert_eq!(
            words(router.judge(&process, &place, Duration::ZERO).0),
            expected
        );
    }
    assert_eq!(
        series(&Target::default(), &process, &place)
            .labels
            .to_string(),
        r#"{container="web", namespace="preprod", pod="web-1", service_name="web"}"#
    );
}

#[test]
fn a_container_is_not_ignored_while_its_name_may_appear() {
    let web = Selector::container("web").unwrap();
    let mut router = router(vec![target("", &[(true, web), (true, line("nginx"))])]);
    let cgroup = format!("/system.slice/docker-{ID}.scope");
    let (process, start) = (sample("nginx", &cgroup), Instant::now());
    for (age, expected) in [
        (Duration::ZERO, "early "),
        (WAIT_FOR_NAMES, ""),
        (GIVE_UP_ON_NAMES, "Ignore"),
    ] {
        assert_eq!(words(router.route(&process, start + age)), expected);
    }
    assert_eq!(router.route(&sample("sh", &cgroup), start), Verdict::Ignore);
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
    for (before, expected) in [(Pins::default(), "listed"), (Pins::at(pid, 0), "Ignore")] {
        let mut router = router(targets.clone());
        router.pins = before.renewed(&targets).unwrap();
        assert_eq!(
            words(router.route(&sample("x", "/"), Instant::now())),
            expected
        );
    }
    assert_eq!(Pins::at(pid, 0).ended(), [pid]);
}
