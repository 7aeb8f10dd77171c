//! The judgements. Each is made as the evaluator reaches a line, and goes on as if the line had been mended, so that one
//! pass shows all of a file's mistakes and none of their consequences.

mod access;
mod allocation;
mod bounds;
mod copies;
mod launches;
mod release;
mod stack;
mod unset;

use cuwhy_rules::{Draft, Picture, number, plural};

pub(crate) use access::Access;
pub(crate) use stack::{STACK_LIMIT, STACK_SLACK};

use crate::evaluate::{Evaluator, Found, Id, Number};
use crate::ir::{At, Storage};

/// "`rows`", or what to say without a name.
fn quoted(name: &str, otherwise: &str) -> String {
    if name.is_empty() {
        otherwise.into()
    } else {
        format!("`{name}`")
    }
}

/// The element's type is not named, since it may be another in another build.
const TIMES_ELEMENT: &str = "multiply the size by the `sizeof` of an element";

fn bytes(size: Option<&Number>) -> Option<String> {
    Some(plural(size?.unsigned()?, "byte"))
}

fn triple(numbers: &[Number; 3]) -> Option<String> {
    let numbers = numbers
        .iter()
        .map(|it| it.constant().map(number))
        .collect::<Option<Vec<_>>>()?;
    Some(if numbers[1..] == ["0", "0"] {
        numbers[0].clone()
    } else {
        format!("({})", numbers.join(", "))
    })
}

impl Evaluator<'_> {
    fn report(&mut self, draft: Draft, site: &At) {
        self.report_as(draft, site, false, None);
    }

    fn report_as(
        &mut self,
        mut draft: Draft,
        site: &At,
        rests_on_numbers: bool,
        upload_into: Option<Id>,
    ) {
        draft.site = Some((**site).clone());
        draft.function = self.frame.function.map(|it| it.name.to_string());
        let is_known = |it: &Found| !it.is_retracted && !it.rests_on_numbers && it.draft == draft;
        if !self.state.is_unreachable && !self.found.iter().any(is_known) {
            self.steps += self.found.len() as u64 / 8;
            self.found.push(Found {
                draft,
                rests_on_numbers,
                upload_into,
                is_retracted: false,
                is_lasting: false,
            });
        }
    }

    fn title(&self, id: Id) -> String {
        quoted(&self.objects[id].name, "a block")
    }

    fn memory(&self, id: Id) -> &'static str {
        match self.objects[id].storage {
            Storage::Stack | Storage::Global | Storage::Heap => "host memory",
            Storage::Device | Storage::Symbol => "GPU memory",
            Storage::Shared | Storage::DynamicShared => "shared memory",
            Storage::Pinned => "pinned host memory",
            Storage::Managed => "managed memory",
        }
    }

    /// Marks an object's allocation or declaration, with its size.
    fn mark_origin(&self, draft: Draft, id: Id) -> Draft {
        let object = &self.objects[id];
        let word = if object.is_block() && &*object.allocator != "std::vector" {
            &object.allocator
        } else {
            &object.name
        };
        let memory = if self.thread.is_some() && !self.is_shared_by_threads(id) {
            "the thread's own memory"
        } else {
            self.memory(id)
        };
        let size = bytes(object.size.as_ref())
            .map(|it| it + " of ")
            .unwrap_or_default();
        draft.mark(
            &object.at,
            word,
            format!("{} is {size}{memory}", self.title(id)),
        )
    }

    /// `last` is where the finding is.
    fn picture(&self, kind: &str, id: Id, last: &At) -> Option<Picture> {
        let (object, line) = (&self.objects[id], |at: &At| Some((**at).clone()));
        let (name, size) = (
            object.name.to_string(),
            object.size.as_ref().and_then(Number::unsigned),
        );
        match kind {
            "device-pointer-on-host" | "host-pointer-on-device" => Some(Picture::Sides {
                name,
                points_to_gpu: !object.is_plain(),
                size,
            }),
            _ => Picture::life(
                kind,
                &name,
                size,
                [
                    line(&object.at),
                    self.contents(id).freed.as_ref().and_then(|it| line(&it.0)),
                    line(last),
                ],
            ),
        }
    }

    /// Marks the launch, or the calls that led from another function.
    fn mark_path(&self, mut draft: Draft) -> Draft {
        if let Some((thread, at)) = self
            .thread
            .as_ref()
            .and_then(|it| Some((it, it.launched_at?)))
        {
            return draft.mark(at, &thread.kernel.name, "launched here");
        }
        if let Some((function, at)) = self.frame.function.zip(self.frame.called_at.as_ref()) {
            draft = draft.mark(at, &function.name, "called here");
        }
        draft
    }
}
