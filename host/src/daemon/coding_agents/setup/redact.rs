//! Tells a secret from a setting that only speaks of one.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// What stands where a secret was.
const REMOVED: &[u8] = b"boxlink_removed_a_secret";

/// The shapes that makers give their tokens, a private key, and the password in a URL. Group 1 stays.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
          \b(?: sk- | [sr]k_live_ | gh[oprsu]_ | github_pat_ | glpat- | xox[abeprs]- | AIza | npm_ | hf_ | gsk_ | xai-
              | pypi- | lin_api_ | ntn_ | sntry[su]_ | figd_ | tvly- | ya29\. ) [\w-]{16,}
        | \bA[KS]IA[A-Z0-9]{16}\b
        | \beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16,}
        | -----BEGIN[\ A-Z]*PRIVATE\ KEY[\ A-Z]*-----[\s\w+/=:,\\-]{64,}?-----END[\ A-Z]*-----
        | ( (?i:bearer)\ | -\ [\w-]+= | hooks\.slack\.com/services/ | discord\.com/api/webhooks/
          | (?i:api[_-]?key|token|secret|password)[\x22']?\ ?[=:]\ ?[\x22']? ) [\w+/-]{20,}
        | ( ://[\w.%-]+: ) [^\s/@$\{<]{4,} (@)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether `text` has a long run of mixed letters and digits, which no word or name has.
fn looks_random(text: &[u8], shortest: usize) -> bool {
    let is_mixed = |run: &[u8]| run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= shortest && is_mixed(run))
}

/// `bytes` without the `known` secrets and anything shaped like a token. `None` if it has none.
pub fn tokens(bytes: &[u8], known: &[String]) -> Option<Vec<u8>> {
    let mut clean = TOKEN.replace_all(bytes, |found: &Captures<'_>| {
        let group = |index| found.get(index).map_or(&[][..], |group| group.as_bytes());
        let (before, after) = ([group(1), group(2)].concat(), group(3));
        let secret = &found[0][before.len()..found[0].len() - after.len()];
        let is_example = [&b"pass"[..], b"password", b"secret", b"token"]
            .contains(&secret.to_ascii_lowercase().as_slice());
        // Manuals are full of `sk-your-key-goes-here`.
        let is_real = if after.is_empty() {
            looks_random(secret, 10) && !secret.ends_with(b"EXAMPLE")
        } else {
            !is_example
        };
        if is_real && !secret.starts_with(b"boxlink_") {
            [&before, REMOVED, after].concat()
        } else {
            found[0].into()
        }
    });
    for secret in known.iter().map(String::as_bytes) {
        while let Some(at) =
            memchr::memmem::find(&clean, secret).filter(|_| memchr::memmem::find(REMOVED, secret).is_none())
        {
            clean.to_mut().splice(at..at + secret.len(), REMOVED.iter().copied());
        }
    }
    (*clean != *bytes).then(|| clean.into_owned())
}

/// Whether the setting that `names` lead to is a secret as a whole.
pub fn is_secret(names: &[&str], value: &str) -> bool {
    const ENDINGS: [&str; 12] = [
        "accesskey",
        "apikey",
        "auth",
        "authorization",
        "cookie",
        "credential",
        "passwd",
        "password",
        "privatekey",
        "secret",
        "secretkey",
        "token",
    ];
    const VERDICTS: [&str; 9] = ["", "allow", "ask", "auto", "deny", "false", "none", "off", "true"];
    let Some((name, above)) = names.split_last() else { return false };
    let is_variable = above.last().is_none_or(|table| {
        ["env", "environment", "headers", "http_headers", "query_params", "set"].contains(table)
    });
    let is_reference = value.starts_with(['$', '/', '~', '{'])
        || value.contains("${")
        || value.contains("{env:")
        || value.starts_with("boxlink_placeholder");
    let folded = name.to_lowercase().replace(['_', '-'], "");
    // A rule is named for a pattern or a command, and a variable's name may stand for a secret without being one.
    let is_named = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && above.last() != Some(&"env_http_headers")
        && (ENDINGS.iter().any(|ending| folded.ends_with(ending))
            || (is_variable
                && ["KEY", "_PAT", "_PASS", "_PWD", "-key"].iter().any(|ending| name.ends_with(ending))));
    let is_plain = VERDICTS.contains(&value.to_lowercase().as_str())
        || (value.len() < 4 && value.parse::<u16>().is_ok());
    let is_unnamed =
        is_variable && !above.is_empty() && !value.contains([':', '/']) && looks_random(value.as_bytes(), 24);
    !is_reference && !is_plain && (is_named || is_unnamed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_only_speak_of_secrets_stay() {
        for (names, value) in [
            ("permission.read.secrets/**", "deny"),
            ("permission.bash.gh secret *", "deny"),
            ("permission.get_secret", "deny"),
            ("env.DISABLE_TELEMETRY", "1"),
            ("env.MAX_THINKING_TOKENS", "31999"),
            ("env.ANTHROPIC_MODEL", "claude-sonnet-4-5-20250929"),
            ("env.CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1"),
            ("model_providers.a.env_key", "A_API_KEY"),
            ("options.apiKey", "{env:A_API_KEY}"),
            ("headers.Authorization", "Bearer ${TOKEN}"),
            ("plugins.gitCommitSha", "89ecbac372f15180311980e4b9aee43dbf706707"),
            ("permissions.deny", "Read(./secrets/**)"),
            ("skill", "Set api_key=sk-your-key-goes-here-please, or use postgres://user:password@db/x"),
        ] {
            let names: Vec<_> = names.split('.').collect();
            assert!(!is_secret(&names, value) && tokens(value.as_bytes(), &[]).is_none(), "{names:?}");
        }
    }

    #[test]
    fn secrets_are_found_by_their_names_or_their_shapes() {
        for (names, value) in [
            ("env.DB_PASSWORD", "hunter2"),
            ("env.SOME_KEY", "correct horse"),
            ("env.ODD", "9f86d081884c7d659a2feaa0c55ad015"),
            ("options.apiKey", "plain-words"),
            ("http_headers.Authorization", "Basic YTpi"),
        ] {
            assert!(is_secret(&names.split('.').collect::<Vec<_>>(), value), "{names}");
        }
        let text = "a ghp_0123456789abcdefghij b Bearer 9f86d081884c7d659a2fea c x://me:hunter2@db d my-own-key\n- gemini=9f86d081884c7d659a2fea";
        let clean = String::from_utf8(tokens(text.as_bytes(), &["my-own-key".into()]).unwrap()).unwrap();
        assert_eq!(
            clean.replace("boxlink_removed_a_secret", "_"),
            "a _ b Bearer _ c x://me:_@db d _\n- gemini=_"
        );
    }
}
