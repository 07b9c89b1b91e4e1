//! A scheduler and its executors, as processes on loopback.

use std::fs::{self, File};
use std::process::Child;
use std::time::{Duration, Instant};

use crate::sandbox::Sandbox;

/// It has a folder of its own, so a job's relative paths mean nothing to it.
pub struct Cluster {
    pub address: String,
    folder: Sandbox,
    /// The scheduler, and then the executors.
    processes: Vec<Child>,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster =
            Self { address: String::new(), folder: Sandbox::new(), processes: vec![] };
        cluster.spawn(&["scheduler", "--port", "0"]);
        let log = cluster.wait_for(0, "listens at ", 1);
        let address = log.split_once("listens at ").unwrap().1.lines().next().unwrap().to_owned();
        for threads in ["-Dparallelism.default=1", "-Dparallelism.default=3"] {
            cluster.spawn(&["executor", "--scheduler", &address, threads, "-Dio.tmp.dirs=."]);
        }
        cluster.wait_for(0, "has joined", 2);
        cluster.address = address;
        cluster
    }

    fn spawn(&mut self, args: &[&str]) {
        let log = File::create(self.folder.path(&self.processes.len().to_string())).unwrap();
        let mut command = self.folder.command(&[&["cluster"], args].concat());
        self.processes.push(command.stderr(log).spawn().unwrap());
    }

    pub fn log(&self, process: usize) -> String {
        fs::read_to_string(self.folder.path(&process.to_string())).unwrap()
    }

    /// The log of a process, once so many of its lines have `words`.
    pub fn wait_for(&self, process: usize, words: &str, times: usize) -> String {
        until(|| {
            Some(self.log(process))
                .filter(|it| it.matches(words).count() >= times && it.ends_with('\n'))
        })
    }

    pub fn kill(&mut self, process: usize) {
        self.processes[process].kill().unwrap();
        self.processes[process].wait().unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (0..self.processes.len()).for_each(|process| self.kill(process));
    }
}

/// The limit is only there to end a test that hangs.
#[track_caller]
pub fn until<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(300), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
