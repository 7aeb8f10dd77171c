//! Looks at the host memory that a copy is about to use. Afterwards is too late: a copy to the stack destroys what
//! would explain it. CUDA's own blocks need no check here, since the driver refuses to overrun them.

use cuwhy_abi::blocks::BlockIndex;
use cuwhy_abi::ledger::LedgerStack;
use cuwhy_abi::request::Request;
use cuwhy_cuda::effect::{Span, Transfer};
use cuwhy_cuda::{Address, Arguments, Bytes, Side, Unknown};

use crate::blocks::{CUDA_BLOCKS, HEAP_BLOCKS};
use crate::ledger::LEDGER;
use crate::program::ThisProgram;
use crate::x86_64::supervisor::request;

/// A stop costs as much as a hundred small copies, so one call site gets only so many of each sort.
const QUESTIONS: u64 = 64;
const SUSPICIONS: u64 = 4;

/// `site` is the stack that makes the call.
pub(crate) fn check(transfer: &Transfer, arguments: &Arguments, site: &LedgerStack) {
    let mut number = 0;
    for piece in transfer.pieces(arguments, &ThisProgram) {
        match piece {
            Ok(piece) => {
                for span in piece.spans() {
                    check_span(span, number, site);
                    number += 1;
                }
            }
            Err(Unknown::ArrayElement) => {
                LEDGER.unsized_array_copies.bump();
            }
            // CUDA is about to refuse the call, or to crash in it.
            Err(Unknown::Unreadable(_)) => {}
        }
    }
}

/// `number` counts the call's spans.
fn check_span(span: Span, number: u64, site: &LedgerStack) {
    let Span {
        address, length, ..
    } = span;
    if span.side == Side::Device || length <= Bytes(1) || address.is_null() {
        return;
    }
    let is_suspect = match HEAP_BLOCKS.live_containing(address) {
        Some(block) if Some(length) <= block.end().distance_from(address) => return,
        Some(_) => true,
        None if CUDA_BLOCKS.live_containing(address).is_some() => return,
        // It may start just past a block, or in a freed one.
        None => HEAP_BLOCKS
            .find(address, |block| {
                block.contains(address) || (block.is_live() && block.end() == address)
            })
            .is_some(),
    };
    let is_approved = || {
        site.approved
            .iter()
            .any(|range| range.covers(address, length))
    };
    let (counter, limit, passed_over) = if is_suspect {
        (&site.suspicions, SUSPICIONS, &LEDGER.unchecked_suspects)
    } else if is_approved() {
        return;
    } else {
        (&site.questions, QUESTIONS, &LEDGER.unchecked_copies)
    };
    let asked = counter.bump();
    if asked >= limit {
        passed_over.bump();
        return;
    }
    let answer = &site.approved[asked as usize % site.approved.len()];
    request(Request::CheckCopy, number, Address::of(answer).0);
}
