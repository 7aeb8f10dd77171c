//! Makes a checked copy of one kernel, as a module of its own.
//!
//! The copy holds the kernel and what it calls. It reaches the program's variables through addresses that are filled
//! in when it is loaded, so it works on the same memory as the original and either can be launched.

mod checks;
mod link;
mod print;
mod prove;
mod schedule;
mod subjects;
mod support;
mod waiting;

use cuwhy_evidence::{Frame, Object};

use crate::Module;
use crate::origin::Root;
use link::{Item, Program};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Variant {
    /// The kernel keeps its parameters, and looks all bounds up in the table.
    pub is_for_graph: bool,
    /// A bad access is reported, and then happens.
    pub is_tolerant: bool,
    /// The GPU is `sm_80` or later.
    pub has_cache_hints: bool,
    /// The original was assembled with `--fmad false`.
    pub keeps_products_apart: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rewritten {
    pub text: String,
    /// The pointers among the parameters, whose bounds a launch passes: an index, and an offset in that parameter.
    pub roots: Vec<[u32; 2]>,
    /// The program's variables that it uses.
    pub variables: Vec<String>,
    pub sites: Vec<Site>,
    /// The steps of a [`cuwhy_abi::proof`], if one could hold.
    pub proof: Option<Vec<[u64; 2]>>,
    pub needs_table: bool,
    /// Some accesses could not be checked without changing how results are rounded.
    pub is_partial: bool,
    /// Built with `-G`, so that compiling it with optimisation would change its results.
    pub is_debug: bool,
    /// It may wait for other blocks, other kernels, the CPU or the clock.
    pub may_wait: bool,
}

/// What a report's site number stands for.
#[derive(Clone, Debug)]
pub struct Site {
    pub unit: usize,
    pub function: usize,
    /// Accesses at fixed offsets from one address, which share a check; or an assert or a trap.
    pub instructions: Vec<usize>,
    pub root: Option<Root>,
    /// Set if the pointer is to a variable. Its start is known only at run time.
    pub object: Option<Object>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NoPtx,
    /// The driver runs code that was made from this target's PTX, which is not there.
    OtherPtx {
        missing: String,
    },
    /// Checks take stack, so they could make it overflow. With the frames of a call that goes round.
    Recursive(Vec<Frame>),
    /// Completes "it ...".
    Unsupported(String),
}

/// `units` are the modules that were linked together, each with its text.
pub fn rewrite(
    units: &[(Module, String)],
    kernel: &str,
    variant: Variant,
) -> Result<Rewritten, Refusal> {
    let program = Program::new(units, kernel, variant)?;
    let (module, text) = &units[program.kernel.unit];
    let mut header = text[..module.header_end].to_owned();
    let directive = |name: &str| {
        header.lines().find_map(|line| {
            line.trim()
                .strip_prefix(name)?
                .split([' ', ',', '\t'])
                .find(|it| !it.is_empty())
        })
    };
    let target = directive(".target").unwrap_or_default().to_owned();
    let number = target
        .trim_matches(|it: char| !it.is_ascii_digit())
        .parse()
        .unwrap_or(0);
    // Code for `sm_70` and later means the same for `sm_80`.
    let allows_hints =
        number >= 70 && directive(".version").and_then(|it| it.parse().ok()) >= Some(7.4);
    let variant = Variant {
        has_cache_hints: variant.has_cache_hints && allows_hints,
        ..variant
    };
    if variant.has_cache_hints && number < 80 {
        header = header.replace(&target, "sm_80");
    }
    let mut rewritten = Rewritten {
        is_debug: header.contains(", debug"),
        may_wait: program.may_wait,
        ..Rewritten::default()
    };
    rewritten.variables = program
        .borrowed
        .iter()
        .map(|&item| program.variable(item).name.clone())
        .collect();

    let (mut declarations, mut bodies) = (String::new(), String::new());
    for &item in &program.functions {
        let Item { unit, index } = item;
        let function = &units[unit].0.functions[index];
        if item != program.kernel {
            declarations += &format!("{};\n", print::signature(&program, item, None));
        }
        if function.has_body {
            bodies += &checks::function(&program, item, variant, &mut rewritten)?;
        }
    }
    let is_alone = program
        .functions
        .iter()
        .all(|&item| item == program.kernel || !program.function(item).has_body);
    // A graph is launched later, when its blocks may be gone.
    let proof = (is_alone && !variant.is_for_graph).then(|| {
        prove::proof(
            &subjects::Subjects::new(&program, program.kernel),
            &rewritten.roots,
        )
    });
    rewritten.proof = proof
        .flatten()
        .map(|steps| steps.into_iter().map(|step| step.to_words()).collect());
    let copies: String = program
        .copied
        .iter()
        .map(|&item| print::shared_variable(program.variable(item), &item.name("g")))
        .collect();
    let support = support::declarations(rewritten.variables.len(), rewritten.sites.len(), variant);
    rewritten.text = [
        &header.replace(", debug", ""),
        "\n",
        &copies,
        &declarations,
        &support,
        &bodies,
    ]
    .concat();
    Ok(rewritten)
}
