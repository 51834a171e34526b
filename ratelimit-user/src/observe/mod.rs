//! What the filter is doing: one [`Snapshot`], and its views. Nothing here changes anything.

mod snapshot;
pub mod table;
pub mod text;
pub mod trace;

pub use snapshot::{LimitStatus, RuleStatus, Snapshot, Totals};
