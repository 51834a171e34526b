mod cluster;
mod edit;
mod lint;
mod list;
mod monitoring;
mod parse;
mod protections;
mod save;
mod shipped;
mod units;

use std::path::Path;

use super::{Invalid, RuleFile};

fn parse(text: &str) -> Result<RuleFile, Invalid> {
    RuleFile::parse(Path::new("conf/rules.toml"), text.to_owned(), None)
}

/// A file for `eth0` with these further lines.
fn on_eth0(lines: &str) -> Result<RuleFile, Invalid> {
    parse(&format!("interfaces = [\"eth0\"]\n{lines}"))
}

#[track_caller]
fn assert_says(report: impl ToString, wanted: &[&str]) {
    let report = report.to_string();
    for text in wanted {
        assert!(report.contains(text), "{text:?} is not in:\n{report}");
    }
}
