//! Reads and writes through a pointer that is on the wrong side, freed, NULL or unset.

use cuwhy_rules::{Draft, Severity};

use super::quoted;
use crate::evaluate::{Contents, Evaluator, Given, Id, Number, Object, Pass, Value, state};
use crate::ir::*;

pub(crate) struct Access<'e> {
    pub address: &'e Expression,
    pub length: Option<Number>,
    pub writes: bool,
    /// The library function that makes it.
    pub by: Option<&'e Given<'e>>,
    /// It is a CUDA call's, which takes memory of either side.
    pub is_cudas: bool,
}

impl<'e> Access<'e> {
    pub(crate) fn of(address: &'e Expression, of_type: Type, writes: bool) -> Self {
        Self {
            address,
            length: Some(of_type.size().into()),
            writes,
            by: None,
            is_cudas: false,
        }
    }

    pub(super) fn at(&self) -> &'e At {
        self.by.map_or(&self.address.at, |it| it.at)
    }

    /// Of the pointer, not of the member that is reached through it.
    pub(super) fn name(&self) -> String {
        let mut address = self.address;
        while let Form::Member { of, .. } = &*address.form
            && self.by.is_none()
        {
            address = of;
        }
        address.name().unwrap_or_default()
    }

    pub(super) fn verb(&self) -> &'static str {
        if self.writes { "writes" } else { "reads" }
    }

    /// "the CPU reads", "`memset` writes"
    fn action(&self, doer: &str) -> String {
        self.by.map_or_else(
            || format!("{doer} {}", self.verb()),
            |it| format!("`{}` is given", it.call.name),
        )
    }
}

impl Evaluator<'_> {
    /// Gives the address, or nothing if the access is not to be made.
    pub(crate) fn access(&mut self, address: Value, access: &Access) -> Value {
        let (at, name) = (access.at(), access.name());
        let doer = self
            .thread
            .as_ref()
            .map_or("the CPU".into(), |it| format!("`{}`", it.kernel.name));
        let Some(pointer) = address.pointer() else {
            self.check_missing_pointer(&address, access, &access.action(&doer));
            return Value::Unknown;
        };
        let id = pointer.object;
        self.objects[id].was_used = true;
        let action = || format!("{} {}", access.action(&doer), quoted(&name, "memory"));
        let (draft, object) = (
            |kind, end: &str| Draft::new(kind, action() + end),
            &self.objects[id],
        );
        let draft = match (self.contents(id).freed.clone(), object.storage) {
            (Some((freed_at, by)), _) => {
                let draft = draft("use-after-free", &format!(" after `{by}` has released it"))
                    .mark(&freed_at, &by, "released here")
                    .mark(at, &name, "used here");
                self.mark_path(self.mark_origin(draft, id))
                    .help("release it after its last use, or use the pointer that replaced it")
            }
            (_, Storage::Symbol) => {
                let variable = format!(
                    "`{}`, which is a `__device__` or `__constant__` variable",
                    object.name
                );
                let draft = Draft::new(
                    "device-symbol-on-host",
                    format!("host code uses {variable}, as its own"),
                );
                let launch = self.thread.as_ref().and_then(|it| it.launched_at);
                let draft = draft
                    .mark(
                        launch.unwrap_or(at),
                        &object.name,
                        "on the host this name is only a stand-in",
                    )
                    .mark(&object.at, &object.name, "declared here");
                draft.help("copy with `cudaMemcpyToSymbol` or `cudaMemcpyFromSymbol`, or get its address from `cudaGetSymbolAddress`")
            }
            (_, Storage::Device) if self.thread.is_none() && !access.is_cudas => {
                let user = access
                    .by
                    .map_or("the CPU uses".into(), |_| access.action(&doer));
                let draft = Draft::new(
                    "device-pointer-on-host",
                    format!(
                        "{user} {}, which points to GPU memory",
                        quoted(&name, "a pointer")
                    ),
                );
                match object.replaced {
                    Some(replaced) => self.overwritten(draft, id, replaced, access),
                    None => {
                        let help = match access.by {
                            Some(given) if given.call.name.starts_with("thrust::") => {
                                "give `thrust::device` as the first argument"
                            }
                            Some(given) if given.call.name.starts_with("mem") => {
                                "use `cudaMemcpy` or `cudaMemset`"
                            }
                            _ => {
                                "copy it to a host buffer with `cudaMemcpy`, or allocate it with `cudaMallocManaged`"
                            }
                        };
                        self.mark_path(self.mark_origin(
                            draft.mark(at, &name, "only kernels can use this address"),
                            id,
                        ))
                        .help(help)
                    }
                }
            }
            _ => match self.host_memory_in_kernel(id) {
                Some(given_at) => {
                    let draft = draft("host-pointer-on-device", ", which is the CPU's memory")
                        .mark(&given_at, &object.name, "the GPU gets a host address here");
                    let draft = self.mark_origin(draft.mark(at, &name, "used here"), id);
                    draft.help("copy it to a block from `cudaMalloc` and give that, or allocate it with `cudaMallocManaged`")
                }
                None => {
                    let is_plain = access.by.is_none()
                        && matches!(*access.address.form, Form::Variable { .. });
                    return if is_plain || self.check_bounds(pointer, access) {
                        address
                    } else {
                        Value::Unknown
                    };
                }
            },
        };
        let picture = self.picture(draft.kind, id, at);
        self.report(draft.drawn(picture), at);
        let Some(replaced) = self.objects[id]
            .replaced
            .filter(|_| self.thread.is_none() && self.contents(id).freed.is_none())
        else {
            self.escape(vec![id]);
            return Value::Unknown;
        };
        // From here on it is the block that was meant.
        self.found
            .last_mut()
            .into_iter()
            .for_each(|it| it.is_lasting = true);
        self.objects[id] = Object {
            was_used: true,
            ..self.objects[replaced].clone()
        };
        *self.contents_mut(id) = Contents {
            freed: None,
            ..(*self.contents(replaced)).clone()
        };
        address
    }

    fn overwritten(&self, draft: Draft, id: Id, replaced: Id, access: &Access) -> Draft {
        let [new, old] = [id, replaced].map(|it| &self.objects[it]);
        draft
            .mark(&new.at, &new.allocator, format!("this overwrites {} with an address on the GPU", self.title(id)))
            .mark(&old.at, &old.allocator, "the host block is lost")
            .mark(access.at(), &access.name(), "used here")
            .help("keep two pointers: one from `malloc` for the CPU, and another from `cudaMalloc` for kernels")
    }

    /// Where the GPU was given the address.
    fn host_memory_in_kernel(&self, id: Id) -> Option<At> {
        let (thread, object) = (self.thread.as_ref()?, &self.objects[id]);
        (self.is_out_of_the_gpus_reach(id) && (id < thread.first_object || object.is_stand_in))
            .then_some(())?;
        let given: Vec<_> = thread
            .arguments
            .iter()
            .flat_map(|(_, value)| value.targets())
            .collect();
        if given.contains(&id) {
            return thread.launched_at.cloned();
        }
        let holds_it = |holder: &&Id| match self.contents(**holder).holds {
            state::Holds::Rows(like) if self.objects[like].at == object.at => true,
            _ => state::targets(&self.contents(**holder).cells).contains(&id),
        };
        self.objects[*given.iter().find(holds_it)?]
            .written
            .1
            .clone()
            .or(thread.launched_at.cloned())
    }

    pub(super) fn is_out_of_the_gpus_reach(&self, id: Id) -> bool {
        let (object, mentions) = (&self.objects[id], &self.program.mentions);
        object.is_plain()
            && !mentions.pageable_access
            && !(mentions.host_register && self.contents(id).has_escaped)
    }

    fn check_missing_pointer(&mut self, address: &Value, access: &Access, action: &str) {
        let (at, name) = (access.at(), access.name());
        let is_empty = access.length.as_ref().is_none_or(Number::is_zero);
        match address {
            Value::Lost(draft) => self.report(
                Draft::clone(draft)
                    .mark(at, &name, "used here")
                    .graded(Severity::Error),
                at,
            ),
            Value::Unset(id) if !is_empty => self.unset_pointer(*id, access),
            _ if address.constant() == Some(0)
                && !is_empty
                && self.state.guard == 0
                && self.thread.as_ref().is_none_or(|it| it.pass != Pass::Any) =>
            {
                let draft = Draft::new(
                    "null-pointer",
                    format!("{action} {}, which is NULL", quoted(&name, "a pointer")),
                );
                let launch = self.thread.as_ref().and_then(|thread| {
                    let (name, _) = thread
                        .arguments
                        .iter()
                        .zip(&thread.kernel.parameters)
                        .find(|(_, it)| *it.name == name)?
                        .0;
                    Some(
                        draft
                            .clone()
                            .mark(thread.launched_at?, name, "this argument is NULL"),
                    )
                });
                let draft = self.mark_path(launch.unwrap_or(draft).mark(at, &name, "used here"));
                self.report_as(draft.help("allocate it first"), at, true, None);
            }
            _ => {}
        }
    }
}
