//! Reads and writes through a pointer that is on the wrong side, freed, NULL or unset.

use cuwhy_evidence::Access;
use cuwhy_evidence::mistakes::{
    Actor, DevicePointerOnHost, Handover, HostPointerOnDevice, LostAllocation, Mistake,
    NullPointer, PointerName, SymbolOnHost, Usage, UseAfterFree,
};
use cuwhy_rules::functions;

use super::facts;
use crate::evaluate::{
    Contents, Evaluator, Given, Holds, Id, Number, Pass, Reliance, TrackedObject, Value, state,
};
use crate::ir::{At, Expression, Form, StorageClass, Type};

pub(crate) struct SourceAccess<'e> {
    pub address: &'e Expression,
    pub length: Option<Number>,
    pub writes: bool,
    /// The library function that makes it.
    pub by: Option<&'e Given<'e>>,
    /// It is a CUDA copy's or fill's, which takes memory of either side.
    pub takes_either_side: bool,
}

impl<'e> SourceAccess<'e> {
    pub(crate) fn of(address: &'e Expression, of_type: Type, writes: bool) -> Self {
        Self {
            address,
            length: Some(of_type.size().into()),
            writes,
            by: None,
            takes_either_side: false,
        }
    }

    pub(super) fn of_transfer(
        given: &'e Given<'e>,
        address: &'e Expression,
        length: Option<Number>,
        writes: bool,
    ) -> Self {
        let takes_either_side = functions::is_cudas(&given.call.name);
        Self {
            address,
            length,
            writes,
            by: Some(given),
            takes_either_side,
        }
    }

    pub(super) fn at(&self) -> &'e At {
        self.by.map_or(&self.address.at, |given| given.at)
    }

    /// Of the pointer, not of the member that is reached through it.
    pub(super) fn name(&self) -> Option<String> {
        let mut address = self.address;
        while let Form::Member { of, .. } = &*address.form
            && self.by.is_none()
        {
            address = of;
        }
        address.name()
    }
}

impl Evaluator<'_> {
    /// Gives the address, or nothing if the access is not to be made.
    pub(crate) fn access(&mut self, address: Value, access: &SourceAccess) -> Value {
        let Some(pointer) = address.pointer() else {
            self.check_missing_pointer(&address, access);
            return Value::Unknown;
        };
        let id = pointer.object;
        self.objects[id].was_used = true;
        let Some(mistake) = self.why_out_of_reach(id, access) else {
            let is_whole_variable =
                access.by.is_none() && matches!(*access.address.form, Form::Variable { .. });
            let is_in_bounds = is_whole_variable || self.check_bounds(pointer, access);
            return if is_in_bounds {
                address
            } else {
                Value::Unknown
            };
        };
        self.report(mistake, access.at());

        if let Some(meant) = self.objects[id].replaced
            && self.thread.is_none()
            && self.contents(id).freed.is_none()
        {
            self.go_on_with(meant, id);
            return address;
        }
        self.escape(vec![id]);
        Value::Unknown
    }

    pub(super) fn usage(&self, access: &SourceAccess) -> Usage {
        let actor = match (access.by, &self.thread) {
            (Some(given), _) => Actor::Function(given.call.name.to_string()),
            (None, Some(thread)) => Actor::Kernel(thread.kernel.name.to_string()),
            (None, None) => Actor::Cpu,
        };
        Usage {
            actor,
            access: if access.writes {
                Access::Write
            } else {
                Access::Read
            },
            pointer: PointerName::of(access.name().as_deref()),
            line: facts::line(access.at()),
            handover: None,
        }
    }

    fn why_out_of_reach(&self, id: Id, access: &SourceAccess) -> Option<Mistake> {
        let object = &self.objects[id];
        if let Some(freed) = &self.contents(id).freed {
            let mistake = UseAfterFree {
                usage: self.usage(access),
                reads_a_pointer: false,
                history: Some((self.buffer(id), facts::release(freed))),
            };
            return Some(mistake.into());
        }
        if object.storage == StorageClass::Symbol {
            let mistake = SymbolOnHost {
                usage: Usage {
                    handover: self.launch_that_gives(id),
                    ..self.usage(access)
                },
                variable: object.name.to_string(),
                declared: facts::line(&object.at),
            };
            return Some(mistake.into());
        }
        if object.storage == StorageClass::Device
            && self.thread.is_none()
            && !access.takes_either_side
        {
            let mistake = DevicePointerOnHost {
                usage: self.usage(access),
                buffer: Some(self.buffer(id)),
                replaced: object.replaced.map(|replaced| self.buffer(replaced).made),
                inside: access
                    .by
                    .iter()
                    .map(|given| given.call.name.to_string())
                    .collect(),
            };
            return Some(mistake.into());
        }
        let handover = self.handover_of_host_memory(id)?;
        let mistake = HostPointerOnDevice {
            usage: Usage {
                handover: Some(handover),
                ..self.usage(access)
            },
            buffer: self.buffer(id),
        };
        Some(mistake.into())
    }

    /// From here on the GPU's block is taken for the host block that its allocation replaced.
    fn go_on_with(&mut self, meant: Id, id: Id) {
        if let Some(found) = self.found.last_mut() {
            found.is_lasting = true;
        }
        self.objects[id] = TrackedObject {
            was_used: true,
            ..self.objects[meant].clone()
        };
        *self.contents_mut(id) = Contents {
            freed: None,
            ..Contents::clone(&self.contents(meant))
        };
    }

    /// The running launch, with the argument that points to the object if one does.
    fn launch_that_gives(&self, id: Id) -> Option<Handover> {
        let thread = self.thread.as_ref()?;
        let argument = thread
            .arguments
            .iter()
            .find(|argument| argument.value.targets().contains(&id));
        Some(Handover::Launch {
            line: facts::line(thread.launched_at?),
            argument: argument.and_then(|argument| facts::name(&argument.name)),
        })
    }

    /// How the running kernel was given an address that it can't reach. `None` if it can, or if that is not known.
    fn handover_of_host_memory(&self, id: Id) -> Option<Handover> {
        let thread = self.thread.as_ref()?;
        let object = &self.objects[id];
        let is_threads_own = id >= thread.first_object && !object.is_stand_in;
        if is_threads_own || !self.is_out_of_the_gpus_reach(id) {
            return None;
        }
        let given: Vec<_> = thread
            .arguments
            .iter()
            .flat_map(|argument| argument.value.targets())
            .collect();
        if given.contains(&id) {
            return self.launch_that_gives(id);
        }
        let holds_it = |holder: &Id| {
            let contents = self.contents(*holder);
            let holds_its_like =
                matches!(contents.holds, Holds::Rows(like) if self.objects[like].at == object.at);
            holds_its_like || state::targets(&contents.cells).contains(&id)
        };
        let holder = given.into_iter().find(holds_it)?;
        match &self.objects[holder].filled_by {
            Some(copy) => Some(Handover::Copy(copy.clone())),
            None => self.launch_that_gives(holder),
        }
    }

    pub(super) fn is_out_of_the_gpus_reach(&self, id: Id) -> bool {
        let mentions = &self.program.mentions;
        let may_be_registered = mentions.host_register && self.contents(id).has_escaped;
        self.objects[id].is_plain() && !mentions.pageable_access && !may_be_registered
    }

    fn check_missing_pointer(&mut self, address: &Value, access: &SourceAccess) {
        if let Value::Lost(lost) = address {
            let mistake = LostAllocation {
                usage: Some(self.usage(access)),
                ..LostAllocation::clone(lost)
            };
            return self.report(mistake, access.at());
        }
        if access.length.as_ref().is_none_or(Number::is_zero) {
            return;
        }
        if let Value::Unset(id) = address {
            return self.unset_pointer(*id, access);
        }
        let is_for_any_thread = self
            .thread
            .as_ref()
            .is_some_and(|thread| thread.pass == Pass::Any);
        if address.constant() == Some(0) && self.state.guard == 0 && !is_for_any_thread {
            let usage = Usage {
                handover: self.launch_that_sets_parameter(access),
                ..self.usage(access)
            };
            self.report_relying(
                NullPointer {
                    usage,
                    guessed_from: None,
                },
                access.at(),
                Reliance::Numbers,
            );
        }
    }

    /// The running launch, if the access is through one of the kernel's parameters.
    fn launch_that_sets_parameter(&self, access: &SourceAccess) -> Option<Handover> {
        let thread = self.thread.as_ref()?;
        let name = access.name()?;
        let position = thread
            .kernel
            .parameters
            .iter()
            .position(|parameter| *parameter.name == name)?;
        Some(Handover::Launch {
            line: facts::line(thread.launched_at?),
            argument: facts::name(&thread.arguments.get(position)?.name),
        })
    }
}
