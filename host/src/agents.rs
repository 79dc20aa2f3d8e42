//! The coding agents that boxlink knows. Everything about one is its row here.

/// Where a coding agent keeps what the user would want to carry between machines.
#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    /// What it is called on the command line.
    pub name: &'static str,
    /// Its folder, from the home folder.
    pub folder: &'static str,
    /// The settings in that folder. Logins, history and caches are not among them.
    pub settings: &'static [&'static str],
    /// Those settings that can name hooks or servers, which the agent runs by itself.
    pub runs: &'static [&'static str],
    /// The file in that folder from which it reads its instructions for every project.
    pub instructions: &'static str,
    /// What it needs in `net.allow`.
    pub network: &'static [&'static str],
    /// The variables from which it takes an API key, each with the server that the key is for.
    pub keys: &'static [(&'static str, &'static str)],
}

impl Agent {
    /// Every agent.
    pub const ALL: &[Self] = &[
        Self {
            name: "claude",
            folder: ".claude",
            instructions: "CLAUDE.md",
            network: &["anthropic"],
            keys: &[
                ("ANTHROPIC_API_KEY", "api.anthropic.com"),
                ("CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com"),
            ],
            settings: &[
                "CLAUDE.md",
                "agents",
                "commands",
                "hooks",
                "output-styles",
                "plugins",
                "rules",
                "settings.json",
                "skills",
            ],
            runs: &["hooks", "plugins", "settings.json"],
        },
        Self {
            name: "codex",
            folder: ".codex",
            instructions: "AGENTS.md",
            network: &["openai"],
            keys: &[("OPENAI_API_KEY", "api.openai.com"), ("CODEX_API_KEY", "api.openai.com")],
            settings: &[
                "AGENTS.md",
                "agents",
                "config.toml",
                "hooks.json",
                "plugins",
                "prompts",
                "rules",
                "skills",
            ],
            runs: &["config.toml", "hooks.json", "plugins", "rules"],
        },
        Self {
            name: "opencode",
            folder: ".config/opencode",
            instructions: "AGENTS.md",
            network: &["anthropic", "openai", "openrouter", "models.dev", "opencode.ai"],
            keys: &[
                ("ANTHROPIC_API_KEY", "api.anthropic.com"),
                ("OPENAI_API_KEY", "api.openai.com"),
                ("OPENROUTER_API_KEY", "openrouter.ai"),
            ],
            settings: &[
                "AGENTS.md",
                "agent",
                "agents",
                "command",
                "commands",
                "opencode.json",
                "opencode.jsonc",
                "plugin",
                "plugins",
                "skill",
                "skills",
                "tool",
                "tools",
            ],
            runs: &["opencode.json", "opencode.jsonc", "plugin", "plugins", "tool", "tools"],
        },
    ];

    /// The agent of this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|agent| agent.name == name)
    }
}
