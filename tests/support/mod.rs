//! What the integration tests share.

use std::thread;
use std::time::{Duration, Instant};

use ratelimit::lab::{self, Link, Namespace, Network};

/// Long enough for a busy machine under emulation. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(120);

/// A server and its clients, joined by `eth0`.
pub fn network() -> (Network, Link) {
    let network = Network::new().expect("these tests need root: run `cargo xtask test`");
    let link = network.connect(0).unwrap();
    (network, link)
}

/// Runs a set-up command, which must succeed, and returns its output.
#[track_caller]
pub fn run(host: &Namespace, line: &str) -> String {
    lab::run(host, line).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}
