//! The embedded BPF object, and how its code is fitted to one policy and one kernel.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use aya_obj::generated::{
    BPF_ALU64, BPF_CALL, BPF_DW, BPF_JMP, BPF_K, BPF_LD, BPF_PSEUDO_KFUNC_CALL, BPF_PSEUDO_MAP_FD,
    BPF_PSEUDO_MAP_VALUE, bpf_insn,
};
use ratelimit_core::features::{COMPLETE_PROGRAM, FEATURE_MARKER, RESTART_MARKER, conntrack};
use ratelimit_core::{Features, Shape};

use super::conntrack::Conntrack;

const LOAD_64: u8 = (BPF_LD | BPF_DW) as u8;
const MOVE: u8 = (BPF_ALU64 | BPF_K | 0xb0) as u8;
const JUMP: u8 = BPF_JMP as u8;
const CALL: u8 = (BPF_JMP | BPF_CALL) as u8;
const LOAD_WORD: u8 = 0x61;
/// `bpf_jiffies64`, which can stand in for a call that is never made.
const HARMLESS_HELPER: i32 = 118;

/// ELF is parsed in place, so it must be aligned.
static BYTES: &[u8] = aya::include_bytes_aligned!("../../bpf/ratelimit.o");

pub static OBJECT: LazyLock<Object> =
    LazyLock::new(|| Object::parse(BYTES).expect("the embedded object is valid"));

pub struct Object {
    /// Where code names a map, it holds that map's index in `maps`.
    programs: HashMap<String, Vec<bpf_insn>>,
    pub maps: Vec<(String, aya_obj::Map)>,
}

impl Object {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut object = aya_obj::Object::parse(bytes)?;
        let maps: Vec<_> = object.maps.drain().collect();
        let code_sections: HashSet<usize> = object.functions.keys().map(|key| key.0).collect();
        let numbered = maps
            .iter()
            .enumerate()
            .map(|(index, (name, map))| (name.as_str(), index as i32, map));
        object.relocate_maps(numbered, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        let code = |program: &aya_obj::Program| {
            object.functions[&program.function_key()]
                .instructions
                .clone()
        };
        let programs = object
            .programs
            .iter()
            .map(|(name, program)| (name.clone(), code(program)))
            .collect();
        Ok(Self { programs, maps })
    }

    pub fn program(&self, name: &str) -> Vec<bpf_insn> {
        self.programs[name].clone()
    }

    /// The hurried build that suits `features`, and after it the complete one for rare packets.
    pub fn filter(&self, features: Features) -> Vec<bpf_insn> {
        let mut code = self.program(Shape::smallest_for(features).program);
        let length = code.len();
        for (index, instruction) in code.iter_mut().enumerate() {
            if instruction.code == JUMP && instruction.off == RESTART_MARKER {
                instruction.off = (length - index - 1) as i16;
            }
        }
        code.extend(&self.programs[COMPLETE_PROGRAM]);
        code
    }

    /// Points the code at the maps that `find` gives for their names.
    pub fn bind<'a>(
        &self,
        code: &mut [bpf_insn],
        find: impl Fn(&str) -> Option<BorrowedFd<'a>>,
    ) -> Result<()> {
        for instruction in code {
            let source = u32::from(instruction.src_reg());
            if instruction.code == LOAD_64
                && matches!(source, BPF_PSEUDO_MAP_FD | BPF_PSEUDO_MAP_VALUE)
            {
                let name = &self.maps[instruction.imm as usize].0;
                instruction.imm = find(name)
                    .with_context(|| format!("no map for {name}"))?
                    .as_raw_fd();
            }
        }
        Ok(())
    }
}

/// Writes the answers over the markers that [`ratelimit_core::features`] describes.
pub fn answer_markers(code: &mut [bpf_insn], features: Features, kernel: Option<&Conntrack>) {
    for instruction in code {
        let feature = instruction.imm.wrapping_sub(FEATURE_MARKER) as u32;
        match (instruction.code, instruction.imm, kernel) {
            (MOVE, ..) if feature < u64::BITS => instruction.imm = features.has(feature).into(),
            (CALL, conntrack::LOOK_UP | conntrack::RELEASE, None) => {
                instruction.imm = HARMLESS_HELPER
            }
            (CALL, marker @ (conntrack::LOOK_UP | conntrack::RELEASE), Some(kernel)) => {
                instruction.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
                instruction.off = kernel.module.is_some().into();
                instruction.imm = if marker == conntrack::LOOK_UP {
                    kernel.look_up
                } else {
                    kernel.release
                };
            }
            (LOAD_WORD, _, Some(kernel)) if instruction.off == conntrack::STATUS_OFFSET => {
                instruction.off = kernel.status_offset;
            }
            _ => {}
        }
    }
}
