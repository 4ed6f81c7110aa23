//! The real binary against real HTCondor daemons. `scripts/live` provides them and runs these
//! tests, which are ignored otherwise. Each test starts a pool of its own.

mod harness;

mod busy;
mod crash;
mod doctor;
mod faults;
mod init;
mod mends;
mod node_file;
mod release_1;
mod reshape;
mod restart;

mod observe;
