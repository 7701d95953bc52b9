//! What every HTTP client here needs: a checked URL, credentials, a proxy and authorities to trust.

mod credentials;
mod headers;
mod route;

pub use credentials::Credentials;
pub use headers::{Headers, pairs};
pub use route::{Endpoint, choose_proxy, tls_config, trusted_roots};

/// Looks up an environment variable. An empty one counts as unset.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;
