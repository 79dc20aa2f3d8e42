//! Every command that is running, and the detached ones that ended lately.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::{self, Exec, ProcessId, Signal};
use boxlink_protocol::os;
use nix::libc;
use nix::unistd::Pid;
use tokio::time::timeout;

use super::environment::Environment;
use super::family::Tag;
use super::launch::{Launched, launch};
use super::process::Process;
use super::spawn;
use super::stdio::{Input, Output};

/// How many detached commands are remembered after they end.
const MAX_ENDED: usize = 100;

/// How long killed commands get to be reaped at shutdown.
const KILL_PATIENCE: Duration = Duration::from_millis(200);

/// A command that has just started, with the guest's ends of its streams.
pub struct Started {
    pub process: Arc<Process>,
    pub stdin: Option<Input>,
    pub stdout: Output,
    pub stderr: Option<Output>,
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<ProcessId, Arc<Process>>,
    running: HashMap<Pid, Arc<Process>>,
    ended: VecDeque<ProcessId>,
    last_id: u32,
}

pub struct Processes {
    environment: Environment,
    /// What commands get: the server's own raised limit would break those that use `select`.
    descriptor_limit: libc::rlimit,
    table: Mutex<Table>,
}

impl Processes {
    pub fn new(environment: Environment) -> io::Result<Self> {
        let (rlim_cur, rlim_max) = os::raise_descriptor_limit()?;
        // A random start keeps an id from before a restart from naming another command.
        let last_id = u32::try_from(Token::random().0 >> 33).unwrap_or_default();
        let table = Mutex::new(Table { last_id, ..Table::default() });
        Ok(Self { environment, descriptor_limit: libc::rlimit { rlim_cur, rlim_max }, table })
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(&self, exec: &Exec) -> Result<Started, Failure> {
        let mut table = self.table();
        let tag = exec.timeout.map(|_| Tag::random());
        let Launched { pid, argv, stdio } = launch(exec, &self.environment, self.descriptor_limit, tag)?;
        table.last_id = table.last_id.wrapping_add(1);
        let command: Vec<_> = argv.iter().map(|word| word.display().to_string()).collect();
        let process = Arc::new(Process::new(ProcessId(table.last_id), pid, exec, &command, stdio.terminal));
        table.by_id.insert(process.id, process.clone());
        table.running.insert(pid, process.clone());
        if let Some((limit, tag)) = exec.timeout.zip(tag) {
            let process = process.clone();
            crate::task::spawn(async move {
                if timeout(limit, process.exit()).await.is_err() {
                    process.time_out(tag).await;
                }
            });
        }
        let output = |source| Output::new(source, process.clone());
        Ok(Started {
            stdin: stdio.stdin,
            stdout: output(stdio.stdout),
            stderr: stdio.stderr.map(output),
            process,
        })
    }

    /// Collects every child that has ended. Only the server's own commands are its children.
    pub fn reap(&self) {
        let mut table = self.table();
        while let Ok(Some((pid, exit))) = spawn::reap() {
            let Some(process) = table.running.remove(&pid) else { continue };
            process.was_reaped(exit);
            let forgotten = if process.kept.get().is_some() {
                table.ended.push_back(process.id);
                (table.ended.len() > MAX_ENDED).then(|| table.ended.pop_front()).flatten()
            } else {
                Some(process.id)
            };
            forgotten.and_then(|id| table.by_id.remove(&id));
        }
    }

    pub fn find(&self, id: ProcessId) -> Result<Arc<Process>, Failure> {
        let found = self.table().by_id.get(&id).cloned();
        found.ok_or_else(|| {
            Failure::new(format!("the box has no process {id}; `boxlink ps` lists those it has"))
        })
    }

    pub fn list(&self) -> Vec<exec::Process> {
        self.table().by_id.values().map(|process| process.describe()).collect()
    }

    /// Waits for every command, which init has told to stop, and kills those that outstay `grace`.
    pub async fn end_all(&self, grace: Duration) {
        let running: Vec<_> = self.table().running.values().cloned().collect();
        let all_ended = async || {
            for process in &running {
                process.exit().await;
            }
        };
        // An interactive shell ignores TERM, but not the loss of its terminal.
        running.iter().filter(|process| process.has_terminal).for_each(|process| process.signal(Signal::HUP));
        if timeout(grace, all_ended()).await.is_err() {
            running.iter().for_each(|process| process.signal(Signal::KILL));
            let _ = timeout(KILL_PATIENCE, all_ended()).await;
        }
    }
}
