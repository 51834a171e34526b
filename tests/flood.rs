//! Forged floods that churn the table, on the bytecode and a clock that the test sets.

use std::time::Duration;

use ratelimit::kernel::Table;
use ratelimit_core::Verdict;

use crate::rig::driver::{ALL_NEW, Driver, Sources, Target};
use crate::rig::frames::from;
use crate::rig::{Rig, Setup, catch_all};

const SECONDS: u64 = 6;
const FLOOD_PER_MILLISECOND: u32 = 3000;

fn offenders_stay_limited_and_the_polite_lose_nothing(sources: Sources) {
    let rig = Rig::new(&catch_all(r#"{ rate = "10/s" }"#), Setup::default());
    let flood = Driver::new(Target::Filter(&rig.program), sources);
    let offenders = Vec::from_iter((1..=10).map(|host| from(&format!("203.0.113.{host}"))));
    let polite = Vec::from_iter((1..=100).map(|host| from(&format!("198.51.100.{host}"))));
    let mut passed = [0_u64; 10];
    for millisecond in 0..SECONDS * 1000 {
        rig.set_time(Duration::from_millis(millisecond));
        flood.flood(&from("10.0.0.1"), FLOOD_PER_MILLISECOND);
        for (offender, passed) in offenders.iter().zip(&mut passed) {
            *passed += u64::from(rig.send(offender) == Verdict::Pass);
        }
        // Each of them sends 8 packets a second.
        if let Some(frame) = polite.get(millisecond as usize % 125) {
            assert_eq!(rig.send(frame), Verdict::Pass, "at {millisecond} ms");
        }
    }
    let due = 10 + 10 * SECONDS;
    println!("offenders got {passed:?} of {due}; {:?}", rig.rule(0));
    assert!(
        rig.rule(0).evicted > 100_000,
        "the flood did not fill the table"
    );
    assert!(
        passed.iter().all(|&passed| passed * 10 <= due * 11),
        "{passed:?} of {due}"
    );
}

#[test]
fn under_three_million_new_sources_a_second() {
    offenders_stay_limited_and_the_polite_lose_nothing(ALL_NEW);
}

#[test]
fn under_a_pool_of_sources_that_repeat() {
    offenders_stay_limited_and_the_polite_lose_nothing(Sources::Pool(600_000));
}

#[test]
fn a_heavy_source_is_limited_after_ten_times_the_capacity() {
    let rig = Rig::new(
        &catch_all(r#"{ rate = "10/h", track = 1024 }"#),
        Setup {
            real_clock: true,
            ..Setup::default()
        },
    );
    Driver::new(Target::Filter(&rig.program), ALL_NEW).flood(&from("10.0.0.1"), 10 * 4096);
    let clocks = ratelimit::kernel::Clock::new().unwrap().read().unwrap();
    assert_eq!(
        Table::new(&rig.buckets, &rig.layout.regions[0], clocks).keys(u64::MAX),
        (4096, false)
    );

    let passed = (0..10_000)
        .filter(|_| rig.send(&from("203.0.113.1")) == Verdict::Pass)
        .count();
    assert!((10..150).contains(&passed), "{passed}");
}

#[test]
fn a_million_one_packet_sources_stay_within_a_shared_limit() {
    let rig = Rig::new(
        &catch_all(r#"{ rate = "100/s" }, { rate = "5k/s", per = "all" }"#),
        Setup::default(),
    );
    let flood = Driver::new(Target::Filter(&rig.program), ALL_NEW);
    for millisecond in 0..=1000 {
        rig.set_time(Duration::from_millis(millisecond));
        flood.flood(&from("10.0.0.1"), 1000);
    }
    let passed = rig.rule(0).tallies[Verdict::Pass as usize].packets;
    assert!((7000..=10_000).contains(&passed), "{passed}");
}
