//! How S3 is reached: Flink's `s3.*` options. What they leave open, the `AWS_*` variables decide.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::options::Options;

/// Serialized, they have no keys.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct S3Settings {
    endpoint: Option<String>,
    pub(crate) region: Option<String>,
    #[serde(skip)]
    pub(crate) access_key: Option<String>,
    #[serde(skip)]
    pub(crate) secret_key: Option<String>,
    #[serde(skip)]
    pub(crate) session_token: Option<String>,
}

impl S3Settings {
    pub(crate) fn take(options: &mut Options) -> Self {
        let mut take = |keys: &[&str]| {
            keys.iter().fold(None, |found: Option<String>, key| found.or(options.take(key)))
        };
        // A bucket is always named in the path, which every store accepts.
        take(&["s3.path.style.access", "s3.path-style-access"]);
        Self {
            endpoint: take(&["s3.endpoint"]),
            region: take(&["s3.region", "s3.endpoint.region"]),
            access_key: take(&["s3.access-key", "s3.access.key"]),
            secret_key: take(&["s3.secret-key", "s3.secret.key"]),
            session_token: take(&["s3.session.token"]),
        }
    }

    /// These settings, and `other`'s where they have none. Keys are not mixed.
    pub(crate) fn or(self, other: &Self) -> Self {
        let keys = if self.access_key.is_some() { self.clone() } else { other.clone() };
        Self {
            endpoint: self.endpoint.or_else(|| other.endpoint.clone()),
            region: self.region.or_else(|| other.region.clone()),
            ..keys
        }
    }

    /// As in Flink, a bare host is reached by HTTPS.
    pub(crate) fn endpoint(&self) -> Result<Option<String>> {
        let Some(text) = &self.endpoint else { return Ok(None) };
        let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let url = url::Url::parse(&url).map_err(|e| Error::script(e).context("'s3.endpoint'"))?;
        Ok(Some(url.as_str().trim_end_matches('/').to_owned()))
    }
}

/// The bucket and the folder of `location`, if that is on S3.
pub(crate) fn place(location: &str) -> Result<Option<(&str, &str)>> {
    let Some(("s3" | "s3a" | "s3p", place)) = location.split_once("://") else { return Ok(None) };
    let place = place.trim_end_matches('/');
    let (bucket, folder) = place.split_once('/').unwrap_or((place, ""));
    // The clients would panic on a request whose URL does not parse.
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
    {
        return Err(Error::script(format!("'{bucket}' is not the name of a bucket")));
    }
    Ok(Some((bucket, folder)))
}
