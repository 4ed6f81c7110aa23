//! Reads, prints and evaluates ClassAds. Knows nothing of pools.
