//! Finds the values that are the same for every packet, and writes them into the instructions.

use aya_obj::generated::BPF_PSEUDO_MAP_VALUE;

use super::Known;
use super::graph::{End, Graph, STACK_SLOTS};
use super::instruction::*;
use super::prune::Live;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    Number(u64),
    /// An address in the known map.
    Address(u64),
}

use Value::{Address, Number, Unknown};

/// What is known at one point of the program.
#[derive(Clone, PartialEq)]
pub struct State {
    registers: [Value; 11],
    /// By slot of eight bytes.
    stack: [Value; STACK_SLOTS],
}

pub fn constants(graph: &mut Graph, known: Known) {
    let entries = states_on_entry(graph, known);
    for (index, state) in entries.into_iter().enumerate() {
        let Some(mut state) = state else { continue };
        let mut body = Vec::new();
        for &instruction in &graph.blocks[index].body {
            let before = state.registers;
            state.step(instruction, graph, known);
            body.extend(simplified(
                instruction,
                &before,
                state.registers[usize::from(instruction.dst)],
            ));
        }
        let block = &mut graph.blocks[index];
        block.body = body;
        block.end = match state.resolve(block.end) {
            End::Branch {
                jump,
                taken,
                otherwise,
            } => End::Branch {
                jump: with_immediate(jump, &state.registers),
                taken,
                otherwise,
            },
            end => end,
        };
    }
}

/// `None` for a block that is never reached.
fn states_on_entry(graph: &Graph, known: Known) -> Vec<Option<Box<State>>> {
    let mut entries = vec![None; graph.blocks.len()];
    entries[0] = Some(Box::new(State::NOTHING));
    let mut is_pending = vec![false; graph.blocks.len()];
    is_pending[0] = true;
    let order = graph.in_order();
    while is_pending.contains(&true) {
        for &index in &order {
            let Some(mut state) = entries[index]
                .as_ref()
                .filter(|_| std::mem::take(&mut is_pending[index]))
                .cloned()
            else {
                continue;
            };
            let block = &graph.blocks[index];
            block
                .body
                .iter()
                .for_each(|&instruction| state.step(instruction, graph, known));
            for next in state.resolve(block.end).successors() {
                is_pending[next] |= match &mut entries[next] {
                    Some(entry) => entry.meet(&state),
                    unseen => unseen.replace(state.clone()).is_none(),
                };
            }
        }
    }
    entries
}

impl State {
    pub const NOTHING: Self = Self {
        registers: [Unknown; 11],
        stack: [Unknown; STACK_SLOTS],
    };

    /// Without what will never be read.
    pub fn only(&self, live: Live) -> Self {
        Self {
            registers: std::array::from_fn(|at| {
                if live.registers >> at & 1 == 1 {
                    self.registers[at]
                } else {
                    Unknown
                }
            }),
            stack: std::array::from_fn(|at| {
                if live.stack >> at & 1 == 1 {
                    self.stack[at]
                } else {
                    Unknown
                }
            }),
        }
    }

    /// Keeps what `other` agrees with. Returns whether anything was lost.
    fn meet(&mut self, other: &Self) -> bool {
        let mut has_changed = false;
        for (mine, theirs) in self
            .registers
            .iter_mut()
            .zip(&other.registers)
            .chain(self.stack.iter_mut().zip(&other.stack))
        {
            if *mine != Unknown && mine != theirs {
                (*mine, has_changed) = (Unknown, true);
            }
        }
        has_changed
    }

    pub fn step(&mut self, instruction: Instruction, graph: &Graph, known: Known) {
        let src = self.registers[usize::from(instruction.src)];
        let slot = graph.private_slot(instruction);
        let is_whole_slot = instruction.size() == 8 && !instruction.is_atomic();
        let result = match (instruction.class(), slot, src) {
            (LD, ..) if instruction.src == 0 => Number(instruction.imm as u64),
            (LD, ..)
                if (u32::from(instruction.src), instruction.imm as i32)
                    == (BPF_PSEUDO_MAP_VALUE, known.map) =>
            {
                Address(instruction.imm as u64 >> 32)
            }
            (LDX, Some(slot), _) if is_whole_slot => self.stack[slot],
            (LDX, _, Address(base)) => known.read(
                base.wrapping_add_signed(instruction.off.into()),
                instruction.size(),
            ),
            (class @ (ST | STX), Some(slot), _) => {
                self.stack[slot] = if class == STX && is_whole_slot {
                    src
                } else {
                    Unknown
                };
                Unknown
            }
            (ALU | ALU64, ..) => self.compute(instruction),
            _ => Unknown,
        };
        for (register, value) in self.registers.iter_mut().enumerate() {
            if instruction.writes() & 1 << register != 0 {
                *value = result;
            }
        }
    }

    fn compute(&self, instruction: Instruction) -> Value {
        let (dst, operand) = (
            self.registers[usize::from(instruction.dst)],
            operand(instruction, &self.registers),
        );
        let number = |dst, operand| instruction.compute(dst, operand).map_or(Unknown, Number);
        match (instruction.operation(), dst, operand) {
            (_, Number(dst), Number(operand)) => number(dst, operand),
            (MOV, _, Number(operand)) => number(0, operand),
            (AND | MUL, Number(0), _) | (AND | MUL, _, Number(0)) | (LSH | RSH, Number(0), _) => {
                Number(0)
            }
            _ if !instruction.is_64_bit() => Unknown,
            (MOV, _, address @ Address(_)) => address,
            (ADD, Address(a), Number(b)) | (ADD, Number(a), Address(b)) => {
                Address(a.wrapping_add(b))
            }
            _ => Unknown,
        }
    }

    /// A branch whose outcome is known becomes a plain jump.
    pub fn resolve(&self, end: End) -> End {
        let End::Branch {
            jump,
            taken,
            otherwise,
        } = end
        else {
            return end;
        };
        let is_taken = match (
            self.registers[usize::from(jump.dst)],
            operand(jump, &self.registers),
        ) {
            (Number(dst), Number(operand)) => jump.is_taken(dst, operand),
            _ => None,
        };
        is_taken.map_or(end, |is_taken| {
            End::Goto(if is_taken { taken } else { otherwise })
        })
    }
}

impl Known<'_> {
    fn read(&self, at: u64, size: usize) -> Value {
        let Some(bytes) = self
            .bytes
            .get(at as usize..)
            .and_then(|rest| rest.get(..size))
        else {
            return Unknown;
        };
        Number(
            bytes
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }
}

fn operand(instruction: Instruction, registers: &[Value; 11]) -> Value {
    if instruction.has_register_operand() {
        registers[usize::from(instruction.src)]
    } else {
        Number(instruction.imm as u64)
    }
}

/// `None` if the instruction does nothing.
fn simplified(
    instruction: Instruction,
    before: &[Value; 11],
    result: Value,
) -> Option<Instruction> {
    let is_arithmetic = matches!(instruction.class(), ALU | ALU64);
    if let Number(value) = result
        && (is_arithmetic || matches!(instruction.class(), LD | LDX))
    {
        return Some(Instruction::constant(instruction.dst, value));
    }
    if !is_arithmetic {
        return Some(instruction);
    }
    let instruction = with_immediate(instruction, before);
    // The 32-bit forms clear the upper half, so they always do something.
    let is_idle = instruction.is_64_bit()
        && matches!(
            (instruction.operation(), operand(instruction, before)),
            (ADD | SUB | OR | XOR | LSH | RSH | ARSH, Number(0))
                | (MUL | DIV, Number(1))
                | (AND, Number(u64::MAX))
        );
    (!is_idle).then_some(instruction)
}

/// Puts a known operand into the instruction, where it fits.
fn with_immediate(mut instruction: Instruction, registers: &[Value; 11]) -> Instruction {
    let Number(value) = operand(instruction, registers) else {
        return instruction;
    };
    if instruction.code == ALU64 | AND | FROM_REGISTER && value >> 31 == 1 {
        instruction.code = ALU | AND | FROM_REGISTER;
    }
    let bits = if instruction.is_64_bit() { 64 } else { 32 };
    // The kernel refuses these as immediates, though it takes them from a register.
    let is_refused = matches!(instruction.class(), ALU | ALU64)
        && match instruction.operation() {
            DIV | MOD => value as u32 == 0,
            LSH | RSH | ARSH => value >= bits,
            _ => false,
        };
    if !instruction.has_register_operand()
        || is_refused
        || (bits == 64 && i32::try_from(value as i64).is_err())
    {
        return instruction;
    }
    Instruction {
        code: instruction.code & !FROM_REGISTER,
        src: 0,
        imm: (value as i32).into(),
        ..instruction
    }
}
