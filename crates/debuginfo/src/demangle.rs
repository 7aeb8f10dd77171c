//! Turns a symbol into the name that its author wrote.

use cpp_demangle::{DemangleOptions, Symbol};

/// Without parameters, ABI tags or the suffix of a compiler's clone.
pub fn demangle(symbol: &[u8]) -> String {
    let mut parts = symbol.split(|byte| b".@".contains(byte));
    let name = parts.next().unwrap_or(symbol);
    match demangle_cpp(name) {
        Some(text) => without_abi_tags(&text),
        None => String::from_utf8_lossy(name).into_owned(),
    }
}

fn demangle_cpp(name: &[u8]) -> Option<String> {
    if !name.starts_with(b"_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    Symbol::new(name).ok()?.demangle_with_options(&options).ok()
}

fn without_abi_tags(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, tag_and_rest)) = text.split_once("[abi:")
        && let Some((_, rest)) = tag_and_rest.split_once(']')
    {
        plain += before;
        text = rest;
    }
    plain + text
}
