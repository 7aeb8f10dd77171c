//! The code by which a checked kernel reaches the table of bounds, and what else lies outside its
//! module.

use std::mem::offset_of;

use cuwhy_abi::bounds::{GRANULE_BITS, PAGE_BITS, PAGES, Shared};
use cuwhy_abi::kernels::{FIXED_LINKS, LINKS};

use super::builder::{
    B32, FunctionBuilder, IntoOperand, Reg, S64, U32, U64, Via, array, at, instruction, pair,
    symbol,
};
use crate::ir::{
    CacheHint, Comparison, Instruction, Linkage, Opcode, ProductPart, PtxOperand, PtxVariable,
    ScalarType, StateSpace,
};

/// What `createpolicy.fractional.L2::evict_last` gives; ptxas would work it out again at each use.
const KEEP_IN_CACHE: u64 = 0x14F0_0000_0000_0000;
/// The sizes of the entries of the table's three arrays.
const PAGE_BYTES: usize = 16;
const NUMBER_BYTES: usize = 2;
const BLOCK_BYTES: usize = 16;
/// Where a page's entry has its tag, and the number for addresses with another tag.
const PAGE_TAG: usize = 8;

/// A word that the agent fills in when it loads the copy.
#[derive(Clone, Copy)]
pub(super) enum LinkedWord {
    Table,
    Mailbox,
    CopyNumber,
    /// The address of one of the program's variables, by its place among those that are borrowed.
    Variable(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    Exact,
    /// It may give the bounds of a block that is 256 GiB away, which sends the access to the judge.
    Quick,
    /// The same, and asks the caches to keep the table, which a kernel's own data would push out.
    Cached,
}

/// Two 64-bit registers: an object's first address, and the one after its last.
#[derive(Clone, Copy)]
pub(super) struct BoundRegisters {
    pub start: Reg,
    pub end: Reg,
}

impl BoundRegisters {
    pub(super) fn new(code: &mut FunctionBuilder) -> Self {
        Self {
            start: code.register(U64),
            end: code.register(U64),
        }
    }
}

pub(super) fn links_variable(borrowed: usize) -> PtxVariable {
    let name = LINKS.to_string_lossy();
    PtxVariable {
        linkage: Linkage::Visible,
        ..array(&name, StateSpace::Constant, U64, FIXED_LINKS + borrowed)
    }
}

pub(super) fn linked(code: &mut FunctionBuilder, word: LinkedWord) -> Reg {
    let index = match word {
        LinkedWord::Table => 0,
        LinkedWord::Mailbox => 1,
        LinkedWord::CopyNumber => 2,
        LinkedWord::Variable(number) => FIXED_LINKS + number,
    };
    let links = symbol(&LINKS.to_string_lossy());
    code.load(Via::Constant, U64, at(links, 8 * index))
}

/// Sets `bounds` to those of the block at an address, in three loads: the page's entry, the
/// block's number, and its bounds.
pub(super) fn look_up(
    code: &mut FunctionBuilder,
    address: Reg,
    bounds: BoundRegisters,
    how: Lookup,
) {
    let policy = (how == Lookup::Cached).then(|| code.copy(U64, KEEP_IN_CACHE));
    let table = linked(code, LinkedWord::Table);

    let page = code.binary(Opcode::Shr, U64, address, PAGE_BITS);
    let tag = code.convert(U32, U64, page);
    let page_index = code.and(B32, tag, PAGES - 1);
    let page_entry = entry(code, table, page_index, PAGE_BYTES);
    let (first, mask) = (code.register(U32), code.register(U32));
    code.push(table_load(
        U32,
        pair(first, mask),
        at(page_entry, 0),
        policy,
    ));

    let low_half = code.convert(U32, U64, address);
    let granule = code.binary(Opcode::Shr, U32, low_half, GRANULE_BITS);
    let granule_in_page = code.and(B32, granule, mask);
    let index = code.or(B32, granule_in_page, first);
    if how == Lookup::Exact {
        let (own_tag, other) = (code.register(U32), code.register(U32));
        code.push(table_load(
            U32,
            pair(own_tag, other),
            at(page_entry, PAGE_TAG),
            None,
        ));
        let is_other_page = code.compare(Comparison::NotEqual, U32, own_tag, tag);
        code.push_if(
            is_other_page,
            instruction!(Opcode::Mov, [U32], index, other),
        );
    }
    let number_entry = entry(code, table, index, NUMBER_BYTES);
    let number = code.register(U32);
    let number_address = at(number_entry, offset_of!(Shared, numbers));
    code.push(table_load(
        ScalarType::U16,
        number.operand(),
        number_address,
        policy,
    ));

    let block_entry = entry(code, table, number, BLOCK_BYTES);
    let block_address = at(block_entry, offset_of!(Shared, blocks));
    code.push(table_load(
        U64,
        pair(bounds.start, bounds.end),
        block_address,
        policy,
    ));
}

fn entry(code: &mut FunctionBuilder, table: Reg, index: Reg, entry_bytes: usize) -> Reg {
    let product = instruction!(Opcode::Mul, [ProductPart::Wide, U32], index, entry_bytes);
    let offset = code.value(U64, product);
    code.add(S64, offset, table)
}

fn table_load(
    of_type: ScalarType,
    results: PtxOperand,
    address: PtxOperand,
    policy: Option<Reg>,
) -> Instruction {
    let mut modifiers = Via::ReadOnly.modifiers(of_type, results.parts().len() as u8);
    let mut operands = vec![results, address];
    if let Some(policy) = policy {
        for hint in [
            CacheHint::L1EvictLast,
            CacheHint::Policy,
            CacheHint::Prefetch256,
        ] {
            modifiers.insert_before_types(hint);
        }
        operands.push(policy.operand());
    }
    Instruction::new(Opcode::Ld, modifiers, operands)
}
