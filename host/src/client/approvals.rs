//! Answers requests, and manages the access that boxes have.

use super::{Client, Connection, Sandbox};
use crate::Result;
use crate::approvals::{Access, Answer, Approvals};
use crate::rpc::{ApprovalCall, Call, Surroundings};

/// The queue as it is now, and then each time that it changes.
#[derive(Debug)]
pub struct Watch(Connection);

impl Watch {
    fn receive(&mut self) -> Result<Approvals> {
        let (queue, count): (Approvals, usize) = self.0.receive()?;
        Ok(Approvals { requests: (0..count).map(|_| self.0.receive()).collect::<Result<_>>()?, ..queue })
    }
}

impl Iterator for Watch {
    type Item = Result<Approvals>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.receive())
    }
}

impl Client {
    /// What waits for an answer, and what has been granted.
    pub fn approvals(&self) -> Result<Approvals> {
        self.watch_approvals()?.receive()
    }

    /// Follows the queue.
    pub fn watch_approvals(&self) -> Result<Watch> {
        self.call(Call::Approvals(ApprovalCall::Watch), &[]).map(Watch)
    }

    /// Answers a request.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<()> {
        self.call(Call::Approvals(ApprovalCall::Answer(id.into(), answer)), &[])?.receive()
    }

    /// Takes a grant back, with effect on open connections too.
    pub fn revoke(&self, id: &str) -> Result<()> {
        self.call(Call::Approvals(ApprovalCall::Revoke(id.into())), &[])?.receive()
    }

    /// Refuses everything that needs an answer or a grant, or stops doing so. Grants are kept.
    pub fn pause_approvals(&self, paused: bool) -> Result<()> {
        self.call(Call::Approvals(ApprovalCall::Pause(paused)), &[])?.receive()
    }

    /// Tries each credential that one box, or a box with no overrides, would get.
    pub fn access(&self, scope: Option<&Sandbox>) -> Result<Access> {
        self.call(Call::Access(scope.map(Sandbox::bound).transpose()?, Surroundings::here()), &[])?.receive()
    }

    /// Puts a secret in the system's keychain. `name` is a forge's host or an API key's variable.
    pub fn store_key(&self, scope: Option<&Sandbox>, name: &str, secret: &str) -> Result<()> {
        let (scope, caller) = (scope.map(Sandbox::bound).transpose()?, Surroundings::here());
        self.call(Call::StoreKey { scope, name: name.into(), secret: secret.into(), caller }, &[])?.receive()
    }
}
