use super::*;

const NODE: Size = Size::new(16, 65536, 2);

fn import(text: &str) -> Result<Vec<Imported>, String> {
    import_on(Hardware::of(NODE, &Ad::default()), text)
}

fn import_on(node: Hardware, text: &str) -> Result<Vec<Imported>, String> {
    let mut types = SlotTypes::default();
    types.add("site.conf", text).and_then(|()| types.on(node)).map_err(|error| error.to_string())
}

/// Cores, megabytes, GPUs and count.
fn layout(text: &str) -> Vec<[u64; 4]> {
    let row = |kind: &Imported| {
        let [cpus, memory, gpus] = kind.size.amounts();
        [cpus, memory, gpus, kind.count.into()]
    };
    import(text).unwrap().iter().map(row).collect()
}

#[test]
fn every_spelling_gives_the_startds_sizes() {
    for (spelling, [cpus, memory, gpus]) in [
        ("cpus=1, ram=256", [1, 256, 1]),
        ("c=1/2, m=50%", [8, 32768, 1]),
        ("cpus=8 mem=10%", [8, 6553, 1]),
        ("cpus=1, disk=auto, 50%", [1, 32768, 1]),
        ("mem=6.25%", [8, 4096, 1]),
        ("cpus=1, mem=300 # small", [1, 300, 1]),
        ("1/4", [4, 16384, 0]),
        ("auto", [8, 32768, 1]),
        ("cpus=2, gpus=1", [2, 32768, 1]),
        ("cpus = 2 , memory = 4GB, gpus=1 : Capability >= 8.0, swap=1%", [2, 4096, 1]),
        ("cpus=1%, mem=100, gpus=0, licences=2", [1, 100, 0]),
        // Beside a comma, a space separates nothing, and only the first number is read.
        ("cpus=2 mem=256, disk=1%", [2, 32768, 1]),
        ("cpus=1/8  ram=1/4096, swap=1/4096", [2, 32768, 1]),
        ("cpus=25 mem=10%, gpus=0", [4, 32768, 0]),
        ("cpus=1, mem=2 gpus=0", [1, 2048, 1]),
        ("cpus=2*2, mem=1.5g", [2, 1024, 1]),
    ] {
        for (kind, count) in [
            ("SLOT_TYPE_1", "NUM_SLOTS_TYPE_1"),
            ("VIRTUAL_MACHINE_TYPE_1", "NUM_VIRTUAL_MACHINES_TYPE_1"),
        ] {
            let text = format!("{kind} = {spelling}\n{count} = 2\n");
            for text in [text.to_lowercase(), text.to_uppercase().replace('\n', "\r\n"), text] {
                assert_eq!(layout(&text), [[cpus, memory, gpus, 2]], "{text}");
            }
        }
    }
}

#[test]
fn before_25_4_spaces_separate_beside_commas_and_memory_has_no_unit() {
    let sizes = |version: &str, spelling: &str| {
        let mut ad = Ad::default();
        ad.set("CondorVersion", format!("$CondorVersion: {version} $").as_str());
        let text = format!("SLOT_TYPE_1 = {spelling}\nNUM_SLOTS_TYPE_1 = 1");
        import_on(Hardware::of(NODE, &ad), &text).map(|types| types[0].size.amounts())
    };
    for (spelling, old, new) in [
        ("cpus=1/8  ram=1/4096, swap=1/4096", [2, 16, 2], [2, 65536, 2]),
        ("cpus=1, mem=4GB", [1, 4, 2], [1, 4096, 2]),
    ] {
        assert_eq!([sizes("25.3.1", spelling), sizes("25.4.0", spelling)], [Ok(old), Ok(new)]);
    }
    let error = sizes("23.9.6", "cpus = 1, mem = 256").unwrap_err();
    assert!(error.contains("before HTCondor 25.4.0, a space ends a setting"), "{error}");
}

#[test]
fn auto_divides_what_the_stated_types_leave() {
    let text = "SLOT_TYPE_1 = cpus=4, mem=50%, gpus=2\nNUM_SLOTS_TYPE_1 = 1\nNUM_SLOTS_TYPE_2 = 4";
    assert_eq!(layout(text), [[4, 32768, 2, 1], [3, 8192, 0, 4]]);
}

#[test]
fn auto_memory_beside_types_that_take_it_all_is_refused() {
    for count in [0, 1] {
        let error = import(&format!(
            "SLOT_TYPE_1 = cpus=1, mem=50%\nNUM_SLOTS_TYPE_1 = 2\n\
             SLOT_TYPE_2 = cpus=1, mem=auto\nNUM_SLOTS_TYPE_2 = {count}"
        ));
        let error = error.unwrap_err();
        assert!(error.starts_with("site.conf:3:1: this type's memory is `auto`"), "{error}");
    }
}

#[test]
fn macros_continuations_and_blocks_are_read() {
    let text = "\
        BIG = 8\n\
        HALF = $(DETECTED_MEMORY) / 2\n\
        SLOT_TYPE_1 = cpus=$(big), \\\n# a comment\n  mem=$INT(HALF)\n\
        SLOT_TYPE_1 = $(SLOT_TYPE_1), gpus=$(UNSET:2)\n\
        NUM_SLOTS_TYPE_1 = 1\n\
        SLOT_TYPE_2 @=end\n cpus = 1\n memory = 1024\n@end\n\
        STARTD.NUM_SLOTS_TYPE_2 = $(NUM_CPUS) - $(BIG)\n\
        NUM_SLOTS_TYPE_2 = 1\n\
        # SLOT_TYPE_3 = 100%\n\
        SLOT_TYPE_4 = 100%\nNUM_SLOTS_TYPE_4 = 1\nSLOT_TYPE_4_BACKFILL = true\n\
        if defined X\n START = false\nendif\n";
    assert_eq!(layout(text), [[8, 32768, 2, 1], [1, 1024, 0, 8]]);
}

#[test]
fn the_detected_macros_give_the_hardware_where_the_totals_are_doubled() {
    let node = Hardware { total: NODE, detected: Size::new(8, 32768, 2), dialect: Dialect::New };
    for (totals, count) in [
        ("", "$(DETECTED_CORES)"),
        ("", "$(NUM_CPUS) / 2"),
        ("NUM_CPUS = $(NUM_CPUS) * 2", "$(NUM_CPUS) / 2"),
        // Macros are text, so this is 8 + 8 / 2 - 4.
        ("NUM_CPUS = $(DETECTED_CPUS) + 8", "$(NUM_CPUS) / 2 - 4"),
    ] {
        let text = format!(
            "{totals}\nSLOT_TYPE_1 = cpus=1\nNUM_SLOTS_TYPE_1 = {count}\n\
             SLOT_TYPE_2 = cpus=$(DETECTED_CORES), mem=$(DETECTED_MEMORY), gpus=2\n\
             NUM_SLOTS_TYPE_2 = 1"
        );
        let types = import_on(node, &text).unwrap();
        let types = Vec::from_iter(types.iter().map(|it| (it.size, it.count)));
        assert_eq!(types, [(Size::new(1, 4096, 0), 8), (node.detected, 1)], "{text}");
    }
}

#[test]
fn a_partitionable_type_is_marked() {
    for text in [
        "use FEATURE : PartitionableSlot(2, 50%)",
        "SLOT_TYPE_1 = 50%\nNUM_SLOTS_TYPE_1 = 1\nSLOT_TYPE_1_PARTITIONABLE = True",
    ] {
        let size = Size::new(8, 32768, 1);
        assert_eq!(import(text).unwrap(), [Imported { size, count: 1, partitionable: true }]);
    }
}

#[test]
fn what_cannot_be_known_is_refused_at_its_line() {
    for (text, cause) in [
        ("SLOT_TYPE_1 = cpus = 1", "a space ends a setting"),
        ("SLOT_TYPE_1 = cpus=auto mem=256, disk=1%", "cannot read `cpus=auto mem=256`"),
        ("SLOT_TYPE_1 = cpus=1, mem=-5", "cannot read `mem=-5`"),
        ("SLOT_TYPE_1 = 4", "cannot read `4`"),
        ("SLOT_TYPE_1 = 1/0", "cannot read `1/0`"),
        ("SLOT_TYPE_1 cpus", "no `=`"),
        ("SLOT_TYPE_1 = mem=$(ELSEWHERE)", "`ELSEWHERE` is not set"),
        ("SLOT_TYPE_1 = mem=$ENV(M)", "cannot expand"),
        ("SLOT_TYPE_1 = $(A)\nA = $(B)$(B)\nB = $(A)$(A)", "never finish"),
        ("SLOT_TYPE_1 = cpus=$(A)\nif version > 9\nA = 1\nendif", "depends on an `if`"),
        ("NUM_SLOTS_TYPE_1 = many", "not a number of slots"),
        ("SLOT_TYPE_1 = 1/4\nNUM_SLOTS_TYPE_1 = 5", "do not fit a node of 16 cores"),
    ] {
        let error = import(text).unwrap_err();
        assert!(error.starts_with("site.conf:1:1: ") && error.contains(cause), "{error}");
    }
}
