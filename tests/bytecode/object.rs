//! The compiled program itself.

use std::collections::BTreeSet;
use std::fmt::Write;

use ratelimit::kernel::OBJECT;
use ratelimit_core::Verdict;

use crate::rig::frames::udp;
use crate::rig::{Rig, Setup};

/// A `memset` that the compiler slips in costs more than a whole decision.
#[test]
fn the_filter_calls_no_function_and_only_the_expected_helpers() {
    let calls = |name| {
        let code = OBJECT.program(name);
        let calls = code.iter().filter(|instruction| instruction.code == 0x85);
        assert!(
            calls.clone().all(|call| call.src_reg() == 0),
            "{name} calls a function"
        );
        calls.map(|call| call.imm).collect::<BTreeSet<_>>()
    };
    let (look_up, jiffies) = (1, 118);
    let for_samples = [5, 131, 132, 188, 189];
    assert_eq!(
        calls("single"),
        [look_up, jiffies].into_iter().chain(for_samples).collect()
    );
    for name in ["simple", "full", "complete"] {
        assert!(calls(name).contains(&look_up));
    }
}

#[test]
fn the_largest_policy_passes_the_verifier_with_room_to_spare() {
    let folder = tempfile::tempdir().unwrap();
    let list = folder.path().join("list");
    std::fs::write(&list, "198.51.100.0/24\n2001:db8::/32").unwrap();
    let mut rules =
        format!("allow = [\"10.0.0.1\"]\ndeny = [\"2001:db8::1\"]\ndeny_files = [{list:?}]\n");
    let extras = [
        "established = true",
        "tcp_flags = \"syn\"",
        "source_port = 53",
        "length = \"100-200\"",
        "vlan = 5",
        "source = \"192.0.2.0/24\"",
        "destination = \"2001:db8::/32\"",
        "fragment = false",
    ];
    for rule in 0..256 {
        let first = if rule == 0 { "0/s" } else { "2/h" };
        write!(
            rules,
            r#"[[rule]]
            name = "r{rule}"
            port = {rule}
            {}
            limits = [
              {{ rate = "{first}", track = 64 }},
              {{ rate = "1MB/s", per = "flow", track = 64 }},
              {{ rate = "5k/s", per = "destination", track = 64 }},
              {{ rate = "9k/s", per = "all" }},
            ]
            "#,
            extras[rule % extras.len()]
        )
        .unwrap();
    }
    let rig = Rig::new(
        &rules,
        Setup {
            real_clock: true,
            conntrack: true,
            ..Setup::default()
        },
    );
    let verified = rig.program.verified_instructions().unwrap();
    println!("{verified} instructions verified");
    assert!(
        verified < 500_000,
        "{verified} instructions, of the million allowed"
    );
    let verdicts = [(); 3].map(|()| rig.send(&udp("203.0.113.1", 1, 255).frame()));
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Pass, Verdict::Drop]);
}
