//! Who may use the viewer. Nodes are shared, and other pages in the user's browser can reach a tunnel's port.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sinoray::{Error, Result};
use subtle::ConstantTimeEq;

/// They keep the page from loading anything from elsewhere, from being framed, and from passing its address on.
const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(crate) struct Guard {
    token: String,
    /// The machine's name, if other machines can reach the viewer.
    own_name: Option<String>,
}

pub(crate) fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

/// 128 bits from the operating system, in hexadecimal.
pub(crate) fn random_text() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::external(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Guard {
    pub fn new(listens_on: IpAddr) -> Result<Self> {
        Ok(Self { token: random_text()?, own_name: (!listens_on.is_loopback()).then(machine_name) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Another site can point a name of its own at this address, but not one of these. A tunnel may have any port.
    fn knows(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().to_lowercase();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if host.contains('@') => false,
            Ok(address) => address.is_loopback() || self.own_name.is_some(),
            Err(_) => name == "localhost" || self.own_name.as_ref() == Some(&name),
        }
    }

    /// The page has the token in its query. All that the page asks for has it as the first part of its path,
    /// since modules import each other by relative paths, and a cookie would go to every port of the host.
    fn check(&self, path: &str, query: &str, headers: &HeaderMap) -> Result<(), &'static str> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if !self.knows(host) {
            return Err(
                "This viewer does not answer to that host name. Use localhost through a tunnel, or the address that it printed.",
            );
        }
        if headers.get_all(header::ORIGIN).iter().any(|origin| *origin != format!("http://{host}")) {
            return Err("This viewer answers only its own page.");
        }
        let given = match path {
            "/" => query.split('&').find_map(|pair| pair.strip_prefix("token=")),
            _ => path.split('/').nth(1),
        };
        if !bool::from(given.unwrap_or_default().as_bytes().ct_eq(self.token.as_bytes())) {
            return Err("The token is missing or wrong. Open the whole address that sinoray view printed.");
        }
        Ok(())
    }
}

pub(crate) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let uri = request.uri();
    let mut response = match guard.check(uri.path(), uri.query().unwrap_or_default(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_machines_may_use_an_address_or_its_name_only_if_it_listens_for_them() {
        let private = Guard { token: String::new(), own_name: None };
        let public = Guard { token: String::new(), own_name: Some("node7".into()) };
        let cases = [
            ("localhost:9", true, true),
            ("127.0.0.1", true, true),
            ("[::1]:80", true, true),
            ("Node7:9", false, true),
            ("192.0.2.7:9", false, true),
            ("node7.example:9", false, false),
            ("localhost.example", false, false),
            ("example@localhost", false, false),
            ("", false, false),
        ];
        for (host, privately, publicly) in cases {
            assert_eq!([private.knows(host), public.knows(host)], [privately, publicly], "{host}");
        }
    }
}
