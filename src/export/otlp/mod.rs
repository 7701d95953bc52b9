//! OTLP profiles over HTTP, as of release 1.10 of the protocol. Each part is a resource with one
//! profile, and the parts of a request share one dictionary.

mod encode;
mod proto;

use std::collections::BTreeMap;

use prost::Message;
use serde_json::{Map, Value};

use super::labels::{Resource, SERVICE_LABEL};
use super::protocol::{Protocol, Receipt, RequestEncoder, Retry};
use super::response::Response;

/// The labels that Pyroscope adds to the attributes of a resource.
const ADDED_LABELS: [&str; 4] = ["__name__", "__delta__", "__otel__", SERVICE_LABEL];

#[derive(Clone, Default)]
pub struct Otlp {
    /// The user's attributes for every resource. A label takes precedence.
    attributes: Vec<(String, String)>,
}

impl Otlp {
    pub fn new(attributes: Vec<(String, String)>) -> Self {
        Self { attributes }
    }

    /// Names the labels by OpenTelemetry's semantic conventions.
    fn attributes<'a>(&'a self, resource: &'a Resource) -> BTreeMap<&'a str, &'a str> {
        let (labels, id) = (&resource.labels, resource.container_id.as_deref());
        let is_in_pod = labels.get("pod").is_some() && labels.get("namespace").is_some();
        let given = self
            .attributes
            .iter()
            .map(|(key, value)| (&**key, &**value));
        let mut attributes = BTreeMap::from_iter(given.chain(id.map(|id| ("container.id", id))));
        for (name, value) in labels.iter() {
            let key = match name {
                SERVICE_LABEL => "service.name",
                "hostname" => "host.name",
                "namespace" if is_in_pod => "k8s.namespace.name",
                "pod" if is_in_pod => "k8s.pod.name",
                // The label of a container that has no name is the start of its ID.
                "container" if value.len() >= 12 && id.is_some_and(|id| id.starts_with(value)) => {
                    continue;
                }
                "container" if is_in_pod => "k8s.container.name",
                "container" => "container.name",
                other => other,
            };
            attributes.insert(key, value);
        }
        attributes
    }
}

impl Protocol for Otlp {
    fn server_name(&self) -> &'static str {
        "an OTLP receiver"
    }

    fn path(&self) -> &'static str {
        "/v1development/profiles"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("Content-Type", "application/x-protobuf"),
            ("Content-Encoding", "gzip"),
        ]
    }

    fn is_gzipped(&self) -> bool {
        true
    }

    fn has_details(&self) -> bool {
        true
    }

    fn label_names(&self, resource: &Resource) -> Vec<String> {
        let names = self.attributes(resource).into_keys().chain(ADDED_LABELS);
        names.map(|name| name.replace('.', "_")).collect()
    }

    fn start_request(&self) -> Box<dyn RequestEncoder> {
        Box::new(encode::Encoder::new(self.clone()))
    }

    /// The protocol prescribes 200 and a protocol buffer, but gateways also answer 202, 204 or JSON.
    fn receipt(&self, response: &Response) -> Option<Receipt> {
        if !response.status.is_success() {
            return None;
        } else if !response.is_message() {
            return json_receipt(&response.body);
        }
        let answer = proto::ExportResponse::decode(&*response.body).ok()?;
        let partial = answer.partial_success;
        Some(partial.map_or_else(Receipt::default, |partial| Receipt {
            rejected_parts: partial.rejected_profiles.max(0) as u64,
            message: partial.error_message,
        }))
    }

    fn retry(&self, status: u16) -> Retry {
        match status {
            429 | 502..=504 => Retry::Soon,
            400.. => Retry::Never,
            _ => Retry::OnceMended,
        }
    }

    fn credentials_help(&self) -> &'static str {
        "check OTEL_EXPORTER_OTLP_HEADERS; without --url, --tenant and --token-file apply too"
    }

    fn url_help(&self) -> &'static str {
        "check that the URL is the receiver's for HTTP, and that it takes profiles: a Collector needs a pipeline for them, and --feature-gates=service.profilesSupport"
    }
}

/// Any other JSON object may be the answer of something else at a wrong URL.
fn json_receipt(body: &[u8]) -> Option<Receipt> {
    let mut object: Map<String, Value> = serde_json::from_slice(body).ok()?;
    let partial = object.remove("partialSuccess").unwrap_or_default();
    // A 64-bit number may be written as a string.
    let rejected = partial["rejectedProfiles"].to_string();
    object.is_empty().then(|| Receipt {
        rejected_parts: rejected.trim_matches('"').parse().unwrap_or(0),
        message: partial["errorMessage"].as_str().unwrap_or_default().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_otlps_own_json_is_a_receipt() {
        let read =
            |body: &str| json_receipt(body.as_bytes()).map(|it| (it.rejected_parts, it.message));
        let partial = r#"{"partialSuccess":{"rejectedProfiles":"2","errorMessage":"old"}}"#;
        assert_eq!(read(partial), Some((2, "old".into())));
        assert_eq!(read("{}"), Some((0, String::new())));
        assert_eq!(
            [r#"{"login":"/"}"#, "[]", "ok"].map(read),
            [None, None, None]
        );
    }

    #[test]
    fn labels_get_their_conventional_names() {
        let otlp = Otlp::new(vec![("service.name".into(), "lost".into())]);
        let id = "0123456789abcdef";
        for (labels, expected) in [
            ("hostname=h env=e", "env=e host.name=h service.name=lost"),
            ("container=0123456789ab", "service.name=lost"),
            (
                "service_name=s container=c namespace=n",
                "container.name=c namespace=n service.name=s",
            ),
            (
                "service_name=s container=c namespace=n pod=p",
                "k8s.container.name=c k8s.namespace.name=n k8s.pod.name=p service.name=s",
            ),
        ] {
            let mut resource = Resource {
                container_id: Some(id.into()),
                ..Resource::default()
            };
            for (name, value) in labels.split(' ').flat_map(|pair| pair.split_once('=')) {
                resource.labels.insert(name, value).unwrap();
            }
            let mut found = otlp.attributes(&resource);
            assert_eq!(found.remove("container.id"), Some(id));
            let found = Vec::from_iter(found.iter().map(|(k, v)| format!("{k}={v}")));
            assert_eq!(found.join(" "), expected);
        }
    }
}
