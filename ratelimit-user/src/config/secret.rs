//! Keeps URLs out of everything that is shown: whoever knows a webhook's can post to it.

use std::fmt;

use reqwest::Url;
use schemars::{Schema, json_schema};

use super::BadValue;
use super::field::Value;

#[derive(Clone, PartialEq)]
pub struct Webhook(Url);

impl Webhook {
    pub fn reveal(&self) -> &Url {
        &self.0
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Webhook(hidden)")
    }
}

impl Value for Webhook {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let url = Url::parse(text).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or_else(|| BadValue {
            message: "the webhook is not a valid http or https URL".into(),
            help: "paste the whole URL in quotes; it is a secret, so it is not shown here".into(),
        })
    }

    fn schema() -> Schema {
        json_schema!({ "type": "string", "pattern": "^https?://" })
    }
}

/// Stars out each URL after its scheme, keeping the length in bytes. The text need not parse, as
/// a secret can be under a misspelt key or lack its quotes.
pub fn conceal_urls(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut shown = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(['"', '`', ' ']).unwrap_or(piece.len());
        shown.extend(["://", &"*".repeat(end), &piece[end..]]);
    }
    shown
}

/// Like [`conceal_urls`], and stars out whatever follows a key such as `webhook`, `redis` or `password`.
pub fn conceal_line(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let value_after = |(at, _): (usize, &str)| {
        let is_of_key = |c: char| c.is_alphanumeric() || "_-\"' \t".contains(c);
        let rest = line[at..].trim_start_matches(is_of_key);
        Some(rest.strip_prefix(['=', ':'])?.trim_start().len())
    };
    let keys = ["hook", "redis", "passw"]
        .into_iter()
        .flat_map(|key| lower.match_indices(key));
    let hidden = keys.filter_map(value_after).max().unwrap_or(0);
    conceal_urls(&line[..line.len() - hidden]) + &"*".repeat(hidden)
}
