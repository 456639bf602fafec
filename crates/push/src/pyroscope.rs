//! Pyroscope's `/ingest`, asked as its Go client asks it. The variables are those of its other clients.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use rprof_profile::analysis::plain;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};

use crate::upload::Upload;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(30);

/// How much of a refusal is passed on.
const MOST_QUOTED: usize = 300;

/// The body is compressed, so it is as unlikely to be in there as a random one.
const BOUNDARY: &str = "rprof5c1d0e7a94b3f68d2a40c97be1f3586d";

pub struct Pyroscope {
    /// It has no credentials, so it may be shown.
    pub(crate) url: String,
    pub(crate) interval: Duration,
    service: Option<String>,
    labels: BTreeMap<String, String>,
    headers: HeaderMap,
    agent: Agent,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("the URL must be like http://HOST:4040 or https://HOST/PATH")]
    Url,
    #[error(
        "anyone can read a password in a command line: use PYROSCOPE_BASIC_AUTH_USER and \
         PYROSCOPE_BASIC_AUTH_PASSWORD"
    )]
    CredentialsInUrl,
    #[error("{0} must be {1}")]
    Variable(&'static str, &'static str),
}

pub(crate) struct Failure {
    pub cause: String,
    /// Whether the same request may succeed later.
    pub is_temporary: bool,
}

impl Pyroscope {
    /// `variable` reads the environment.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, SettingError> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let uri = url.parse::<Uri>().map_err(|_| SettingError::Url)?;
        match (uri.scheme_str(), uri.authority(), uri.query()) {
            (_, Some(host), _) if host.as_str().contains('@') => {
                Err(SettingError::CredentialsInUrl)
            }
            (Some("http" | "https"), Some(_), None) => Ok(()),
            _ => Err(SettingError::Url),
        }?;
        let read = |name, wanted| (variable(name), SettingError::Variable(name, wanted));
        let service =
            parsed(read("PYROSCOPE_APPLICATION_NAME", "letters, digits and . _ - /"), |it| {
                it.chars().all(is_in_service_name).then(|| it.to_owned())
            })?;
        let labels = parsed(read("PYROSCOPE_LABELS", "like env=prod,region=eu"), labels)?;
        let interval = parsed(read("PYROSCOPE_UPLOAD_INTERVAL", "a time such as 15s"), |it| {
            humantime::parse_duration(it).ok().filter(|&time| time >= SHORTEST_INTERVAL)
        })?;
        let tenant =
            parsed(read("PYROSCOPE_TENANT_ID", "one line"), |it| HeaderValue::from_str(it).ok())?;
        let mut headers = HeaderMap::from_iter(
            tenant.map(|it| (header::HeaderName::from_static("x-scope-orgid"), it)),
        );
        match ["PYROSCOPE_BASIC_AUTH_USER", "PYROSCOPE_BASIC_AUTH_PASSWORD"]
            .map(|it| variable(it).ok_or(it))
        {
            [Ok(user), Ok(password)] => {
                let encoded = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"));
                let value = HeaderValue::try_from(format!("Basic {encoded}")).expect("it is ASCII");
                headers.insert(header::AUTHORIZATION, value);
            }
            [Err(_), Err(_)] => {}
            [Err(name), _] | [_, Err(name)] => return Err(SettingError::Variable(name, "set too")),
        }
        // A redirection would turn the request into a GET, which seems to succeed.
        let config = Agent::config_builder().max_redirects(0).http_status_as_error(false);
        Ok(Self {
            url: format!("{}/ingest", url.trim_end_matches('/').trim_end_matches("/ingest")),
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            service,
            labels: labels.unwrap_or_default(),
            headers,
            agent: config.timeout_global(Some(TIMEOUT)).build().into(),
        })
    }

    pub(crate) fn send(&self, upload: &Upload) -> Result<(), Failure> {
        let query = [
            ("aggregationType", "sum".to_owned()),
            ("from", upload.time.start.as_nanos().to_string()),
            ("name", self.name(upload)),
            ("sampleRate", upload.sample_rate.to_string()),
            ("spyName", "rprof".to_owned()),
            ("units", "samples".to_owned()),
            ("until", upload.time.end.as_nanos().to_string()),
        ];
        let head = format!(
            "--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"profile\"; \
             filename=\"profile.pprof\"\r\nContent-Type: application/octet-stream\r\n\r\n"
        );
        let body =
            [head.as_bytes(), &upload.pprof, format!("\r\n--{BOUNDARY}--\r\n").as_bytes()].concat();
        let request = self.agent.post(&self.url).query_pairs(query);
        let request = self.headers.iter().fold(request, |it, (name, value)| it.header(name, value));
        let answer =
            request.content_type(format!("multipart/form-data; boundary={BOUNDARY}")).send(body);
        let mut answer =
            answer.map_err(|error| Failure { cause: error.to_string(), is_temporary: true })?;
        let (status, text) =
            (answer.status(), answer.body_mut().read_to_string().unwrap_or_default());
        if status.is_success() {
            return Ok(());
        }
        let text = String::from_iter(text.trim().chars().take(MOST_QUOTED));
        Err(Failure {
            cause: format!("{status} {}", plain(&text)).trim_end().to_owned(),
            is_temporary: status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status),
        })
    }

    /// Such as `shop{env=prod,host=web1}`.
    fn name(&self, upload: &Upload) -> String {
        let clean = |text: &str| text.replace(|it| !is_in_service_name(it), "_");
        let program = if upload.program.is_empty() { "rprof" } else { &upload.program };
        let mut labels = self.labels.clone();
        labels.entry("host".to_owned()).or_insert_with(|| clean(&upload.host));
        let labels = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}")));
        format!("{}{{{}}}", clean(self.service.as_deref().unwrap_or(program)), labels.join(","))
    }
}

fn parsed<T>(
    (value, error): (Option<String>, SettingError),
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, SettingError> {
    value.map(|value| parse(value.trim()).ok_or(error)).transpose()
}

/// The server has no escapes, so a value cannot hold a comma or a closing brace.
fn labels(text: &str) -> Option<BTreeMap<String, String>> {
    let label = |text: &str| {
        let (name, value) =
            text.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
        let is_name =
            !name.is_empty() && !name.starts_with("__") && name.chars().all(is_in_label_name);
        (is_name && !value.contains('}')).then(|| (name.to_owned(), value.to_owned()))
    };
    text.split_terminator(',').map(label).collect()
}

fn is_in_label_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.".contains(letter)
}

fn is_in_service_name(letter: char) -> bool {
    is_in_label_name(letter) || "-/".contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(url: &str, variables: &[(&str, &str)]) -> Result<Pyroscope, SettingError> {
        let find = |name: &str| variables.iter().find(|it| name == format!("PYROSCOPE_{}", it.0));
        Pyroscope::new(url, |name| find(name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn a_name_from_the_target_cannot_add_labels() {
        let server =
            with("http://127.0.0.1:1/a/", &[("LABELS", " env = prod ,zone=a=b,")]).unwrap();
        let (time, program) = (Duration::ZERO..Duration::ZERO, "g++{x=y}".to_owned());
        let upload =
            Upload { time, program, host: "a,b=c".into(), sample_rate: 0, pprof: Vec::new() };
        assert_eq!(server.name(&upload), "g___x_y_{env=prod,host=a_b_c,zone=a=b}");
        assert_eq!(server.url, "http://127.0.0.1:1/a/ingest");
    }

    #[test]
    fn what_the_server_would_refuse_is_refused_at_once() {
        for url in ["", "127.0.0.1:4040", "ftp://127.0.0.1", "http://127.0.0.1/?a=b"] {
            assert_eq!(with(url, &[]).err(), Some(SettingError::Url), "{url}");
        }
        assert_eq!(with("http://a:b@127.0.0.1", &[]).err(), Some(SettingError::CredentialsInUrl));
        for variable in [
            ("LABELS", "a"),
            ("LABELS", "a-b=c"),
            ("LABELS", "__name__=c"),
            ("LABELS", "a=}"),
            ("APPLICATION_NAME", "a b"),
            ("UPLOAD_INTERVAL", "0s"),
            ("TENANT_ID", "a\nb"),
            ("BASIC_AUTH_USER", "a"),
        ] {
            let error = with("http://127.0.0.1", &[variable]).err();
            assert!(matches!(error, Some(SettingError::Variable(..))), "{variable:?}");
        }
    }
}
