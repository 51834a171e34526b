//! Removes instructions whose results nothing uses, and then branches that make no difference.

use super::graph::{End, Graph};
use super::instruction::{ALU, ALU64, Instruction, LD, LDX, ST, STX};

/// A bit for each register, and for each private stack slot, that is read before it is written.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Live {
    pub registers: u16,
    pub stack: u64,
}

pub fn dead_code(graph: &mut Graph) {
    // Removing a branch frees its operands, and removing those can empty another branch's arm.
    loop {
        let order = graph.in_order();
        let entries = live_on_entry(graph, &order);
        for &index in &order {
            let mut body = Vec::new();
            walk_back(graph, index, &entries, |needed| body.push(needed));
            body.reverse();
            graph.blocks[index].body = body;
        }
        if !skip_empty_blocks(graph, &order) {
            return;
        }
    }
}

pub fn live_on_entry(graph: &Graph, order: &[usize]) -> Vec<Live> {
    let mut entries = vec![Live::default(); graph.blocks.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &index in order.iter().rev() {
            let live = walk_back(graph, index, &entries, |_| ());
            has_changed |= std::mem::replace(&mut entries[index], live) != live;
        }
    }
    entries
}

/// Shows `keep` the instructions that are needed, last first. Returns what is live before them.
fn walk_back(
    graph: &Graph,
    index: usize,
    entries: &[Live],
    mut keep: impl FnMut(Instruction),
) -> Live {
    let block = &graph.blocks[index];
    let registers = match block.end {
        End::Exit => 0b1,
        End::Leave => 0b1110,
        End::Goto(_) => 0,
        End::Branch { jump, .. } => jump.reads(),
    };
    let mut live = Live {
        registers,
        stack: 0,
    };
    for next in block.end.successors() {
        live.registers |= entries[next].registers;
        live.stack |= entries[next].stack;
    }
    for &instruction in block.body.iter().rev() {
        let slot = graph.private_slot(instruction).map(|slot| 1 << slot);
        let is_needed = match (instruction.class(), slot) {
            (LD | LDX | ALU | ALU64, _) => instruction.writes() & live.registers != 0,
            (ST | STX, Some(slot)) => live.stack & slot != 0,
            _ => true,
        };
        if !is_needed {
            continue;
        }
        live.registers = live.registers & !instruction.writes() | instruction.reads();
        match (instruction.class(), slot) {
            (LDX, Some(slot)) => live.stack |= slot,
            (_, Some(slot)) if instruction.size() == 8 => live.stack &= !slot,
            _ => {}
        }
        keep(instruction);
    }
    live
}

/// Returns whether that has removed a branch.
fn skip_empty_blocks(graph: &mut Graph, order: &[usize]) -> bool {
    let mut has_removed_branch = false;
    for &index in order.iter().rev() {
        let skip = |next: usize| match &graph.blocks[next] {
            block
                if block.body.is_empty()
                    && !block.is_seldom
                    && let End::Goto(beyond) = block.end =>
            {
                beyond
            }
            _ => next,
        };
        graph.blocks[index].end = match graph.blocks[index].end.redirected(skip) {
            End::Branch {
                taken, otherwise, ..
            } if taken == otherwise => {
                has_removed_branch = true;
                End::Goto(taken)
            }
            end => end,
        };
    }
    has_removed_branch
}
