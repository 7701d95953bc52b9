//! Reads profiles back from the running Pyroscope that `EBPROF_TEST_PYROSCOPE_URL` names.
//!
//! The server must have its default limits, and ask for no credentials. A new one needs
//! `-architecture.storage=v2` or `v1`: in the default, dual mode it hides its first profiles.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

const VARIABLE: &str = "EBPROF_TEST_PYROSCOPE_URL";
const HOUR_MS: u64 = 3_600_000;

/// Nanoseconds by stack, written `root;leaf`.
type Stacks = BTreeMap<String, u64>;

pub struct RealServer {
    pub url: String,
}

impl RealServer {
    /// Fails the test if the variable is not set, so mark a test that calls this as ignored.
    #[track_caller]
    pub fn from_env() -> Self {
        let url = std::env::var(VARIABLE).unwrap_or_default();
        assert!(
            !url.is_empty(),
            "set {VARIABLE} to the URL of a running Pyroscope"
        );
        Self {
            url: url.trim_end_matches('/').to_owned(),
        }
    }

    /// Returns a service name under which the server has no data yet.
    pub fn fresh_service(&self) -> String {
        format!("ebprof-test-{:016x}", fastrand::u64(..))
    }

    /// Polls until `is_complete` holds, or for 30 s, and returns the last answer. `selector` is
    /// written like `{service_name="shop"}`.
    #[track_caller]
    pub fn poll(&self, selector: &str, is_complete: impl Fn(&Stacks) -> bool) -> Stacks {
        self.poll_type(
            "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
            selector,
            is_complete,
        )
    }

    /// Like [`Self::poll`], but for any profile type.
    #[track_caller]
    pub fn poll_type(
        &self,
        type_id: &str,
        selector: &str,
        is_complete: impl Fn(&Stacks) -> bool,
    ) -> Stacks {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let stacks = self.stacks(type_id, selector);
            if is_complete(&stacks) || Instant::now() > deadline {
                return stacks;
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// The flame graph of the hour before and after now, as Grafana asks for it.
    #[track_caller]
    fn stacks(&self, type_id: &str, selector: &str) -> Stacks {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let query = json!({
            "profileTypeID": type_id,
            "labelSelector": selector,
            "start": now_ms - HOUR_MS,
            "end": now_ms + HOUR_MS,
            "maxNodes": 1_000_000,
        });
        let url = format!(
            "{}/querier.v1.QuerierService/SelectMergeStacktraces",
            self.url
        );
        let (status, body) = post(&url, "application/json", query.to_string().as_bytes());
        assert_eq!(status, 200, "{body}");
        unfold(&serde_json::from_str::<Value>(&body).unwrap()["flamegraph"])
    }
}

/// The status and the body of the answer.
pub fn post(url: &str, content_type: &str, body: &[u8]) -> (u16, String) {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(60)));
    let request = config.build().new_agent().post(url);
    let mut answer = request.content_type(content_type).send(body).unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    (answer.status().as_u16(), text)
}

/// Converts a flame graph to stacks. Each node of a level is four numbers: its gap from the
/// previous node, its total, its self value and the index of its name.
fn unfold(graph: &Value) -> Stacks {
    let mut stacks = Stacks::new();
    // Where each node of the level above ends, and its path.
    let mut parents = vec![(u64::MAX, None::<String>)];
    // The first level is the root, `total`.
    for level in graph["levels"].as_array().into_iter().flatten().skip(1) {
        let values = level["values"].as_array().unwrap().iter();
        let values: Vec<u64> = values
            .map(|v| v.as_str().unwrap().parse().unwrap())
            .collect();
        let (mut nodes, mut end) = (Vec::new(), 0);
        for &[gap, total, own, name] in values.as_chunks().0 {
            let start = end + gap;
            end = start + total;
            let name = graph["names"][name as usize].as_str().unwrap();
            let path = match &parents[parents.partition_point(|&(end, _)| end <= start)].1 {
                Some(parent) => format!("{parent};{name}"),
                None => name.to_owned(),
            };
            if own > 0 {
                *stacks.entry(path.clone()).or_default() += own;
            }
            nodes.push((end, Some(path)));
        }
        parents = nodes;
    }
    stacks
}
