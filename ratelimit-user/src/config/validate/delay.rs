//! What `max_delay` cannot be combined with. A rule that holds packets is matched twice, in XDP and
//! again after the kernel has merged runs of TCP or UDP packets, and both must find the same rule.

use crate::config::names::{FIN, TCP, UDP};
use crate::config::report::quote;
use crate::config::syntax::Mistake;
use crate::config::{Action, Matches, Mode, Rule};

pub fn check(rules: &[Rule]) -> Result<(), Mistake> {
    for (index, rule) in rules.iter().enumerate() {
        let Some(delay) = rule.max_delay() else {
            continue;
        };
        if rule.action != Action::Drop {
            let message = "marked packets would overtake the held ones";
            let help = "remove `max_delay`, or remove `action` and `dscp`";
            return Err(Mistake::new(&delay.span, message, help));
        }
        let earlier = rules[..index].iter().filter(|it| it.mode != Mode::Shadow);
        for other in earlier.chain([rule]) {
            if let Some(key) = changed_by_merging(&other.matches, &rule.matches) {
                let message = format!(
                    "packets are held after the kernel has merged them, which changes whether \
                     they match the `{key}` of rule {}",
                    quote(&other.name.value)
                );
                let help = match other.name == rule.name {
                    true => format!("remove `{key}` from this rule, or remove `max_delay`"),
                    false => format!("move this rule above that one, or remove its `{key}`"),
                };
                return Err(Mistake::new(&delay.span, message, help));
            }
        }
    }
    Ok(())
}

/// The key of `matches` that a merged packet of the `holding` rule may answer differently.
fn changed_by_merging(matches: &Matches, holding: &Matches) -> Option<&'static str> {
    let share = |protocol| {
        ([matches, holding].iter())
            .all(|it| it.protocols.is_empty() || it.protocols.contains(&protocol))
    };
    if !matches.lengths.is_empty() && (share(TCP) || share(UDP)) {
        return Some("length");
    }
    // A FIN joins the data before it.
    let reads_fin = matches.tcp_flags.iter().any(|flags| flags.mask & FIN != 0);
    (reads_fin && share(TCP)).then_some("tcp_flags")
}
