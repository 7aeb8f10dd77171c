//! Releases by the wrong function, or of what is already free.

use cuwhy_cuda::{Bytes, Memory};
use cuwhy_evidence::mistakes::{DoubleFree, Mistake, NotABlock, WrongRelease};
use cuwhy_rules::functions;

use super::facts;
use crate::evaluate::{Contents, Evaluator, Freed, Given, TrackedPointer, state};

fn freed_by(given: &Given) -> Freed {
    Freed {
        at: given.at.clone(),
        by: given.call.name.clone(),
    }
}

impl Evaluator<'_> {
    /// The function releases the pointer at `position`, and is meant for blocks of `takes`.
    pub(crate) fn release(&mut self, given: &Given, position: usize, takes: Memory) {
        let Some(pointer) = given.value(position).pointer().cloned() else {
            return;
        };
        let id = pointer.object;
        let contents = self.contents(id);
        // Programs often tidy up after a reset, and the error that they get does no harm.
        if contents
            .freed
            .as_ref()
            .is_some_and(|freed| functions::is_reset(&freed.by))
        {
            return;
        }
        let mistake = self.release_mistake(given, position, takes, &pointer);
        let is_freed = mistake.is_none() && !pointer.may_be_null && !self.objects[id].is_stand_in;
        if let Some(mistake) = mistake {
            self.report(mistake, given.at);
        }
        // A destructor may do anything with the members.
        self.escape(state::targets(&contents.cells));
        if is_freed {
            *self.contents_mut(id) = Contents {
                freed: Some(freed_by(given)),
                ..Contents::unknown()
            };
        }
    }

    fn release_mistake(
        &self,
        given: &Given,
        position: usize,
        takes: Memory,
        pointer: &TrackedPointer,
    ) -> Option<Mistake> {
        let object = &self.objects[pointer.object];
        let mut call = facts::call(given);
        call.function = call.function.trim_start_matches("std::").into();
        let name = facts::name(&given.name(position));
        let buffer = self.buffer(pointer.object);

        // A vector's elements are not the user's to release.
        let memory = match object.block_memory() {
            Some(memory) if !object.is_of_a_vector() => memory,
            _ => {
                return Some(
                    NotABlock {
                        call,
                        pointer: name,
                        buffer,
                        offset: Some(Bytes::ZERO),
                    }
                    .into(),
                );
            }
        };
        let mixes_up_new_and_malloc = (&*object.allocator == "new") != (call.function == "delete");
        if !functions::can_release(takes, memory) || mixes_up_new_and_malloc {
            return Some(
                WrongRelease {
                    call,
                    takes,
                    pointer: name,
                    buffer,
                    memory,
                }
                .into(),
            );
        }
        if let Some(freed) = &self.contents(pointer.object).freed
            && !pointer.may_be_null
        {
            return Some(
                DoubleFree {
                    call,
                    pointer: name,
                    buffer,
                    first: facts::release(freed),
                }
                .into(),
            );
        }
        let offset = pointer.offset.as_ref()?;
        if offset.constant()? == 0 {
            return None;
        }
        Some(
            NotABlock {
                call,
                pointer: name,
                buffer,
                offset: facts::bytes(Some(offset)),
            }
            .into(),
        )
    }

    /// Only the current GPU is reset, so nothing is concluded for a program that has several.
    pub(crate) fn reset(&mut self, given: &Given) {
        if self.program.mentions.several_devices {
            return;
        }
        let ids: Vec<_> = self.state.contents.keys().copied().collect();
        for id in ids {
            if self.objects[id].is_cudas_block() && !self.objects[id].is_stand_in {
                self.contents_mut(id).freed.get_or_insert(freed_by(given));
            }
        }
    }
}
