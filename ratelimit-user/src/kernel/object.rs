//! The embedded BPF object, and how its code is fitted to one policy and one kernel.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use aya_obj::generated::{
    BPF_ALU64, BPF_CALL, BPF_DW, BPF_JMP, BPF_K, BPF_LD, BPF_PSEUDO_KFUNC_CALL, BPF_PSEUDO_MAP_FD,
    BPF_PSEUDO_MAP_VALUE, bpf_insn,
};
use ratelimit_core::features::{
    COMPLETE_PROGRAM, FEATURE_MARKER, LOG_PROGRAM, SECOND_STAGE_PROGRAM, conntrack, feature,
};
use ratelimit_core::{Features, Shape};

use super::conntrack::Conntrack;
use super::specialise::{self, Known};
use crate::policy::Compiled;

pub const PLAN: &str = ".data.plan";

const LOAD_64: u8 = (BPF_LD | BPF_DW) as u8;
const MOVE: u8 = (BPF_ALU64 | BPF_K | 0xb0) as u8;
const CALL: u8 = (BPF_JMP | BPF_CALL) as u8;
const LOAD_WORD: u8 = 0x61;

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

    /// The code for one plan: the hurried build that suits it, the complete one for rare packets,
    /// and the log if the plan is `traced`.
    pub fn filter(
        &self,
        compiled: &Compiled,
        conntrack: Option<&Conntrack>,
        traced: bool,
    ) -> Vec<bpf_insn> {
        let mut features = compiled.plan().features;
        features.add_if(feature::TRACE, traced);
        let names = if traced {
            [COMPLETE_PROGRAM, LOG_PROGRAM]
        } else {
            [Shape::smallest_for(features).program, COMPLETE_PROGRAM]
        };
        self.fit(&names, compiled, features, conntrack)
    }

    /// The code that charges and holds what [`Self::filter`] leaves to it.
    pub fn second_stage(
        &self,
        compiled: &Compiled,
        conntrack: Option<&Conntrack>,
    ) -> Vec<bpf_insn> {
        self.fit(
            &[SECOND_STAGE_PROGRAM],
            compiled,
            compiled.plan().features,
            conntrack,
        )
    }

    fn fit(
        &self,
        names: &[&str],
        compiled: &Compiled,
        features: Features,
        conntrack: Option<&Conntrack>,
    ) -> Vec<bpf_insn> {
        let mut parts = Vec::from_iter(names.iter().map(|name| self.program(name)));
        let in_stack = names == [SECOND_STAGE_PROGRAM];
        answer_markers(parts.iter_mut().flatten(), features, conntrack, in_stack);
        let map = self
            .maps
            .iter()
            .position(|(name, _)| name == PLAN)
            .expect("the program reads its plan");
        specialise::link(
            &parts,
            Known {
                map: map as i32,
                bytes: compiled.bytes(),
            },
        )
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
fn answer_markers<'a>(
    code: impl Iterator<Item = &'a mut bpf_insn>,
    features: Features,
    kernel: Option<&Conntrack>,
    in_stack: bool,
) {
    for instruction in code {
        let feature = instruction.imm.wrapping_sub(FEATURE_MARKER) as u32;
        match (instruction.code, instruction.imm, kernel) {
            (MOVE, ..) if feature < u64::BITS => instruction.imm = features.has(feature).into(),
            (CALL, marker @ (conntrack::LOOK_UP | conntrack::RELEASE), Some(kernel)) => {
                instruction.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
                instruction.off = kernel.module.is_some().into();
                instruction.imm = match marker {
                    conntrack::LOOK_UP if in_stack => kernel.look_up_in_stack,
                    conntrack::LOOK_UP => kernel.look_up,
                    _ => kernel.release,
                };
            }
            (LOAD_WORD, _, Some(kernel)) if instruction.off == conntrack::STATUS_OFFSET => {
                instruction.off = kernel.status_offset;
            }
            _ => {}
        }
    }
}
