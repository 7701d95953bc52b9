//! Tells whether two configurations store their profiles for the same tenant.

use std::fmt;

use crate::http::{Credentials, Endpoint};

/// The server, tenant and account that a client pushes to. The account is never displayed, because
/// some servers take a token as the user name.
pub struct Recipient {
    url: String,
    tenant: Option<String>,
    /// A hosted server such as Grafana Cloud takes the tenant from the account.
    account: Option<String>,
}

impl Recipient {
    pub fn new(url: &Endpoint, tenant: Option<&str>, credentials: Option<&Credentials>) -> Self {
        Self {
            url: url.to_string(),
            tenant: tenant.map(str::to_owned),
            account: credentials.map(|credentials| credentials.account().to_owned()),
        }
    }

    /// Whether profiles that were queued for this recipient may be sent to `next`. Changing a
    /// password or token keeps the tenant, and so does adding credentials where there were none.
    pub fn is_succeeded_by(&self, next: &Self) -> bool {
        (&self.url, &self.tenant) == (&next.url, &next.tenant)
            && (self.account.is_none() || self.account == next.account)
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tenant {
            Some(tenant) => write!(f, "the tenant {tenant} at {}", self.url),
            None => f.write_str(&self.url),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `URL TENANT TOKEN`, with `-` for none.
    fn recipient(words: &str) -> Recipient {
        let words = Vec::from_iter(words.split(' ').map(|w| Some(w).filter(|&w| w != "-")));
        let url = Endpoint::parse(&format!("http://{}", words[0].unwrap())).unwrap();
        let token = words[2].map(|token| Credentials::bearer(token).unwrap());
        Recipient::new(&url, words[1], token.or(url.credentials.clone()).as_ref())
    }

    #[test]
    fn only_a_new_secret_keeps_the_tenant() {
        for (old, new, is_same) in [
            ("a.test x -", "a.test/ x -", true),
            ("a.test x -", "b.test x -", false),
            ("a.test x -", "a.test y -", false),
            ("a.test - -", "a.test y -", false),
            ("a.test - -", "u:p@a.test - -", true),
            ("u:p@a.test - -", "u:q@a.test - -", true),
            ("u:p@a.test - -", "v:p@a.test - -", false),
            ("u:p@a.test - -", "a.test - -", false),
            ("u:p@a.test - -", "a.test - token", false),
            ("a.test - token", "a.test - rotated", true),
            ("a.test - 17:token", "a.test - 18:token", false),
        ] {
            let found = recipient(old).is_succeeded_by(&recipient(new));
            assert_eq!(found, is_same, "{old}, then {new}");
        }
    }
}
