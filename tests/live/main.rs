//! The real binary against real HTCondor daemons. `scripts/live` provides them and runs these
//! tests, which are ignored otherwise. Each test starts a pool of its own.

mod harness;

mod admin;
mod admission;
mod backfill;
mod busy;
mod checkpoints;
mod crash;
mod devices;
mod doctor;
mod enrolling;
mod faults;
mod init;
mod matching;
mod mends;
mod node_file;
mod observe;
mod odd_jobs;
mod offers;
mod overlay;
mod preemption;
mod quotas;
mod record;
mod release_1;
mod reservations;
mod reshape;
mod resources;
mod restart;
