//! Checks values against each other, fills in defaults, and builds the model.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::field::{Many, One};
use super::names::{ICMP_V4, ICMP_V6, TCP, UDP, WITH_PORTS};
use super::report::quote;
use super::syntax::{FileTable, LimitTable, Mistake, RuleTable};
use super::{Config, DEFAULT_TRACK, Key, Limit, Located, Matches, Per, Rule};
use super::{parse_burst, protocol_name};

pub const MAX_RULES: usize = 256;
pub const MAX_LIMITS: usize = 4;
pub const MAX_INTERFACES: usize = 64;

pub fn config(table: FileTable, folder: &Path) -> Result<Config, Mistake> {
    let Many(Located { value: names, span }) = table.interfaces;
    if names.is_empty() {
        let help = r#"name at least one, as in ["eth0"]; `ip link` lists them"#;
        return Err(Mistake::new(&span, "`interfaces` is empty", help));
    }
    let interfaces: Vec<_> = names.into_iter().map(|it| it.map(|name| name.0)).collect();
    at_most(
        &interfaces,
        MAX_INTERFACES,
        "interfaces",
        "run a second instance for the rest",
    )?;
    unique(interfaces.iter(), "interface", "remove one of them")?;

    at_most(
        &table.rule,
        MAX_RULES,
        "rules",
        "merge rules: each matching key takes a list",
    )?;
    let rules = table
        .rule
        .into_iter()
        .map(|table| rule(table.value, folder));
    let rules: Vec<_> = rules.collect::<Result<_, _>>()?;
    unique(
        rules.iter().map(|rule| &rule.name),
        "rule name",
        "give each rule its own name",
    )?;

    Ok(Config {
        interfaces,
        attach: one(table.attach).unwrap_or_default(),
        watch: one(table.watch).unwrap_or_default(),
        on_exit: one(table.on_exit).unwrap_or_default(),
        mode: Default::default(),
        overload: None,
        allow: many(table.allow),
        deny: many(table.deny),
        allow_files: joined(many(table.allow_files), folder),
        deny_files: joined(many(table.deny_files), folder),
        rules,
    })
}

fn rule(table: RuleTable, folder: &Path) -> Result<Rule, Mistake> {
    at_most(
        &table.limits,
        MAX_LIMITS,
        "limits in one rule",
        "keep the ones that bite first",
    )?;
    let protocols = protocols(&table)?;
    let vlans = choices(table.vlan)?.into_iter();
    let matches = Matches {
        protocols,
        ports: values(table.port, |ports| ports.0)?,
        source_ports: values(table.source_port, |ports| ports.0)?,
        sources: values(table.source, |prefix| prefix)?,
        source_files: joined(choices(table.source_files)?, folder),
        destinations: values(table.destination, |prefix| prefix)?,
        tcp_flags: values(table.tcp_flags, |flags| flags)?,
        icmp_types: values(table.icmp_type, |kind| kind)?,
        lengths: values(table.length, |lengths| lengths.0)?,
        fragment: agreed(table.fragment)?,
        established: agreed(table.established)?,
        interfaces: values(table.interface, |name| name.0)?,
        vlans: vlans.map(|it| it.map(|ids| ids.0)).collect(),
        rollout: None,
    };
    let limits = table.limits.into_iter().map(|table| limit(table.value));
    Ok(Rule {
        name: table.name.0.map(|name| name.0),
        matches,
        limits: limits.collect::<Result<_, _>>()?,
        mode: Default::default(),
        action: Default::default(),
        connections: None,
        ban: None,
        yield_to: None,
    })
}

/// The protocols that the rule names, or else those that its other keys imply.
fn protocols(table: &RuleTable) -> Result<Vec<u8>, Mistake> {
    let mut named = Vec::new();
    if let Some(Many(list)) = &table.protocol {
        not_empty(list)?;
        named.extend(list.value.iter().flat_map(|protocol| &protocol.value.0));
        named.sort_unstable();
        named.dedup();
    }
    let (usual, icmp) = (&[TCP, UDP], &[ICMP_V4, ICMP_V6]);
    // Each key, the protocols that it applies to, and those that it implies.
    let needs: [(&str, _, &[u8], &[u8]); _] = [
        ("port", span(&table.port), WITH_PORTS, usual),
        ("source_port", span(&table.source_port), WITH_PORTS, usual),
        ("established", span(&table.established), usual, usual),
        ("tcp_flags", span(&table.tcp_flags), &[TCP], &[TCP]),
        ("icmp_type", span(&table.icmp_type), icmp, icmp),
    ];
    let mut protocols = named.clone();
    for (key, span, fitting, implied) in needs {
        let Some(span) = span else { continue };
        if protocols.is_empty() {
            protocols = implied.to_vec();
        }
        let before = protocols.clone();
        protocols.retain(|protocol| fitting.contains(protocol));
        if protocols.is_empty() || protocols.len() < named.len() {
            let listed = |list: &[u8]| {
                let names: Vec<_> = list.iter().copied().map(protocol_name).collect();
                names.join(", ")
            };
            let (fitting, before) = (listed(fitting), listed(&before));
            let message = format!("`{key}` applies only to {fitting}; this rule is for {before}");
            let help = format!("remove `{key}`, or give it a rule of its own");
            return Err(Mistake::new(span, message, help));
        }
    }
    Ok(protocols)
}

fn limit(table: LimitTable) -> Result<Limit, Mistake> {
    let One(rate) = table.rate;
    let burst = match table.burst {
        Some(One(Located { value: text, span })) => {
            let value = parse_burst(&text.0, rate.value.unit)
                .map_err(|bad| Mistake::new(&span, bad.message, bad.help))?;
            Located { value, span }
        }
        None => rate.clone().map(|rate| rate.amount),
    };
    let default = Key::from(one(table.per).unwrap_or(Per::Source));
    let prefix4 = table.prefix4.map(|One(it)| it.map(|bits| bits.0 as u8));
    let prefix6 = table.prefix6.map(|One(it)| it.map(|bits| bits.0 as u8));
    if let Some(prefix) = prefix4.as_ref().or(prefix6.as_ref())
        && matches!(default.per, Per::All | Per::SourcePort)
    {
        let message = "a prefix length means nothing here: this limit does not look at addresses";
        let help = r#"remove it, or write per = "subnet""#;
        return Err(Mistake::new(&prefix.span, message, help));
    }
    let key = Key {
        per: default.per,
        prefix4: prefix4.map_or(default.prefix4, |bits| bits.value),
        prefix6: prefix6.map_or(default.prefix6, |bits| bits.value),
    };
    let track = one(table.track).map_or(DEFAULT_TRACK, |keys| keys.0);
    Ok(Limit {
        algorithm: Default::default(),
        warm_up: None,
        max_delay: None,
        rate,
        burst,
        key,
        track,
    })
}

fn one<T>(key: Option<One<T>>) -> Option<T> {
    key.map(|One(it)| it.value)
}

fn many<T>(key: Option<Many<T>>) -> Vec<Located<T>> {
    key.map_or_else(Vec::new, |Many(list)| list.value)
}

fn span<T>(key: &Option<Many<T>>) -> Option<&Range<usize>> {
    key.as_ref().map(|Many(list)| &list.span)
}

/// The values of a matching key.
fn choices<T>(key: Option<Many<T>>) -> Result<Vec<Located<T>>, Mistake> {
    if let Some(Many(list)) = &key {
        not_empty(list)?;
    }
    Ok(many(key))
}

/// The values of a matching key, without their spans.
fn values<T, U>(key: Option<Many<T>>, convert: impl Fn(T) -> U) -> Result<Vec<U>, Mistake> {
    Ok(choices(key)?
        .into_iter()
        .map(|it| convert(it.value))
        .collect())
}

/// The value of a matching key whose values rule each other out.
fn agreed<T: Copy + PartialEq>(key: Option<Many<T>>) -> Result<Option<T>, Mistake> {
    let choices = choices(key)?;
    match choices.iter().find(|choice| **choice != choices[0]) {
        Some(other) => Err(Mistake::new(
            &other.span,
            "this key takes only one of its values at a time",
            "keep one, or remove the key to match either",
        )),
        None => Ok(choices.first().map(|choice| choice.value)),
    }
}

fn not_empty<T>(list: &Located<Vec<T>>) -> Result<(), Mistake> {
    if list.value.is_empty() {
        let message = "an empty list could mean every packet or none";
        let help = "add a value, remove the key to match any, or remove the rule";
        return Err(Mistake::new(&list.span, message, help));
    }
    Ok(())
}

fn joined(files: Vec<Located<PathBuf>>, folder: &Path) -> Vec<Located<PathBuf>> {
    files
        .into_iter()
        .map(|file| file.map(|path| folder.join(path)))
        .collect()
}

fn at_most<T>(items: &[Located<T>], most: usize, what: &str, help: &str) -> Result<(), Mistake> {
    let Some(extra) = items.get(most) else {
        return Ok(());
    };
    let message = format!("there are {} {what}, and the most is {most}", items.len());
    Err(Mistake::new(&extra.span, message, help))
}

fn unique<'a>(
    mut names: impl Iterator<Item = &'a Located<String>>,
    what: &str,
    help: &str,
) -> Result<(), Mistake> {
    let mut seen = std::collections::HashSet::new();
    let Some(repeated) = names.find(|name| !seen.insert(&name.value)) else {
        return Ok(());
    };
    let message = format!("the {what} {} appears twice", quote(&repeated.value));
    Err(Mistake::new(&repeated.span, message, help))
}
