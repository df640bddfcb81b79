//! Servers that one test has to itself, and may kill.

use crate::harness::assert_mentions;
use std::env;
use std::process::{Command, Stdio};

const PRIVATE: &str = "MORHUB_TEST_PRIVATE";

fn script(name: &str) -> Command {
    Command::new(format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR")))
}

/// The harness finds its servers in the environment, so the calling test is run again in a process with new ones.
pub fn privately(test: impl FnOnce()) {
    if env::var_os(PRIVATE).is_some() {
        return test();
    }
    let mut again = script("with-servers");
    again.arg(env::current_exe().unwrap()).arg(std::thread::current().name().unwrap());
    again.args(["--exact", "--ignored", "--nocapture"]).env(PRIVATE, "1").stderr(Stdio::inherit());
    assert_mentions(&String::from_utf8_lossy(&again.output().unwrap().stdout), &["ok. 1 passed"]);
}

#[track_caller]
fn succeed(command: &mut Command) {
    assert!(env::var_os(PRIVATE).is_some(), "other tests are using these servers");
    assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?} failed");
}

/// `action` is `kill`, `restart` or `wipe`.
#[track_caller]
pub fn order(action: &str, server: &str) {
    succeed(script("servers").args([action, &env::var("MORHUB_TEST_SERVERS").unwrap(), server]));
}

/// While it is raised, RabbitMQ reads nothing from a connection that publishes.
pub fn memory_alarm(raised: bool) {
    let mut control = Command::new(env::var("MORHUB_TEST_RABBITMQCTL").unwrap());
    succeed(control.args(["set_vm_memory_high_watermark", if raised { "0.000001" } else { "0.4" }]));
}
