//! The schema, the examples and the manual agree with the parser.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::monitoring::{AlertTable, HttpTable};
use crate::config::syntax::{
    BanTable, FileTable, LimitTable, OverloadTable, RuleTable, YieldTable, keys,
};
use crate::config::{RuleFile, lint, schema};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_committed_schema_is_current() {
    let committed = fs::read_to_string(in_project("ratelimit.schema.json")).unwrap();
    assert!(
        committed == schema(),
        "run: cargo run -- schema > ratelimit.schema.json"
    );
}

#[test]
fn the_examples_give_no_warning() {
    let paths = fs::read_dir(in_project("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.extension() == Some("toml".as_ref()))
        .collect();
    assert!(paths.len() >= 6);
    for path in paths {
        let file = RuleFile::read(&path, None).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(lint::warnings(&file), [""; 0]);
    }
}

#[test]
fn the_manual_has_every_key_and_valid_samples() {
    let manual = fs::read_to_string(in_project("docs/rule-file.md")).unwrap();
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| "));
    let first_cells: Vec<_> = rows.filter_map(|row| row.split(" | ").next()).collect();
    for key in [
        keys::<FileTable>(),
        keys::<RuleTable>(),
        keys::<LimitTable>(),
        keys::<HttpTable>(),
        keys::<AlertTable>(),
        keys::<BanTable>(),
        keys::<crate::config::cluster::ClusterTable>(),
        keys::<YieldTable>(),
        keys::<OverloadTable>(),
    ]
    .concat()
    {
        assert!(
            first_cells
                .iter()
                .any(|cell| cell.contains(&format!("`{key}`"))),
            "{key} has no row"
        );
    }
    let samples: Vec<_> = manual.split("```toml\n").skip(1).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        let file = super::parse(sample.split("```").next().unwrap());
        assert_eq!(
            lint::warnings(&file.unwrap_or_else(|error| panic!("{error}"))),
            [""; 0]
        );
    }
}
