//! Slotwright makes room for starved jobs in an HTCondor pool, without evicting any.
#![allow(dead_code, unused_imports)]

mod classad;

mod solve;

mod units;
