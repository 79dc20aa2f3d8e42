//! Requests that no honest client makes. The end-to-end tests cover the honest ones with real programs.

use russh::keys::signature::Signer;
use russh::keys::ssh_key::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;

use super::*;

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn blob(key: &PrivateKey) -> Vec<u8> {
    key.public_key().to_bytes().unwrap()
}

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts
        .iter()
        .flat_map(|part| [&u32::try_from(part.len()).unwrap().to_be_bytes(), *part].concat())
        .collect()
}

const USER: u8 = 1;
const ALLOWED_HOST: u8 = 2;
const OTHER_HOST: u8 = 3;

fn bind(claimed: u8, signer: u8, session: &[u8], forwarding: u8) -> Vec<u8> {
    let signature = Vec::try_from(Signer::<Signature>::sign(&key(signer), session)).unwrap();
    [
        vec![27],
        strings(&[b"session-bind@openssh.com", &blob(&key(claimed)), session, &signature]),
        vec![forwarding],
    ]
    .concat()
}

fn sign(data: &[u8]) -> Vec<u8> {
    [vec![13], strings(&[&blob(&key(USER)), data]), vec![0; 4]].concat()
}

fn login(session: &[u8], host: Option<u8>) -> Vec<u8> {
    let method: &[u8] = if host.is_some() { b"publickey-hostbound-v00@openssh.com" } else { b"publickey" };
    let (head, keys) =
        (strings(&[b"git", b"ssh-connection", method]), strings(&[b"ssh-ed25519", &blob(&key(USER))]));
    let host = host.map(|host| strings(&[&blob(&key(host))])).unwrap_or_default();
    [strings(&[session]), vec![50], head, vec![1], keys, host].concat()
}

/// The verdict on the last of `messages`.
fn verdict(known: &str, messages: &[Vec<u8>]) -> Result<Allowed, Refusal> {
    let settings = Settings {
        ssh_agent: AgentAccess::On,
        ssh_hosts: vec!["forge.test".parse().unwrap()],
        ..Settings::default()
    };
    let known = known.replace("KEY", &key(ALLOWED_HOST).public_key().to_openssh().unwrap());
    let mut filter = Filter::default();
    let judge = |message: &Vec<u8>| {
        filter.judge(Request::parse(message).unwrap(), &settings, || Ok(KnownHosts::parse(&known)))
    };
    messages.iter().map(judge).collect::<Vec<_>>().pop().unwrap()
}

#[test]
fn a_login_needs_a_verified_bind_of_its_own_session() {
    let honest = bind(ALLOWED_HOST, ALLOWED_HOST, b"one", 0);
    let request = sign(&login(b"one", None));
    for method in [None, Some(ALLOWED_HOST)] {
        let allowed = verdict("forge.test KEY", &[honest.clone(), sign(&login(b"one", method))]);
        assert!(matches!(allowed, Ok(Allowed::Login { .. })));
    }
    let unbound = [
        vec![request.clone()],
        vec![bind(ALLOWED_HOST, OTHER_HOST, b"one", 0), request.clone()],
        vec![bind(ALLOWED_HOST, ALLOWED_HOST, b"one", 1), request.clone()],
        vec![honest.clone(), sign(&login(b"two", None))],
        vec![honest.clone(), bind(OTHER_HOST, OTHER_HOST, b"two", 0), sign(&login(b"two", None))],
        vec![honest.clone(), sign(&login(b"one", Some(OTHER_HOST)))],
    ];
    for messages in unbound {
        assert_eq!(verdict("forge.test KEY", &messages), Err(Refusal::UnboundLogin));
    }
    let padded = sign(&[login(b"one", None), vec![0]].concat());
    assert_eq!(verdict("forge.test KEY", &[honest, padded]), Err(Refusal::UnknownPurpose));
}

#[test]
fn known_hosts_are_read_as_openssh_reads_them_however_they_were_saved() {
    let messages = [bind(ALLOWED_HOST, ALLOWED_HOST, b"one", 0), sign(&login(b"one", None))];
    for known in ["forge.test KEY\r\n", "junk\n  other,FORGE.test\tKEY a comment", "*.test KEY"] {
        assert!(verdict(known, &messages).is_ok(), "{known:?}");
    }
    let refusing = [
        "other.test KEY",
        "[forge.test]:2222 KEY",
        "*.test,!forge.test KEY",
        "#,forge.test KEY",
        "@cert-authority forge.test KEY",
        "forge.test KEY\n@revoked * KEY",
    ];
    for known in refusing {
        assert!(matches!(verdict(known, &messages), Err(Refusal::HostNotAllowed(_))), "{known:?}");
    }
}

#[test]
fn only_a_well_formed_git_signature_passes_without_a_bind() {
    let signature = |namespace: &[u8], digest: &[u8]| {
        sign(&[b"SSHSIG".to_vec(), strings(&[namespace, b"", b"sha512", digest])].concat())
    };
    assert!(matches!(verdict("", &[signature(b"git", &[0; 64])]), Ok(Allowed::Commit { .. })));
    assert_eq!(verdict("", &[signature(b"file", &[0; 64])]), Err(Refusal::WrongNamespace("file".into())));
    assert_eq!(verdict("", &[signature(b"git", &[0; 65])]), Err(Refusal::UnknownPurpose));
    assert_eq!(verdict("", &[sign(b"anything")]), Err(Refusal::UnknownPurpose));
}

#[test]
fn every_other_message_type_is_refused() {
    for kind in (0..=u8::MAX).filter(|kind| ![11, 13].contains(kind)) {
        assert!(matches!(verdict("", &[vec![kind]]), Err(Refusal::Forbidden(_))), "type {kind}");
    }
}
