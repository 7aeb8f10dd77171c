//! Makes a checked copy of one kernel, as a module of its own.
//!
//! The copy holds the kernel and what it calls. It reaches the program's variables through
//! addresses that are filled in when it is loaded, so it works on the same memory as the original
//! and either can be launched.
//!
//! `link` finds what the kernel needs, `subjects` what each access is held against, `groups` which
//! accesses share a check, and `schedule` where the checks go. `checks` then builds each function
//! as IR, and the module is printed last.

mod builder;
mod checks;
mod comparison;
mod groups;
mod judge;
mod link;
mod lookup;
mod outcome;
mod prove;
mod schedule;
mod subjects;
mod transcribe;
mod waiting;

use crate::ir::{Linkage, ModuleHeader, PtxModule, PtxVariable};
use link::{ItemId, KernelParts};
use subjects::Subjects;

pub use outcome::{CheckSite, Omission, Refusal, Rewritten, Variant};

/// `units` are the modules that were linked together.
pub fn rewrite(
    units: &[PtxModule],
    kernel: &str,
    mut variant: Variant,
) -> Result<Rewritten, Refusal> {
    let program = KernelParts::new(units, kernel)?;
    let original_header = &units[program.kernel.unit].header;
    variant.has_cache_hints &= allows_cache_hints(original_header);
    let mut rewritten = Rewritten {
        is_debug: original_header.is_debug,
        target_suffix: original_header.architecture_suffix.clone(),
        may_wait: program.may_wait,
        ..Rewritten::default()
    };
    for &item in &program.borrowed {
        rewritten
            .variables
            .push(program.variable(item).name.clone());
    }

    let has_body = |item: &&ItemId| program.function(**item).has_body;
    let mut callees = program.functions.iter().filter(has_body);
    let callees_report =
        callees.any(|&item| item != program.kernel && Subjects::new(&program, item).may_report());

    let own_subjects = Subjects::new(&program, program.kernel);
    rewritten.roots = checks::passed_roots(&own_subjects);
    let mut proof = None;
    // A graph is launched later, when its blocks may be gone.
    if !variant.is_for_graph {
        proof = prove::proof(&own_subjects, &rewritten.roots, callees_report);
    }

    let mut functions = vec![judge::function(variant)];
    for &item in &program.functions {
        if !program.function(item).has_body {
            functions.push(transcribe::outline(&program, item));
            continue;
        }
        let mut subjects = Subjects::new(&program, item);
        if let Some(proof) = proof.as_ref().filter(|_| item == program.kernel) {
            subjects.spare(|subject| proof.is_shown_by(subject, variant.proved));
        }
        let checked = checks::checked(&subjects, variant, callees_report, &mut rewritten)?;
        functions.push(checked);
    }
    if let Some(proof) = proof {
        rewritten.proof = Some(proof.steps.iter().map(|step| step.to_words()).collect());
    }

    let mut variables = shared_variables(&program);
    variables.push(lookup::links_variable(program.borrowed.len()));
    variables.extend(judge::variables(rewritten.sites.len()));
    let copy = PtxModule {
        header: header_of_copy(original_header, variant),
        variables,
        functions,
        ..PtxModule::default()
    };
    rewritten.text = copy.to_string();
    Ok(rewritten)
}

/// Hints need `sm_80`, for which code for `sm_70` and later means the same.
fn allows_cache_hints(header: &ModuleHeader) -> bool {
    header.architecture >= 70 && header.version >= [7, 4]
}

fn header_of_copy(original: &ModuleHeader, variant: Variant) -> ModuleHeader {
    let mut header = original.clone();
    header.is_debug = false;
    if variant.has_cache_hints {
        header.architecture = header.architecture.max(80);
    }
    header
}

fn shared_variables(program: &KernelParts) -> Vec<PtxVariable> {
    let mut variables = Vec::new();
    for &item in &program.copied {
        let mut variable = program.variable(item).clone();
        variable.name = item.variable_name();
        let is_dynamic = variable.size == 0;
        variable.linkage = if is_dynamic {
            Linkage::Extern
        } else {
            Linkage::Internal
        };
        variables.push(variable);
    }
    variables
}
