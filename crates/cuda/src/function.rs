//! The description of one function, and the macro in which the table of them is written.

use crate::arguments::{Arguments, ParameterType, Placer};
use crate::effect::{Effect, Timing};
use crate::release::Releases;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    CLibrary,
    Runtime,
    Driver,
}

impl Api {
    /// By the prefix of a name.
    pub const fn of(name: &[u8]) -> Self {
        match name {
            [b'c', b'u', b'd', b'a', ..] | [b'_', b'_', b'c', b'u', b'd', b'a', ..] => {
                Self::Runtime
            }
            [b'c', b'u', b'A'..=b'Z', ..] => Self::Driver,
            _ => Self::CLibrary,
        }
    }
}

#[derive(Debug)]
pub struct CudaFunction {
    /// The symbol, without the suffix of a per-thread form.
    pub name: &'static str,
    pub api: Api,
    /// The driver gives a changed function a new symbol, so only the runtime's have limits.
    pub releases: Releases,
    pub parameters: &'static [CudaParameter],
    pub effect: Effect,
    pub timing: Timing,
}

#[derive(Debug)]
pub struct CudaParameter {
    pub name: &'static str,
    pub of_type: ParameterType,
}

impl CudaFunction {
    /// The name as a program's source has it.
    pub fn public_name(&self) -> &'static str {
        let name = self.name.trim_start_matches('_');
        match name.rsplit_once("_v") {
            Some((stem, _version)) => stem,
            None => name,
        }
    }

    pub fn returns_status(&self) -> bool {
        self.api != Api::CLibrary && !matches!(self.effect, Effect::Register(_))
    }

    /// The first of a parameter's words among the [`Arguments`].
    pub fn word_of(&self, position: usize) -> Option<usize> {
        let mut placer = Placer::new();
        let mut places = self
            .parameters
            .iter()
            .map(|parameter| placer.next_of(parameter.of_type));
        Some(places.nth(position)?.word())
    }

    /// Each parameter with its value; for a struct, its first word.
    pub fn values(
        &self,
        arguments: &Arguments,
    ) -> impl Iterator<Item = (&'static CudaParameter, u64)> {
        let mut placer = Placer::new();
        self.parameters.iter().map(move |parameter| {
            let word = arguments.get(placer.next_of(parameter.of_type));
            if parameter.of_type.size() == 4 {
                (parameter, word & 0xffff_ffff)
            } else {
                (parameter, word)
            }
        })
    }
}

/// Builds a table from entries such as
///
/// ```text
/// #[until(Cuda12)]
/// cudaName(first: Type, second: Type) => effect, timing;
/// ```
///
/// In the effect and the timing, each parameter's name stands for its [`Arg`](crate::Arg). With no timing, the
/// effect takes place at once.
macro_rules! functions {
    ($(
        $(#[$limit:ident($release:ident)])?
        $name:ident($($parameter:ident: $of_type:ty),* $(,)?) => $effect:expr $(, $timing:expr)?;
    )*) => {
        &[$({
            #[allow(unused_mut)]
            let mut placer = $crate::arguments::Placer::new();
            $(
                #[allow(unused_variables)]
                let $parameter = placer.next::<$of_type>();
            )*
            assert!(placer.fits(), "the agent does not pass on so many words");
            $crate::function::CudaFunction {
                name: stringify!($name),
                api: $crate::function::Api::of(stringify!($name).as_bytes()),
                releases: functions!(@first $($crate::release::Releases::$limit($crate::release::Release::$release),)?
                    $crate::release::Releases::ALL),
                parameters: &[$($crate::function::CudaParameter {
                    name: stringify!($parameter),
                    of_type: <$of_type as $crate::arguments::ArgumentType>::TYPE,
                }),*],
                effect: $effect,
                timing: functions!(@first $($timing,)? $crate::effect::Timing::AtOnce),
            }
        }),*]
    };
    (@first $first:expr $(, $otherwise:expr)?) => { $first };
}
pub(crate) use functions;
