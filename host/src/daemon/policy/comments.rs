//! Tells the text of an ordinary comment from text that sets a bot or an agent going, in the user's name.

use serde_json::Value;

use super::Kind;

/// Accounts that act when they are mentioned or assigned.
const BOTS: [&str; 27] = [
    "bors",
    "claude",
    "coderabbitai",
    "codex",
    "copilot",
    "copilot-swe-agent",
    "cursor",
    "cursoragent",
    "dependabot",
    "devin",
    "devin-ai-integration",
    "gemini",
    "gemini-cli",
    "gemini-code-assist",
    "github-actions",
    "greptile",
    "greptileai",
    "jules",
    "mergify",
    "mergifyio",
    "opencode",
    "openhands",
    "pytorchbot",
    "pytorchmergebot",
    "renovate",
    "rustbot",
    "sourcery-ai",
];

/// Words that are a command at the start of a line, with no slash before them.
const BARE_COMMANDS: [&str; 7] = [".deploy", ".lock", ".noop", ".unlock", "atlantis", "bors", "digger"];

/// After a slash, these are folders.
const TOP_FOLDERS: [&str; 13] =
    ["bin", "boot", "etc", "home", "lib", "mnt", "opt", "proc", "root", "sys", "tmp", "usr", "var"];

/// Workflows test for these anywhere in a text, so `@claudes` and `x@claude` set them going too.
const MATCHED_LOOSELY: [&str; 4] = ["@claude", "@codex", "@copilot", "@gemini-cli"];

pub fn is_bot(login: &str) -> bool {
    let login = login.to_lowercase();
    BOTS.contains(&login.as_str()) || ["[bot]", "-bot", "-robot"].iter().any(|end| login.ends_with(end))
}

/// The name at the start of `text`, unless it goes on as a path or a package's name does.
fn whole_name(text: &str) -> Option<&str> {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    let is_file = rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    (name.starts_with(char::is_alphabetic) && !rest.starts_with('/') && !is_file).then_some(name)
}

fn is_command(line: &str) -> bool {
    let line = line.trim_start_matches(|letter: char| !letter.is_ascii_graphic()).to_lowercase();
    let is_package = |rest: &str| {
        rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '-').starts_with('/')
    };
    line.strip_prefix(['/', '!']).and_then(whole_name).is_some_and(|name| !TOP_FOLDERS.contains(&name))
        || line.split_whitespace().next().is_some_and(|first| BARE_COMMANDS.contains(&first))
        || MATCHED_LOOSELY.iter().any(|mention| line.split(mention).skip(1).any(|rest| !is_package(rest)))
        || line.split('@').skip(1).filter_map(whole_name).any(is_bot)
}

fn commands_a_bot(value: &Value) -> bool {
    match value {
        Value::String(text) => text.split(['\n', '\r']).any(is_command),
        Value::Array(items) => items.iter().any(commands_a_bot),
        Value::Object(fields) => fields.iter().any(|(name, value)| name != "path" && commands_a_bot(value)),
        _ => false,
    }
}

/// What a comment or a review with this content is.
pub fn comment_kinds(content: &Value) -> Vec<Kind> {
    let event = &content["event"];
    let harmless = event.is_null() || matches!(event.as_str(), Some("COMMENT" | "REQUEST_CHANGES"));
    let risks = [(!harmless).then_some(Kind::Approve), commands_a_bot(content).then_some(Kind::BotCommand)];
    Some(risks.into_iter().flatten().collect::<Vec<_>>())
        .filter(|risks| !risks.is_empty())
        .unwrap_or(vec![Kind::Comment])
}

/// What else an edit of the box's own pull request sets going, by either API's names for its parts.
pub fn side_effects(content: &Value) -> impl Iterator<Item = Kind> {
    let names_bot = |list: &Value| {
        list.as_array().into_iter().flatten().chain([list]).filter_map(Value::as_str).any(is_bot)
    };
    let commands = ["title", "body"].iter().any(|part| commands_a_bot(&content[part]))
        || ["assignee", "assignees", "actorLogins"].iter().any(|part| names_bot(&content[part]))
        || ["agentAssignment", "agent_assignment"].iter().any(|part| !content[part].is_null());
    let labels = ["labels", "labelIds"].iter().any(|part| !content[part].is_null());
    [commands.then_some(Kind::BotCommand), labels.then_some(Kind::Label)].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_told_from_paths_and_package_names() {
        let commands = [
            "/deploy",
            "  /ok-to-test now",
            "\u{200b}/lgtm",
            "please @Claude fix it",
            "(@codex)",
            "@copilot, go",
            "@dependabot merge",
            "thanks @renovate.",
            "@k8s-ci-robot retest",
            "bors r+",
            ".deploy prod",
            "!deploy",
        ];
        let prose = [
            "/api/users returns 500",
            "/main.rs",
            "/tmp is full",
            "![image](a)",
            "bump @copilot-extensions/sdk",
            "// why",
            "@renovatebot/x",
            "@alice see /tmp",
            "borscht",
        ];
        commands.iter().for_each(|line| assert!(is_command(line), "{line}"));
        prose.iter().for_each(|line| assert!(!is_command(line), "{line}"));
    }
}
