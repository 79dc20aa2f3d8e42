//! What programs in a box say to the host, and to the guest's SSH server.

use boxlink_protocol::http::{Head, refusal};
use serde_json::Value;

use crate::daemon::agent::{self, Purpose, Request};
use crate::daemon::pkt_line;
use crate::daemon::policy::Standing;
use crate::daemon::policy::graphql::Document;
use crate::daemon::policy::push::Arriving;
use crate::daemon::policy::rest::{Facts, Route};
use crate::owned;
use crate::sftp::attributes::Changes;
use crate::sftp::wire::Fields;

/// SSH's strings, each behind its length.
fn strings(all: &[&[u8]]) -> Vec<u8> {
    all.iter()
        .flat_map(|string| [&u32::try_from(string.len()).unwrap().to_be_bytes(), *string].concat())
        .collect()
}

pub fn agent_seeds() -> Vec<Vec<u8>> {
    let commit = [b"SSHSIG".to_vec(), strings(&[b"git", b"", b"sha256", &[7; 32]])].concat();
    let login = [
        strings(&[b"session"]),
        vec![50],
        strings(&[b"git", b"ssh-connection", b"publickey-hostbound-v00@openssh.com"]),
        vec![1],
        strings(&[b"ssh-ed25519", b"key", b"host key"]),
    ];
    let sign = |data: &[u8]| [vec![13], strings(&[b"key", data]), vec![0; 4]].concat();
    let bind =
        [vec![27], strings(&[b"session-bind@openssh.com", b"host key", b"session", b"signature"]), vec![0]];
    let listed = [vec![12, 0, 0, 0, 2], strings(&[b"key", b"comment", b"other", b""])];
    vec![sign(&commit), sign(&login.concat()), bind.concat(), listed.concat()]
}

/// Nothing that is understood is understood with a byte more, and a key that is filtered out is gone.
pub fn agent(input: &[u8]) -> bool {
    let longer = |bytes: &[u8]| [bytes, &[0]].concat();
    if let Some(kept) = agent::filter_identities(input, |key| key == b"key") {
        assert_eq!(agent::filter_identities(&kept, |key| key != b"key"), Some(agent::no_identities()));
        return true;
    }
    let Some(request @ (Request::Sign { .. } | Request::Bind(_))) = Request::parse(input) else {
        return false;
    };
    assert!(Request::parse(&longer(input)).is_none());
    let Request::Sign { data, .. } = request else { return true };
    Purpose::parse(data).inspect(|_| assert!(Purpose::parse(&longer(data)).is_none())).is_some()
}

pub fn push_seeds() -> Vec<Vec<u8>> {
    let (old, new, line) =
        ("0".repeat(40), "a".repeat(40), |text: String| pkt_line::encode(b"", text.as_bytes()));
    let lines = [
        line(format!("shallow {new}")),
        line(format!("{old} {new} refs/heads/a\0 side-band-64k push-options")),
        line(format!("{new} {old} refs/tags/b\n")),
        pkt_line::FLUSH.into(),
        line("ci.skip".into()),
        b"0000PACK".into(),
    ];
    vec![lines.concat()]
}

/// However it is split, a push reads the same, and no name in it could be taken for another.
pub fn push(input: &[u8]) -> bool {
    let read = |step| {
        let mut arriving = Arriving::default();
        input.chunks(step).find_map(|piece| arriving.add(piece).transpose())
    };
    drop(pkt_line::advertised(input));
    let whole = read(input.len().max(1));
    assert_eq!(read(3), whole);
    let Some(Ok(commands)) = whole else { return false };
    for name in commands.updates.iter().map(|update| &update.name) {
        assert!(name.starts_with("refs/") && !name.contains("..") && !name.contains([' ', '\n', '\0']));
    }
    assert!(commands.refusal("why").ends_with(pkt_line::FLUSH));
    true
}

pub fn api_seeds() -> Vec<Vec<u8>> {
    owned(&[
        "/repos/team/app/pulls/1\n{\"base\":\"main\",\"head\":\"boxlink/b\"}",
        "/repos/team/app/git/refs/heads%2Fmain\n{}",
        "mutation($i: In = {a: [1, \"b\"]}) { ...F ... on Mutation { x: addComment(input: $i) { id } } } \
         fragment F on Mutation { createPullRequest(input: {headRefName: \"\\u0062\", body: \"\"\"c\"\"\"}) { id } }\n{\"i\":{\"subjectId\":\"1\"}}",
    ])
}

/// The first line is a path or a GraphQL document, and the rest its body or variables. A write always needs something.
pub fn api(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (first, rest) = text.rsplit_once('\n').unwrap_or((&text, ""));
    let body: Value = serde_json::from_str(rest).unwrap_or_default();
    let standing = Standing { own_refs: vec!["refs/heads/boxlink/b".into()], ..Standing::default() };
    if let Some(route) = Route::parse("forge.test", first).filter(|_| first.starts_with('/')) {
        for method in ["POST", "PATCH", "PUT", "DELETE"] {
            assert!(!route.write(method, Some(&body), &Facts::Unknown, &standing).is_empty());
        }
        assert!(!route.read(&[rest.into()]).needs.is_empty());
        return true;
    }
    let Ok(document) =
        Document::parse("forge.test", &serde_json::json!({ "query": first, "variables": body }))
    else {
        return false;
    };
    // The marks go where the parser said, so they cannot land in a string or a comment.
    if let Some(marked) = &document.marked {
        assert_eq!(apollo_parser::Parser::new(marked).parse().errors().count(), 0);
    }
    for mutation in document.mutations {
        assert!(!mutation.needs("forge.test", &Default::default(), &standing).is_empty());
    }
    true
}

pub fn http_seeds() -> Vec<Vec<u8>> {
    owned(&["CONNECT a.test:443 HTTP/1.1\r\nProxy-Authorization: Basic eA==\r\n\r\nrest"])
}

/// No byte is lost, and nothing that a refusal repeats can add a header to it.
pub fn http(input: &[u8]) -> bool {
    let line_ends = |response: Vec<u8>| response.iter().filter(|byte| b"\r\n".contains(byte)).count();
    assert_eq!(line_ends(refusal(403, &String::from_utf8_lossy(input))), line_ends(refusal(403, "")));
    let mut unread = input;
    let Ok(head) = crate::at_once(Head::read(&mut unread)) else { return false };
    let _ = (head.connect_target(), head.header("proxy-authorization"), head.rest());
    assert_eq!([&head.into_bytes(), unread].concat(), input);
    true
}

pub fn sftp_seeds() -> Vec<Vec<u8>> {
    vec![[strings(&[b"path"]), vec![0, 0, 0, 15], vec![1; 28]].concat()]
}

/// The requests are not carried out, since they name real paths.
pub fn sftp(input: &[u8]) -> bool {
    let mut fields = Fields(input);
    fields.path().is_ok() && Changes::read(&mut fields).is_ok()
}
