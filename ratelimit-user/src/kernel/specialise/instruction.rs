//! One BPF instruction, as RFC 9669 defines it.

use aya_obj::generated::bpf_insn;

// Classes.
pub const LD: u8 = 0;
pub const LDX: u8 = 1;
pub const ST: u8 = 2;
pub const STX: u8 = 3;
pub const ALU: u8 = 4;
pub const JMP: u8 = 5;
pub const JMP32: u8 = 6;
pub const ALU64: u8 = 7;

/// The operand is a register, not `imm`.
pub const FROM_REGISTER: u8 = 0x08;
pub const LOAD_64: u8 = 0x18;
const ATOMIC: u8 = 0xc0;
const COMPARE_AND_SWAP: i64 = 0xf1;
const FETCH: i64 = 0x01;

// Arithmetic.
pub const ADD: u8 = 0x00;
pub const SUB: u8 = 0x10;
pub const MUL: u8 = 0x20;
pub const DIV: u8 = 0x30;
pub const OR: u8 = 0x40;
pub const AND: u8 = 0x50;
pub const LSH: u8 = 0x60;
pub const RSH: u8 = 0x70;
pub const NEG: u8 = 0x80;
pub const MOD: u8 = 0x90;
pub const XOR: u8 = 0xa0;
pub const MOV: u8 = 0xb0;
pub const ARSH: u8 = 0xc0;
pub const END: u8 = 0xd0;

// Jumps.
pub const ALWAYS: u8 = 0x00;
pub const CALL: u8 = 0x80;
pub const EXIT: u8 = 0x90;

pub const FRAME_POINTER: u8 = 10;

/// A 64-bit load is one of these, and two of the kernel's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Instruction {
    pub code: u8,
    pub dst: u8,
    pub src: u8,
    pub off: i16,
    pub imm: i64,
}

impl Instruction {
    /// The instruction at the start of `code`, and how many of the kernel's it is.
    pub fn decode(code: &[bpf_insn]) -> (Self, usize) {
        let first = &code[0];
        let (imm, length) = match first.code {
            LOAD_64 => (
                i64::from(code[1].imm) << 32 | i64::from(first.imm as u32),
                2,
            ),
            _ => (first.imm.into(), 1),
        };
        (
            Self {
                code: first.code,
                dst: first.dst_reg(),
                src: first.src_reg(),
                off: first.off,
                imm,
            },
            length,
        )
    }

    pub fn encode(self, code: &mut Vec<bpf_insn>) {
        let raw = |code, dst, src, off, imm| bpf_insn {
            code,
            _bitfield_align_1: [],
            _bitfield_1: bpf_insn::new_bitfield_1(dst, src),
            off,
            imm,
        };
        code.push(raw(
            self.code,
            self.dst,
            self.src,
            self.off,
            self.imm as i32,
        ));
        if self.code == LOAD_64 {
            code.push(raw(0, 0, 0, 0, (self.imm >> 32) as i32));
        }
    }

    /// The shortest way to put `value` in a register.
    pub fn constant(dst: u8, value: u64) -> Self {
        let (code, imm) = match (u32::try_from(value), i32::try_from(value as i64)) {
            (Ok(value), _) => (ALU | MOV, (value as i32).into()),
            (_, Ok(value)) => (ALU64 | MOV, value.into()),
            _ => (LOAD_64, value as i64),
        };
        Self {
            code,
            dst,
            imm,
            ..Self::default()
        }
    }

    pub fn class(self) -> u8 {
        self.code & 0x07
    }

    pub fn operation(self) -> u8 {
        self.code & 0xf0
    }

    pub fn is_64_bit(self) -> bool {
        matches!(self.class(), ALU64 | JMP)
    }

    pub fn has_register_operand(self) -> bool {
        self.code & FROM_REGISTER != 0
            && !(self.operation() == END && matches!(self.class(), ALU | ALU64))
    }

    /// The bytes that a load or a store moves.
    pub fn size(self) -> usize {
        [4, 2, 1, 8][usize::from(self.code >> 3 & 3)]
    }

    pub fn is_call(self) -> bool {
        self.code == JMP | CALL
    }

    pub fn is_atomic(self) -> bool {
        self.class() == STX && self.code & 0xe0 == ATOMIC
    }

    /// A bit for each register that it reads.
    pub fn reads(self) -> u16 {
        let (dst, src) = (1 << self.dst, 1 << self.src);
        let operand = if self.has_register_operand() { src } else { 0 };
        match self.class() {
            LD => 0,
            LDX => src,
            ST => dst,
            STX => dst | src | u16::from(self.is_atomic() && self.imm == COMPARE_AND_SWAP),
            ALU | ALU64 if self.operation() == MOV => operand,
            _ if self.is_call() => ((1 << self.arguments()) - 1) << 1,
            _ => dst | operand,
        }
    }

    /// A bit for each register that it changes.
    pub fn writes(self) -> u16 {
        match self.class() {
            LD | LDX | ALU | ALU64 => 1 << self.dst,
            STX if self.is_atomic() && self.imm == COMPARE_AND_SWAP => 1,
            STX if self.is_atomic() && self.imm & FETCH != 0 => 1 << self.src,
            _ if self.is_call() => 0b11_1111,
            _ => 0,
        }
    }

    /// Too high a number only keeps a useless instruction.
    fn arguments(self) -> u8 {
        let (map_lookup_elem, ktime_get_ns, jiffies64) = (1, 5, 118);
        match (self.src, self.imm) {
            (0, helper) if helper == map_lookup_elem => 2,
            (0, helper) if helper == ktime_get_ns || helper == jiffies64 => 0,
            _ => 5,
        }
    }

    /// The result of arithmetic on known values.
    pub fn compute(self, dst: u64, operand: u64) -> Option<u64> {
        let unused = if self.is_64_bit() { 0 } else { 32 };
        let narrow = |value: u64| value << unused >> unused;
        let (a, b) = (narrow(dst), narrow(operand));
        let shift = b as u32 % (64 - unused);
        Some(narrow(match self.operation() {
            // An offset asks for the signed form, which code for version 3 does not have.
            _ if self.off != 0 => return None,
            ADD => a.wrapping_add(b),
            SUB => a.wrapping_sub(b),
            MUL => a.wrapping_mul(b),
            DIV => a.checked_div(b)?,
            MOD => a.checked_rem(b)?,
            OR => a | b,
            AND => a & b,
            XOR => a ^ b,
            LSH => a << shift,
            RSH => a >> shift,
            ARSH => ((a << unused) as i64 >> unused >> shift) as u64,
            NEG => a.wrapping_neg(),
            MOV => b,
            _ => return None,
        }))
    }

    /// Whether a conditional jump on known values is taken.
    pub fn is_taken(self, dst: u64, operand: u64) -> Option<bool> {
        let unused = if self.is_64_bit() { 0 } else { 32 };
        let (a, b) = (dst << unused, operand << unused);
        let (unsigned, signed) = (a.cmp(&b), (a as i64).cmp(&(b as i64)));
        Some(match self.operation() {
            0x10 => unsigned.is_eq(),
            0x20 => unsigned.is_gt(),
            0x30 => unsigned.is_ge(),
            0x40 => a & b != 0,
            0x50 => unsigned.is_ne(),
            0x60 => signed.is_gt(),
            0x70 => signed.is_ge(),
            0xa0 => unsigned.is_lt(),
            0xb0 => unsigned.is_le(),
            0xc0 => signed.is_lt(),
            0xd0 => signed.is_le(),
            _ => return None,
        })
    }

    /// The jump on the opposite condition, if there is one.
    pub fn inverted(self) -> Option<Self> {
        const OPPOSITES: [(u8, u8); 5] = [
            (0x10, 0x50),
            (0x20, 0xb0),
            (0x30, 0xa0),
            (0x60, 0xd0),
            (0x70, 0xc0),
        ];
        let (a, b) = OPPOSITES
            .into_iter()
            .find(|&(a, b)| self.operation() == a || self.operation() == b)?;
        Some(Self {
            code: self.code ^ a ^ b,
            ..self
        })
    }
}
