//! A node's view of its cluster.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::text::count;
use crate::cluster::Member;
use crate::config::printable;

pub const CUT_OFF: &str = "Until Redis is back, this node holds its last share for busy sources, and the whole limit for the others.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub name: String,
    /// The server's address, without any password.
    pub redis: String,
    pub connected: bool,
    /// Why it is not connected. There is none during the first attempt.
    pub problem: Option<String>,
    /// While it is not connected, as they were last seen.
    pub nodes: Vec<Member>,
    pub busy_keys: u64,
    /// Bans, allowances and removals that Redis is not known to hold.
    pub unpublished: u64,
    /// These count from when the node joined.
    pub outages: u64,
    pub keys_left_out: u64,
    pub reports_missed: u64,
}

impl Display for ClusterStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(
            f,
            "Cluster {}, through Redis at {}: ",
            printable(&self.name),
            self.redis
        )?;
        match &self.problem {
            Some(problem) => write!(f, "CUT OFF: {}.\n{CUT_OFF}", printable(problem))?,
            None if self.connected => {
                write!(f, "connected. Busy keys: {}.", count(self.busy_keys))?
            }
            None => write!(f, "connecting.")?,
        }
        for node in &self.nodes {
            write!(f, "\n  {}", printable(&node.name))?;
            match () {
                () if node.is_this_node => write!(f, " (this node)")?,
                () if node.silent => write!(f, " is SILENT")?,
                () if node.differs() => write!(f, " has OTHER LIMITS")?,
                () => {}
            }
            for (verb, limits) in [("has", &node.extra_limits), ("lacks", &node.missing_limits)] {
                for limit in limits.iter().filter(|_| !node.silent) {
                    write!(f, "\n    {verb} {}", printable(limit))?;
                }
            }
        }
        if self.unpublished > 0 && !self.connected {
            write!(
                f,
                "\nChanges to bans and allowances that wait for Redis: {}.",
                count(self.unpublished)
            )?;
        }
        if self.keys_left_out + self.reports_missed > 0 {
            write!(
                f,
                "\nThere have been more busy keys than the exchange holds. Each node limits those by itself."
            )?;
        }
        Ok(())
    }
}
