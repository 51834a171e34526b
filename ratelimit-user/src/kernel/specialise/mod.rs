//! Fits compiled code to one plan, as a compiler would have if it had known the plan.
//!
//! The verifier removes branches that a plan never takes, but leaves the loads and the arithmetic
//! that led up to them, and LLVM does not order BPF code by likelihood. These passes take about a
//! third off the usual packet's instructions. They know nothing about packets or limits, and the
//! verifier checks their result.

mod fold;
mod graph;
mod instruction;
mod layout;
mod prune;
mod split;

use aya_obj::generated::bpf_insn;

use graph::Graph;

/// The read-only map whose contents are known.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    /// What stands for it in the instructions that take its address.
    pub map: i32,
    pub bytes: &'a [u8],
}

/// Makes one program of `parts`, in which each part's `RESTART_MARKER`s lead to the next.
pub fn link(parts: &[Vec<bpf_insn>], known: Known) -> Vec<bpf_insn> {
    let mut code = Vec::new();
    for part in parts {
        let mut graph = Graph::decode(part);
        fold::constants(&mut graph, known);
        prune::dead_code(&mut graph);
        // Only the first part sees many packets.
        if code.is_empty() {
            split::paths(&mut graph, known);
            fold::constants(&mut graph, known);
            prune::dead_code(&mut graph);
        }
        if !layout::append(&graph, &mut code) {
            break;
        }
    }
    code
}
