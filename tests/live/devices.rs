//! Config for nodes that have more than cores and memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::Pool;

pub const LARGE_GPUS: [&str; 2] = ["GPU-aaaa0001", "GPU-aaaa0002"];
pub const SMALL_GPUS: [&str; 2] = ["GPU-bbbb0001", "GPU-bbbb0002"];

/// Submit lines that only one kind of GPU meets.
pub const ONLY_LARGE: &str = "require_gpus = Capability >= 8.0";
pub const ONLY_SMALL: &str = "require_gpus = Capability < 8.0";

/// A second partitionable slot, whose jobs are evicted when the first needs their room.
pub const BACKFILL_SLOT: &str = "
use FEATURE : PartitionableSlot(1)
SLOT_TYPE_1_START = ($(START)) && TARGET.BackfillJob =!= true
SLOT_TYPE_2_BACKFILL = true
use FEATURE : PartitionableSlot(2)
SLOT_TYPE_2_PREEMPT = size(ResourceConflict ?: \"\") > 0
SLOT_TYPE_2_START = TARGET.BackfillJob =?= true
";

/// A startd gives a job the first of its free GPUs that suits.
#[derive(Clone, Copy, Debug)]
pub enum GpuOrder {
    LargeFirst,
    SmallFirst,
}

impl Pool {
    /// The config that gives a node the large and the small GPUs.
    pub fn gpus(&self, order: GpuOrder) -> String {
        let large = r#"Capability=8.0; DeviceName="NVIDIA A100"; GlobalMemoryMb=81000"#;
        let small = r#"Capability=7.5; DeviceName="Tesla T4"; GlobalMemoryMb=15000"#;
        let mut kinds = [LARGE_GPUS.map(|id| (id, large)), SMALL_GPUS.map(|id| (id, small))];
        if let GpuOrder::SmallFirst = order {
            kinds.reverse();
        }
        let all = kinds.concat();
        let ids = Vec::from_iter(all.iter().map(|(id, _)| *id)).join(", ");
        let ad = |(id, kind): &(&str, &str)| {
            format!("{}=[ id=\"{id}\"; {kind}; ]\n", id.replace('-', "_"))
        };
        let script = format!(
            "#!/bin/sh\ncat <<END\nDetectedGPUs=\"{ids}\"\n\
             Common=[ DriverVersion=12.4; MaxSupportedVersion=12040; ]\n{}END\n",
            all.iter().map(ad).collect::<String>()
        );
        let file = self.path(&format!("gpus-{order:?}"));
        // A node that has already been started may be running it.
        if !file.exists() {
            fs::write(&file, script).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        }
        format!("MACHINE_RESOURCE_INVENTORY_GPUs = {}\n", file.display())
    }
}
