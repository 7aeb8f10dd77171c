//! Holds a shared report against the whole one: the headline's numbers stay, and the names go.

use std::collections::BTreeSet;

use cuwhy_rules::{Finding, Report, Sort};

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.filter(|word| !word.is_empty())
}

/// Those outside backticks, but for addresses and the digits of names.
fn numbers(sentence: &str) -> Vec<String> {
    let prose: String = sentence.split('`').step_by(2).collect();
    let prose = prose.replace(',', "");
    let numbers = words(&prose).filter(|word| word.parse::<u128>().is_ok());
    numbers.map(String::from).collect()
}

/// The names of the user's functions, variables and files that the whole finding has.
fn users_names(finding: &Finding) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for frame in finding.stack.0.iter().filter(|frame| frame.is_users) {
        let function = frame.function.as_deref().unwrap_or_default();
        names.extend(words(function.split(['<', '(', '{']).next().unwrap()));
        names.extend(frame.location.iter().map(|at| at.file.as_str()));
    }
    names.extend(
        finding
            .variables
            .iter()
            .map(|variable| variable.local.name.as_str()),
    );
    names.retain(|name| !["main", "argc", "argv", "this", "operator"].contains(name));
    names
}

/// All that is not cuwhy's own words.
fn code_in(shared: &Finding) -> String {
    let mut code = Vec::new();
    let sentences = shared
        .notes
        .iter()
        .chain(&shared.help)
        .chain([&shared.message]);
    let of_labels = shared.labels.iter().map(|label| &label.text);
    for sentence in sentences
        .chain(of_labels)
        .chain(shared.trail.iter().map(|step| &step.text))
    {
        let parts = sentence.parts().into_iter();
        code.extend(parts.filter_map(|(sort, part)| sort.and(Some(part))));
    }
    code.extend(
        shared
            .labels
            .iter()
            .filter_map(|label| label.code.as_deref()),
    );
    code.extend(shared.trail.iter().filter_map(|step| step.code.as_deref()));
    // CUDA's own members may have the names of the user's variables.
    let mut code = code.join(" ");
    for member in [
        "Idx.x", "Idx.y", "Idx.z", "Dim.x", "Dim.y", "Dim.z", ".size(", ".data(", ".end(",
    ] {
        code = code.replace(member, " ");
    }
    code
}

fn problem_of_finding(whole: &Finding, shared: &Finding, post: &str) -> Option<String> {
    let kept = numbers(&shared.message);
    let parts = whole.message.parts().into_iter();
    let not_data: String = parts
        .filter(|(sort, _)| *sort != Some(Sort::Data))
        .map(|(_, part)| part)
        .collect();
    if let Some(lost) = numbers(&not_data)
        .iter()
        .find(|number| !kept.contains(number))
    {
        return Some(format!("the shared headline lacks {lost}"));
    }
    let code = code_in(shared);
    for name in users_names(whole) {
        let is_no_english = name.contains(['_', '.']) && name.len() > 4;
        if words(&code).any(|word| word == name) || is_no_english && post.contains(name) {
            return Some(format!("the shared report has the name `{name}`"));
        }
    }
    None
}

/// What is wrong with the shared form of a report, followed by that.
pub fn problem(report: &Report) -> Option<String> {
    let shared = cuwhy_report::share::redacted(report);
    let post = cuwhy_report::markdown::render(&shared);
    let mut pairs = report.findings.iter().zip(&shared.findings);
    let problem = pairs.find_map(|(whole, shared)| problem_of_finding(whole, shared, &post))?;
    Some(format!("{problem}\n{post}"))
}
