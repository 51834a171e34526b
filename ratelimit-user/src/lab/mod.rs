//! Real traffic on a private network with no route out, for `ratelimit demo` and the tests.

mod fleet;
mod forger;
mod network;
mod sender;
mod server;

pub use crate::kernel::namespace::Namespace;
pub use fleet::{Fleet, FleetNode, NODES, Stream};
pub use forger::Forger;
pub use network::{Family, Link, Network, run};
pub use sender::{Pace, Sender};
pub use server::{Received, Server};
