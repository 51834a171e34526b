//! What the filter is doing: one [`Snapshot`], and its views. Nothing here changes anything.
//!
//! Totals come from the kernel's exact counters. [`Activity`] adds what takes time or samples to
//! see: rates, heavy sources, floods, alerts and events.

mod activity;
mod alerts;
pub mod capture;
mod cluster;
mod episodes;
mod event;
mod flood;
mod heavy;
pub mod metrics;
pub mod page;
mod protection;
mod rates;
mod sighting;
mod snapshot;
pub mod table;
pub mod text;
pub mod top;
pub mod trace;
mod watched;

pub use activity::{Activity, Dashboard, Pulse};
pub use alerts::{AlertStatus, Notice};
pub use cluster::{CUT_OFF, ClusterStatus};
pub use event::{Event, EventKind};
pub use flood::Flood;
pub use heavy::{By, Heavy};
pub use protection::{Findings, Protection, RuleProtection};
pub use rates::Rates;
pub use sighting::{Parser, Sighting};
pub use snapshot::{LimitStatus, RuleStatus, Snapshot, Totals};
pub use watched::Watched;

#[cfg(test)]
mod tests;
