//! One file for each command: its arguments, and a `run` that gives the exit status.

pub mod cancel;
pub mod channel;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod gc;
pub mod init;
pub mod install;
pub mod lint;
pub mod logs;
pub mod ls;
pub mod merge;
pub mod message;
pub mod review;
pub mod run;
pub mod serve;
pub mod show;
pub mod ui;
pub mod uninstall;
pub mod wait;
pub mod workflow;
