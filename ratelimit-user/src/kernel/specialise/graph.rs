//! A program as blocks of straight code, and the jumps between them.

use aya_obj::generated::bpf_insn;
use ratelimit_core::features::{RESTART_MARKER, SELDOM_MARKER};

use super::instruction::{
    ADD, ALU64, ALWAYS, EXIT, FRAME_POINTER, Instruction, JMP, JMP32, LDX, ST, STX,
};

pub const STACK_SLOTS: usize = 64;

#[derive(Clone, Default)]
pub struct Block {
    pub body: Vec<Instruction>,
    pub end: End,
    /// The source says that few packets come here.
    pub is_seldom: bool,
}

#[derive(Clone, Copy, Default)]
pub enum End {
    #[default]
    Exit,
    /// Goes on in the next part, with arguments in the first three registers.
    Leave,
    Goto(usize),
    Branch {
        jump: Instruction,
        taken: usize,
        otherwise: usize,
    },
}

impl End {
    pub fn redirected(self, mut to: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Exit | Self::Leave => self,
            Self::Goto(next) => Self::Goto(to(next)),
            Self::Branch {
                jump,
                taken,
                otherwise,
            } => Self::Branch {
                jump,
                otherwise: to(otherwise),
                taken: to(taken),
            },
        }
    }

    pub fn successors(self) -> impl Iterator<Item = usize> {
        let next = match self {
            Self::Exit | Self::Leave => [None, None],
            Self::Goto(next) => [Some(next), None],
            Self::Branch {
                taken, otherwise, ..
            } => [Some(otherwise), Some(taken)],
        };
        next.into_iter().flatten()
    }
}

pub struct Graph {
    /// The first is the entry.
    pub blocks: Vec<Block>,
    /// Nothing points into the stack below this offset, so only direct loads and stores touch it.
    lowest_address_taken: i64,
}

impl Graph {
    pub fn decode(code: &[bpf_insn]) -> Self {
        let mut instructions = Vec::new();
        let mut at = 0;
        while at < code.len() {
            let (instruction, length) = Instruction::decode(&code[at..]);
            instructions.push((at, instruction));
            at += length;
        }
        let is_jump = |it: Instruction| matches!(it.class(), JMP | JMP32) && !it.is_call();
        let is_marker = |it: Instruction| {
            it.code == JMP | ALWAYS && matches!(it.off, RESTART_MARKER | SELDOM_MARKER)
        };
        let target = |at: usize, jump: Instruction| (at + 1).wrapping_add_signed(jump.off.into());

        let mut starts = vec![0];
        for &(at, jump) in instructions.iter().filter(|(_, it)| is_jump(*it)) {
            starts.push(at + 1);
            starts.extend((!is_marker(jump)).then(|| target(at, jump)));
        }
        starts.sort_unstable();
        starts.dedup();
        let block_at = |at| starts.partition_point(|&start| start <= at) - 1;

        let mut blocks = Vec::from_iter((1..=starts.len()).map(|next| Block {
            end: End::Goto(next),
            ..Block::default()
        }));
        blocks[starts.len() - 1].end = End::Exit;
        for &(at, instruction) in &instructions {
            let index = block_at(at);
            let block = &mut blocks[index];
            match (instruction.operation(), instruction.off) {
                _ if !is_jump(instruction) => block.body.push(instruction),
                (ALWAYS, SELDOM_MARKER) => block.is_seldom = true,
                (ALWAYS, RESTART_MARKER) => block.end = End::Leave,
                (ALWAYS, _) => block.end = End::Goto(block_at(target(at, instruction))),
                (EXIT, _) => block.end = End::Exit,
                _ => {
                    block.end = End::Branch {
                        jump: instruction,
                        taken: block_at(target(at, instruction)),
                        otherwise: index + 1,
                    }
                }
            }
        }
        Self {
            lowest_address_taken: blocks.iter().map(lowest_address_taken).min().unwrap_or(0),
            blocks,
        }
    }

    /// The stack slot that a load or a store is in, if no pointer can reach it.
    pub fn private_slot(&self, instruction: Instruction) -> Option<usize> {
        let base = match instruction.class() {
            LDX => instruction.src,
            ST | STX => instruction.dst,
            _ => return None,
        };
        let slot = (-i64::from(instruction.off) - 1) / 8;
        (base == FRAME_POINTER && -8 * slot <= self.lowest_address_taken).then_some(slot as usize)
    }

    /// Whether each block is on a path from the entry to an exit that has no seldom block.
    pub fn usual_blocks(&self) -> Vec<bool> {
        let order = self.in_order();
        let mut can_exit = vec![false; self.blocks.len()];
        // The second time is for the bodies of loops.
        for &index in order.iter().rev().chain(order.iter().rev()) {
            let block = &self.blocks[index];
            can_exit[index] = !block.is_seldom
                && (matches!(block.end, End::Exit)
                    || block.end.successors().any(|next| can_exit[next]));
        }
        let mut is_usual = vec![false; self.blocks.len()];
        is_usual[0] = true;
        for index in order {
            for next in self.blocks[index].end.successors() {
                is_usual[next] |= is_usual[index] && can_exit[next];
            }
        }
        is_usual
    }

    /// The blocks that can be reached, each after those that lead to it, loops aside.
    pub fn in_order(&self) -> Vec<usize> {
        let (mut order, mut is_seen, mut path) =
            (Vec::new(), vec![false; self.blocks.len()], vec![0]);
        is_seen[0] = true;
        while let Some(&block) = path.last() {
            match self.blocks[block]
                .end
                .successors()
                .find(|&next| !is_seen[next])
            {
                Some(next) => {
                    is_seen[next] = true;
                    path.push(next);
                }
                None => order.extend(path.pop()),
            }
        }
        order.reverse();
        order
    }
}

/// An address on the stack is made by copying the frame pointer and adding an offset. Any other
/// use of it could reach the whole stack.
fn lowest_address_taken(block: &Block) -> i64 {
    let copies = block
        .body
        .iter()
        .enumerate()
        .filter(|(_, it)| it.class() != LDX && it.src == FRAME_POINTER);
    let offset = |(index, copy): (usize, &Instruction)| match block.body[index + 1..]
        .iter()
        .find(|next| (next.reads() | next.writes()) & 1 << copy.dst != 0)
    {
        Some(add) if copy.class() == ALU64 && add.code == ALU64 | ADD => add.imm,
        _ => i64::MIN,
    };
    copies.map(offset).min().unwrap_or(0)
}
