use std::path::Path;

use super::*;

#[test]
fn one_line_is_a_valid_rule_file() {
    let text = one_line(&["eth0".into()], "1000/s", Some("50"));
    let file = RuleFile::parse(Path::new("x.toml"), format!("\u{feff}{text}"), None).unwrap();
    let rules: Vec<_> = file.config.rules.iter().map(Rule::to_string).collect();
    assert_eq!(
        rules,
        [
            "passes tcp packets of a connection opened from here",
            "limits all packets: 1000/s per source, burst 50"
        ]
    );
    assert_eq!(
        &file.text[file.config.interfaces[0].span.clone()],
        "\"eth0\""
    );
}
