//! Puts a policy in force on its interfaces: on all of them or on none, and with no gap.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::thread::{MembarrierCommand, membarrier};

use super::conntrack::Conntrack;
use super::interface::{self, Interface, Mode};
use super::link::{Attachment, Link};
use super::state::Generation;
use super::{BanMaps, Clock, Frozen, Pins, Program, SampleRing, State, Surroundings, Tracer};
use crate::config::{Attach, Invalid, RuleFile};
use crate::policy::{Compiled, Lists, Policy, Target};

/// A policy whose lists are in the kernel.
#[derive(Clone)]
pub struct Loaded {
    pub policy: Arc<Policy>,
    pub lists: Arc<Frozen>,
}

impl Loaded {
    /// Reads `file`'s lists, unless `running` has them and they have not changed.
    pub fn new(file: RuleFile, running: Option<&Self>) -> Result<Self> {
        let (lists, table) =
            match running.filter(|running| running.policy.lists.are_current(&file.config)) {
                Some(running) => (running.policy.lists.clone(), running.lists.clone()),
                None => {
                    let (lists, table) = Lists::read(&file)?;
                    (
                        Arc::new(lists),
                        Arc::new(Frozen::new("ratelimit_lists", table.bytes())?),
                    )
                }
            };
        Ok(Self {
            policy: Arc::new(Policy::new(file, lists)?),
            lists: table,
        })
    }
}

pub struct Filter {
    pins: Pins,
    pub state: State,
    pub bans: BanMaps,
    pub samples: SampleRing,
    links: Vec<Link>,
    /// What each interface runs, to go back to if a later swap fails.
    programs: HashMap<u32, Arc<Program>>,
    /// Why an interface that exists could not be attached.
    failures: HashMap<String, String>,
    /// Looked for once a rule needs it and its module is there.
    conntrack: Option<Result<Conntrack>>,
    tracer: Option<Tracer>,
}

impl Filter {
    /// Adopts what an earlier daemon left. That goes on filtering until [`Self::install`].
    pub fn open(pins: Pins, tracer: Option<Tracer>) -> Result<Self> {
        pins.create()?;
        Ok(Self {
            state: State::open(&pins)?.map_or_else(|| State::create(&pins), Ok)?,
            bans: BanMaps::new()?,
            samples: SampleRing::new()?,
            links: Link::pinned(&pins)?,
            programs: HashMap::new(),
            failures: HashMap::new(),
            conntrack: None,
            tracer,
            pins,
        })
    }

    /// Interfaces that do not exist yet are left to [`Self::attach_missing`].
    pub fn install(&mut self, loaded: &Loaded) -> Result<()> {
        let policy = &loaded.policy;
        let interfaces = self.present_interfaces(policy)?;
        if self.could_ask_conntrack_now(policy) {
            self.conntrack = Some(Conntrack::find());
        }
        let generation = self.state.prepare(policy)?;
        let (added, programs) = match self.switch(loaded, &generation, &interfaces) {
            Ok(switched) => switched,
            Err(error) => return self.state.abandon().and(Err(error)),
        };
        self.programs = programs;
        self.failures.clear();
        for link in added {
            link.pin(&self.pins)?;
            self.links.push(link);
        }
        self.detach_others(policy)?;
        self.state.commit()
    }

    /// Returns the new links, and the program of each interface.
    fn switch(
        &self,
        loaded: &Loaded,
        generation: &Generation,
        interfaces: &[(&str, Interface)],
    ) -> Result<(Vec<Link>, HashMap<u32, Arc<Program>>)> {
        let mut programs: HashMap<u32, Arc<Program>> = HashMap::new();
        for (done, (name, interface)) in interfaces.iter().enumerate() {
            let alike = interfaces[..done].iter().find(|(other_name, other)| {
                other.has_link_header == interface.has_link_header
                    && loaded.policy.treats_alike(name, other_name)
            });
            let program = match alike {
                Some((_, other)) => programs[&other.index].clone(),
                None => Arc::new(self.load(loaded, generation, name, interface)?),
            };
            programs.insert(interface.index, program);
        }

        // Attaching is what a driver may refuse, and dropping a new link undoes it, so it is first.
        let (mut added, mut existing) = (Vec::new(), Vec::new());
        for (_, interface) in interfaces {
            match self.link_on(interface) {
                Some((link, _)) => existing.push((link, interface)),
                None => added.push(Link::attach(
                    &programs[&interface.index],
                    interface,
                    loaded.policy.file.config.attach,
                )?),
            }
        }

        let clocks = self.state.clock.read()?;
        let any_moved = self.state.carry_debts(clocks);
        for (done, (link, interface)) in existing.iter().enumerate() {
            if let Err(error) = link.swap(&programs[&interface.index]) {
                for (link, interface) in &existing[..done] {
                    self.programs
                        .get(&interface.index)
                        .map(|old| link.swap(old))
                        .transpose()?;
                }
                return Err(error.context(format!("{} refused the new program", interface.name)));
            }
        }
        if any_moved {
            // This waits for every CPU to leave the old program. A `nohz_full` kernel refuses,
            // and then the debt of the few packets in flight is lost.
            let _ = membarrier(MembarrierCommand::Global);
            self.state.carry_debts(clocks);
        }
        Ok((added, programs))
    }

    /// Attaches to interfaces that have appeared or been made anew. Returns their names.
    pub fn attach_missing(&mut self, loaded: &Loaded) -> Result<Vec<String>> {
        self.detach_others(&loaded.policy)?;
        let mut attached = Vec::new();
        for name in loaded.policy.interfaces() {
            self.failures.remove(name);
            match self.attach_if_missing(loaded, name) {
                Ok(is_new) => attached.extend(is_new.then(|| name.to_owned())),
                Err(error) => drop(self.failures.insert(name.to_owned(), format!("{error:#}"))),
            }
        }
        Ok(attached)
    }

    fn attach_if_missing(&mut self, loaded: &Loaded, name: &str) -> Result<bool> {
        let Some(interface) =
            interface::find(name)?.filter(|interface| self.link_on(interface).is_none())
        else {
            return Ok(false);
        };
        let generation = self.state.newest().context("no policy is installed")?;
        let program = self.load(loaded, generation, name, &interface)?;
        let link = Link::attach(&program, &interface, loaded.policy.file.config.attach)?;
        link.pin(&self.pins)?;
        self.links.push(link);
        self.programs.insert(interface.index, Arc::new(program));
        Ok(true)
    }

    /// Whether installing `policy` would take the filter off an interface.
    pub fn would_let_go(&self, policy: &Policy) -> bool {
        let wanted = find_all(policy);
        self.links.iter().any(|link| {
            link.is_attached()
                && wanted
                    .iter()
                    .all(|interface| link.mode_on(interface).is_none())
        })
    }

    /// Lets go of interfaces that are gone, or no longer in the policy.
    fn detach_others(&mut self, policy: &Policy) -> Result<()> {
        let interfaces = find_all(policy);
        let is_unwanted = |link: &mut Link| {
            interfaces
                .iter()
                .all(|interface| link.mode_on(interface).is_none())
        };
        self.programs
            .retain(|index, _| interfaces.iter().any(|interface| interface.index == *index));
        self.links
            .extract_if(.., is_unwanted)
            .try_for_each(|link| link.detach(&self.pins))
    }

    /// The policy's interfaces that exist, once it is clear that they can take it.
    fn present_interfaces<'a>(&self, policy: &'a Policy) -> Result<Vec<(&'a str, Interface)>> {
        let mut present: Vec<(&str, Interface)> = Vec::new();
        for name in &policy.file.config.interfaces {
            let Some(interface) = interface::find(&name.value)? else {
                continue;
            };
            let refuse = |message: String, help| {
                Err(policy.file.error(name.span.clone(), message, help).into())
            };
            if let Some((other, _)) = present
                .iter()
                .find(|(_, other)| other.index == interface.index)
            {
                return refuse(
                    format!("this is another name for {other}"),
                    "list the interface once",
                );
            }
            let mode = self.link_on(&interface).map(|(_, mode)| mode);
            if let (Some(mode @ Mode::Generic), Attach::Native)
            | (Some(mode @ Mode::Native), Attach::Generic) = (mode, policy.file.config.attach)
            {
                return refuse(
                    format!(
                        "this interface is attached in {mode} mode, which the kernel cannot change without a gap"
                    ),
                    "run `ratelimit detach` and start again, or keep `attach` as it was",
                );
            }
            check_tags_are_visible(policy, &name.value)?;
            present.push((&name.value, interface));
        }
        Ok(present)
    }

    fn load(
        &self,
        loaded: &Loaded,
        generation: &Generation,
        name: &str,
        interface: &Interface,
    ) -> Result<Program> {
        let around = Surroundings {
            lists: &loaded.lists,
            buckets: self.state.buckets(&generation.layout),
            counters: &self.state.counters,
            bans: &self.bans,
            samples: &self.samples,
            conntrack: self.conntrack().ok(),
            tracer: self.tracer.as_ref(),
        };
        Program::filter(
            &self.compile(&loaded.policy, generation, name, interface.has_link_header),
            around,
        )
    }

    pub fn compile(
        &self,
        policy: &Policy,
        generation: &Generation,
        interface: &str,
        has_link_header: bool,
    ) -> Compiled {
        policy.compile(&Target {
            interface,
            has_link_header,
            has_conntrack: self.conntrack().is_ok(),
            tick_nanos: Clock::tick_nanos(),
            seeds: self.state.seeds(),
            layout: &generation.layout,
            slots: &generation
                .rules
                .iter()
                .map(|rule| rule.slot)
                .collect::<Vec<_>>(),
        })
    }

    fn link_on(&self, interface: &Interface) -> Option<(&Link, Mode)> {
        self.links
            .iter()
            .find_map(|link| Some((link, link.mode_on(interface)?)))
    }

    pub fn attachment(&self, name: &str) -> Attachment {
        let interface = interface::find(name).ok().flatten();
        let link = interface
            .as_ref()
            .and_then(|interface| self.link_on(interface));
        let note = match (link, self.failures.get(name)) {
            (Some((link, _)), _) => link.fallback.clone(),
            (None, Some(failure)) => Some(failure.clone()),
            (None, None) => {
                Some("there is no such interface; it will be filtered when it appears".into())
            }
        };
        Attachment {
            name: name.into(),
            mode: link.map(|(_, mode)| mode),
            note,
        }
    }

    /// Any of the running programs.
    pub fn program(&self) -> Option<&Program> {
        self.programs.values().next().map(Arc::as_ref)
    }

    /// Whether installing `policy` would look for conntrack, which has not been done yet.
    pub fn could_ask_conntrack_now(&self, policy: &Policy) -> bool {
        self.conntrack.is_none() && policy.asks_connections() && Conntrack::is_loaded()
    }

    /// The error says why XDP cannot ask conntrack.
    fn conntrack(&self) -> Result<&Conntrack, String> {
        match &self.conntrack {
            Some(found) => found.as_ref().map_err(ToString::to_string),
            None => Err("the nf_conntrack module is not loaded".into()),
        }
    }

    /// Ways in which `policy` does less on this host than it says.
    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Err(why) = self.conntrack()
            && policy.asks_connections()
            && interface::forwards()
        {
            warnings.push(format!(
                "warning: this host forwards packets, but `established` matches only its own sockets, because {why}; \
                 give containers and hosts behind NAT a rule of their own"
            ));
        }
        let hidden_tags = policy
            .interfaces()
            .filter_map(|name| check_tags_are_visible(policy, name).err());
        warnings.extend(
            hidden_tags
                .filter(|error| error.is::<Invalid>())
                .map(|error| error.to_string()),
        );
        warnings
    }
}

fn find_all(policy: &Policy) -> Vec<Interface> {
    policy
        .interfaces()
        .filter_map(|name| interface::find(name).ok()?)
        .collect()
}

fn check_tags_are_visible(policy: &Policy, name: &str) -> Result<()> {
    let rules = policy.rules().iter().map(|rule| &rule.matches);
    let mut here =
        rules.filter(|m| m.interfaces.is_empty() || m.interfaces.iter().any(|other| other == name));
    if let Some(vlan) = here.find_map(|m| m.vlans.first())
        && interface::strips_vlan_tags(name)?
    {
        bail!(policy.file.error(
            vlan.span.clone(),
            format!("{name} strips VLAN tags before XDP sees them, so this would miss"),
            format!("run `ethtool -K {name} rxvlan off rx-vlan-stag-hw-parse off`, or filter the VLAN's own interface"),
        ));
    }
    Ok(())
}
