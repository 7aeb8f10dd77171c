//! Reads `instructions.txt`, whose first lines explain its notation.

/// One for each choice of the alternatives on each line.
pub fn forms(list: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        for form in expand(line) {
            let types = type_names(&form);
            let first_width = register_width(types.first().copied());
            let last_width = register_width(types.last().copied());
            forms.push(form.replace('#', last_width).replace('@', first_width));
        }
    }
    forms
}

fn expand(pattern: &str) -> Vec<String> {
    if let Some((before, rest)) = pattern.split_once('{')
        && let Some((choices, after)) = rest.split_once('}')
    {
        let with_choice = |choice| expand(&format!("{before}{choice}{after}"));
        return choices.split(',').flat_map(with_choice).collect();
    }
    // PTX's own braces are written as angle brackets.
    vec![pattern.replace('<', "{").replace('>', "}")]
}

fn is_type_name(word: &str) -> bool {
    let bits = word.trim_start_matches(['b', 's', 'u', 'f', 't']);
    word == "pred" || bits.starts_with(['1', '3', '6', '8'])
}

/// Those of the form's main instruction, which is the first that is not a store.
pub(super) fn type_names(form: &str) -> Vec<&str> {
    let mut instructions = form.split("; ");
    let main = instructions.find(|instruction| !instruction.starts_with("st."));
    let mnemonic = main.and_then(|main| main.split(' ').next());
    let words = mnemonic.unwrap_or_default().split('.');
    words.filter(|word| is_type_name(word)).collect()
}

fn register_width(type_name: Option<&str>) -> &'static str {
    match type_name {
        Some("pred") => "p",
        Some(name) if name.ends_with("64") => "64",
        Some(name) if name.ends_with("16") || name.ends_with('8') => "16",
        _ => "32",
    }
}
