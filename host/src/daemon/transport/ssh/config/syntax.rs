//! The words of an `ssh_config` line, and the tokens in a value.

use std::collections::BTreeMap;

use super::Problem;

/// A line's keyword in lower case and the rest of it, unless it is blank or a comment.
pub fn keyword(line: &str) -> Option<(String, &str)> {
    let line = Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))?;
    let (keyword, rest) = line.split_at(line.find([' ', '\t', '=']).unwrap_or(line.len()));
    let rest = rest.trim_start();
    Some((keyword.to_ascii_lowercase(), rest.strip_prefix('=').unwrap_or(rest).trim_start()))
}

/// Splits at spaces outside quotes, up to a comment. There is at least one word.
pub fn words(text: &str) -> Result<Vec<String>, Problem> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            (' ' | '\t', None) => words.extend(word.take()),
            ('#', None) if word.is_none() => break,
            ('"' | '\'', None) => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            _ if quote == Some(c) => quote = None,
            ('\\', _) => {
                let escaped =
                    chars.next_if(|&next| "\"'\\".contains(next) || (next == ' ' && quote.is_none()));
                word.get_or_insert_default().push(escaped.unwrap_or(c));
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    match quote {
        Some(_) => Err(Problem::OpenQuote),
        None if words.is_empty() => Err(Problem::NoValue),
        None => Ok(words),
    }
}

/// Replaces each `%x` with `token(x)` and, if there are `variables`, each `${NAME}`. What is put in is not read again.
pub fn expand(
    text: &str,
    variables: Option<&BTreeMap<String, String>>,
    token: impl Fn(char) -> Result<String, Problem>,
) -> Result<String, Problem> {
    let (mut expanded, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, variables) {
            ('%', _) => match chars.next().unwrap_or(' ') {
                '%' => expanded.push('%'),
                letter => expanded += &token(letter)?,
            },
            ('$', Some(variables)) if chars.next_if_eq(&'{').is_some() => {
                let name: String = chars.by_ref().take_while(|&c| c != '}').collect();
                expanded += variables.get(&name).ok_or(Problem::Variable(name))?;
            }
            _ => expanded.push(c),
        }
    }
    Ok(expanded)
}
