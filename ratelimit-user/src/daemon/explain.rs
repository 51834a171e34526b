//! Answers questions about one source by running the core's decision on the live state.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use jiff::Timestamp;
use ratelimit_core::counters::slot;
use ratelimit_core::key::KeyPlan;
use ratelimit_core::packet::{
    Address, Connection, ICMP, ICMPV6, Packet, TCP, TCP_ACK, TCP_SYN, UDP,
};
use ratelimit_core::{Verdict, decide};

use super::engine::Engine;
use crate::api::{Budget, Explanation, Opened, Question};
use crate::bans::{Entry, Kind};
use crate::config::{Invalid, Per, Rule, list, parse_protocol};
use crate::host::{Host, Memory};
use crate::kernel::Unspent;
use crate::policy::LimitId;

/// The most keys whose debts one `unban` clears.
const MOST_FORGIVEN: usize = 1 << 20;

impl Engine {
    pub fn explain(&self, question: &Question) -> Result<Explanation> {
        let source = question.source.to_canonical();
        let mut assumed = Assumed::default();
        let packet = assumed.packet(question)?;
        let policy = &self.running.policy;
        let interface = assumed.or(
            "arriving on",
            question.interface.as_deref(),
            policy.interfaces().next().unwrap_or_default(),
        );
        ensure!(
            policy.interfaces().any(|name| name == interface),
            Invalid::new(format!(
                "{interface} is not among the policy's interfaces, so nothing filters it"
            ))
        );

        self.on_live_state(interface, |host| {
            host.connection.set(match question.established {
                None => Connection::None,
                Some(Opened::Inbound) => Connection::Inbound,
                Some(Opened::Outbound) => Connection::Outbound,
            });
            let decision = decide(host, &packet);
            let passes = decision.verdict == Verdict::Pass;
            let mut answer = Explanation {
                source,
                verdict: if passes { "pass" } else { "drop" }.into(),
                decided_by: "unmatched".into(),
                reason: "no rule matches".into(),
                rule: None,
                file: None,
                line: None,
                entry: None,
                limits: Vec::new(),
                assumed: assumed.0,
            };
            match decision.slot {
                slot::UNMATCHED => {}
                slot::ALLOWED => self.name_listing(&mut answer, "allowed", Some(Kind::Allow)),
                slot::DENIED => self.name_listing(&mut answer, "denied", None),
                slot::BANNED => self.name_listing(&mut answer, "banned", Some(Kind::Ban)),
                slot => {
                    let rules = &self
                        .filter
                        .state
                        .newest()
                        .context("no policy is installed")?
                        .rules;
                    let rule = &policy.rules()[rules
                        .iter()
                        .position(|rule| rule.slot == slot)
                        .context("no such rule")?];
                    answer.decided_by = "rule".into();
                    answer.reason = format!("rule {} {rule}", rule.name.value);
                    answer.rule = Some(rule.name.value.clone());
                    (answer.file, answer.line) = self.place(&rule.name.span).unzip();
                    answer.limits = self.budgets(host, rule, &packet);
                }
            }
            Ok(answer)
        })
    }

    fn on_live_state<T>(
        &self,
        interface: &str,
        job: impl FnOnce(&Host<Unspent>) -> Result<T>,
    ) -> Result<T> {
        let state = &self.filter.state;
        let generation = state.newest().context("no policy is installed")?;
        let memory = Memory {
            compiled: &self
                .filter
                .compile(&self.running.policy, generation, interface, true),
            lists: self.running.lists.bytes(),
            buckets: state.buckets(&generation.layout).view(),
            ban_filter: self.filter.bans.filter(),
            sentences: &|key| self.filter.bans.get(key),
        };
        job(&Host::new(memory, state.clock.read()?))
    }

    fn budgets(&self, host: &Host<Unspent>, rule: &Rule, packet: &Packet) -> Vec<Budget> {
        let state = &self.filter.state;
        let left = |index| {
            let layout = &state.newest()?.layout;
            let region = layout.region(&LimitId::of(rule, index))?;
            let hash = KeyPlan::from(region.meter.id.key).hash(host, packet);
            Some(state.table(layout, region, host.clocks.get()).budget(hash))
        };
        (rule.limits.iter().enumerate())
            .map(|(index, limit)| Budget {
                limit: limit.to_string(),
                left: left(index).unwrap_or(0),
                burst: limit.burst.value,
                unit: limit.rate.value.unit,
            })
            .collect()
    }

    /// Fills in the line or the run-time entry that makes the source `standing`.
    fn name_listing(&self, answer: &mut Explanation, standing: &str, kind: Option<Kind>) {
        let source = answer.source.into();
        answer.decided_by = standing.into();
        answer.reason = format!("the source is {standing}");
        if kind != Some(Kind::Ban) {
            (answer.file, answer.line) = self.listing(source, kind == Some(Kind::Allow)).unzip();
        }
        if answer.file.is_none() {
            answer.entry = kind.and_then(|kind| {
                self.entries_over(source, kind)
                    .max_by_key(|entry| entry.term.end())
            });
            answer.reason = answer
                .entry
                .as_ref()
                .map_or(answer.reason.clone(), Entry::to_string);
        }
    }

    /// The file and line that allow or deny `prefix`. A list is asked about its first address.
    fn listing(&self, prefix: IpNet, allows: bool) -> Option<(PathBuf, usize)> {
        let config = &self.file().config;
        let (inline, role) = if allows {
            (&config.allow, list::Role::Allow)
        } else {
            (&config.deny, list::Role::Deny)
        };
        if let Some(listed) = inline.iter().find(|listed| listed.value.contains(&prefix)) {
            return self.place(&listed.span);
        }
        let lists = &self.running.policy.lists;
        lists.files.iter().find(|file| file.role == role)?;
        let holders = self
            .on_live_state("", |host| Ok(lists.holding(host, prefix.addr())))
            .ok()?;
        let mut holders = holders.into_iter().filter(|file| file.role == role);
        holders.find_map(|file| {
            Some((
                file.path.clone(),
                list::find_line(&file.path, prefix.addr())?,
            ))
        })
    }

    fn place(&self, span: &std::ops::Range<usize>) -> Option<(PathBuf, usize)> {
        let file = self.file();
        let has_file = self.origin == super::Origin::File && self.trial.is_none();
        let path = if has_file {
            file.path.clone()
        } else {
            "the running policy".into()
        };
        Some((path, file.line(span)))
    }

    fn entries_over(&self, prefix: IpNet, kind: Kind) -> impl Iterator<Item = Entry> {
        self.book
            .covering(prefix, Timestamp::now())
            .filter(move |entry| entry.kind == kind)
    }

    /// What lets `prefix` through despite a ban.
    pub fn allowance_of(&self, prefix: IpNet) -> Option<String> {
        let at_run_time = self
            .entries_over(prefix, Kind::Allow)
            .next()
            .map(|entry| entry.to_string());
        at_run_time.or_else(|| {
            self.listing(prefix, true)
                .map(|(file, line)| format!("{}:{line} allows it", file.display()))
        })
    }

    /// The bans and denials that hold `prefix`.
    pub fn obstacles_for(&self, prefix: IpNet) -> Vec<String> {
        if self.allowance_of(prefix).is_some() {
            return Vec::new();
        }
        let denial = self
            .listing(prefix, false)
            .map(|(file, line)| format!("{}:{line} denies it", file.display()));
        self.entries_over(prefix, Kind::Ban)
            .map(|entry| entry.to_string())
            .chain(denial)
            .collect()
    }

    /// Clears these sources' debts to every `per = "source"` limit.
    pub fn forgive(&self, prefixes: &[IpNet]) -> Result<()> {
        let state = &self.filter.state;
        let layout = &state.newest().context("no policy is installed")?.layout;
        self.on_live_state("", |host| {
            for region in layout
                .regions
                .iter()
                .filter(|region| region.meter.id.key.per == Per::Source)
            {
                let (key, table) = (
                    region.meter.id.key,
                    state.table(layout, region, host.clocks.get()),
                );
                let keys = prefixes.iter().flat_map(|prefix| {
                    let length = if prefix.addr().is_ipv6() {
                        key.prefix6
                    } else {
                        key.prefix4
                    };
                    prefix
                        .subnets(length.max(prefix.prefix_len()))
                        .into_iter()
                        .flatten()
                });
                for address in keys.take(MOST_FORGIVEN).map(|key| key.addr()) {
                    table.forgive(KeyPlan::from(key).hash_address(
                        host,
                        address.into(),
                        address.is_ipv6(),
                    ));
                }
            }
            Ok(())
        })
    }
}

/// Notes each detail that the question left open.
#[derive(Default)]
struct Assumed(Vec<String>);

impl Assumed {
    fn or<T: std::fmt::Display>(&mut self, what: &str, given: Option<T>, usual: T) -> T {
        given.unwrap_or_else(|| {
            self.0.push(format!("{what} {usual}"));
            usual
        })
    }

    fn packet(&mut self, question: &Question) -> Result<Packet, Invalid> {
        let source = question.source.to_canonical();
        let is_v6 = source.is_ipv6();
        let usual = if question.icmp_type.is_some() {
            "icmp"
        } else {
            "tcp"
        };
        let numbers = parse_protocol(self.or("protocol", question.protocol.as_deref(), usual))?;
        let protocol = u32::from(if is_v6 {
            numbers[numbers.len() - 1]
        } else {
            numbers[0]
        });
        let nowhere = if is_v6 {
            IpAddr::from(Ipv6Addr::UNSPECIFIED)
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let destination = question
            .destination
            .map_or(nowhere, |address| address.to_canonical());
        if destination.is_ipv6() != is_v6 {
            return Err(Invalid::new(
                "the source and the destination are of different IP versions",
            ));
        }
        let mut packet = Packet {
            source: Address::from(source),
            destination: destination.into(),
            family: is_v6.into(),
            protocol,
            vlan: question.vlan.unwrap_or(0).into(),
            ..Packet::default()
        };
        if protocol == TCP {
            let (flags, name) = if question.established.is_some() {
                (TCP_ACK, "an ACK")
            } else {
                (TCP_SYN, "a SYN")
            };
            self.0.push(name.into());
            packet.detail = flags;
        }
        if matches!(protocol, ICMP | ICMPV6) {
            packet.detail = self
                .or("ICMP type", question.icmp_type, if is_v6 { 128 } else { 8 })
                .into();
        } else if matches!(protocol, TCP | UDP) || question.port.is_some() {
            let port = self.or("to port", question.port, 80);
            packet.ports = u32::from(self.or("from port", question.source_port, 49152)) << 16
                | u32::from(port);
        }
        packet.length = self.or("IP length", question.length, 60).into();
        if question.destination.is_none() {
            self.0.push("no particular destination".into());
        }
        Ok(packet)
    }
}
