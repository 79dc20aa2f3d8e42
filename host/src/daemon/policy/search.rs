//! Finds out which repositories a search can reach.

use boxlink::Repository;

#[derive(Debug, PartialEq, Eq)]
pub enum Scope {
    Only(Vec<Repository>),
    Public,
    /// It names no place, so adding [`ONLY_PUBLIC`] keeps its meaning for public repositories.
    Anywhere,
    /// It is after the user's private things, or its reach cannot be told.
    Account,
}

/// How a request names [`Scope::Account`].
pub const UNCONFINED: &str = "a search with no repo:, or with OR outside brackets";

pub const ONLY_PUBLIC: &str = "is:public";

/// Each word outside quotes, and whether it is outside all brackets. `None` if quotes or brackets are left open.
fn words(query: &str) -> Option<Vec<(String, bool)>> {
    let (mut words, mut word, mut depth, mut quoted) = (Vec::new(), String::new(), 0_usize, false);
    for letter in query.chars().chain([' ']) {
        match letter {
            '\\' => return None,
            '"' => {
                quoted = !quoted;
                word.push(letter);
            }
            _ if quoted || !(letter.is_whitespace() || "()".contains(letter)) => word.push(letter),
            _ => {
                words.extend((!word.is_empty()).then(|| (std::mem::take(&mut word), depth == 0)));
                depth = depth.checked_add_signed(isize::from(letter == '(') - isize::from(letter == ')'))?;
            }
        }
    }
    (depth == 0 && !quoted).then_some(words)
}

/// GitHub has two syntaxes. In one, brackets group and `OR` joins anything. In the other, all places add up.
pub fn scope(host: &str, query: &str) -> Scope {
    let Some(words) = words(query) else { return Scope::Account };
    let (mut repositories, mut is_confined, mut is_public, mut is_personal) =
        (Vec::new(), false, false, false);
    let (mut names_owner, mut negated) = (false, false);
    for (word, is_outermost) in &words {
        let lower = word.to_lowercase();
        let binds = *is_outermost && !negated;
        match lower.split_once(':') {
            _ if word == "OR" && *is_outermost => return Scope::Account,
            Some(("repo", name)) => match Repository::new(host, name.trim_matches('"')) {
                Some(repository) => {
                    repositories.push(repository);
                    is_confined |= binds;
                }
                None => return Scope::Account,
            },
            Some(("org" | "user" | "owner" | "enterprise" | "team", _)) => names_owner = true,
            Some(("is", "public")) => is_public |= binds,
            Some(("is", "private" | "internal") | (_, "@me")) => is_personal = true,
            _ => {}
        }
        negated = word == "NOT";
    }
    match () {
        () if is_confined && !names_owner => Scope::Only(repositories),
        () if is_public && !is_personal => Scope::Public,
        () if names_owner || is_personal || negated || !repositories.is_empty() => Scope::Account,
        () => Scope::Anywhere,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qualifier_that_binds_the_whole_query_confines_it() {
        let only = |paths: &[&str]| {
            Scope::Only(paths.iter().map(|path| Repository::new("h", path).unwrap()).collect())
        };
        for (query, expected) in [
            ("bug repo:Team/App is:open author:@me", only(&["team/app"])),
            ("( a OR b ) repo:team/app", only(&["team/app"])),
            ("repo:team/app (x OR repo:team/lib)", only(&["team/app", "team/lib"])),
            ("repo:team/app OR secret", Scope::Account),
            ("repo:team/app org:team", Scope::Account),
            ("NOT repo:team/app secret", Scope::Account),
            ("(repo:team/app OR secret)", Scope::Account),
            ("repo:team/app ) OR ( x", Scope::Account),
            ("\"repo:team/app\" secret", Scope::Anywhere),
            ("-repo:team/app secret", Scope::Anywhere),
            ("secret NOT", Scope::Account),
            ("secret \"", Scope::Account),
            ("org:team is:public", Scope::Public),
            ("is:public is:private", Scope::Account),
            ("assignee:@me", Scope::Account),
        ] {
            assert_eq!(scope("h", query), expected, "{query}");
        }
    }
}
