//! `text!`, which is written as `format!` is, and makes a `Text` of the `rules` crate.

use proc_macro::{Delimiter, Group, Ident, Literal, TokenStream, TokenTree};

/// `text!("`{name}` has {}", number(count))` keeps its words and each of its arguments apart.
///
/// An argument with a format of its own, as in `{address:#x}`, counts as the program's data.
#[proc_macro]
pub fn text(input: TokenStream) -> TokenStream {
    match expand(input) {
        Ok(call) => call,
        Err(complaint) => source(&format!("compile_error!({complaint:?})")),
    }
}

fn expand(input: TokenStream) -> Result<TokenStream, &'static str> {
    let tokens: Vec<_> = input.into_iter().collect();
    let is_comma = |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if *mark == ',');
    let mut arguments = tokens.split(is_comma).filter(|tokens| !tokens.is_empty());
    let Some([TokenTree::Literal(template)]) = arguments.next() else {
        return Err("a string must come first");
    };
    // As it is in the source, so that its escapes can be handed on as they are.
    let written = template.to_string();
    let unquoted = written
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    let mut rest = unquoted.ok_or("a plain string must come first")?;

    let mut pieces = TokenStream::new();
    while let Some((words, after)) = rest.split_once('{') {
        let (hole, after) = after.split_once('}').ok_or("a brace is not closed")?;
        pieces.extend(source(&format!("&\"{words}\",")));
        pieces.extend(filling(hole, template, &mut arguments)?);
        rest = after;
    }
    pieces.extend(source(&format!("&\"{rest}\"")));
    if arguments.next().is_some() {
        return Err("there are more arguments than braces");
    }
    let mut slice = source("&");
    slice.extend([Group::new(Delimiter::Bracket, pieces)]);
    Ok(call("crate::Text::of_pieces", slice))
}

/// The piece for what stands between two braces, with its comma.
fn filling<'t>(
    hole: &str,
    template: &Literal,
    arguments: &mut impl Iterator<Item = &'t [TokenTree]>,
) -> Result<TokenStream, &'static str> {
    let (name, format) = hole.split_once(':').unwrap_or((hole, ""));
    let mut value: TokenStream = if name.is_empty() {
        let argument = arguments.next().ok_or("an argument is missing")?;
        argument.iter().cloned().collect()
    } else {
        TokenTree::from(Ident::new(name, template.span())).into()
    };
    if !format.is_empty() {
        let mut formatted = source(&format!("\"{{:{format}}}\","));
        formatted.extend(value);
        value = call("crate::words::data", call("format!", formatted));
    }
    let mut piece = call("&", value);
    piece.extend(source(","));
    Ok(piece)
}

fn call(callee: &str, arguments: TokenStream) -> TokenStream {
    let mut tokens = source(callee);
    tokens.extend([Group::new(Delimiter::Parenthesis, arguments)]);
    tokens
}

/// What is given here is this file's own text, or a part of a valid string.
fn source(text: &str) -> TokenStream {
    text.parse().unwrap_or_default()
}
