//! libFuzzer's entry points. `scripts/fuzz` starts this in the folder of the target that it names.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use stockade_fuzz::{Target, mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    Target::named(&name).expect("FUZZ_TARGET names a target")
});
static WORDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| TARGET.words());

fn write_seeds_and_dictionary() -> std::io::Result<()> {
    fs::create_dir_all("corpus")?;
    for (number, seed) in TARGET.seeds().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed)?;
    }
    let spelled = |word: &[u8]| String::from_iter(word.iter().map(|it| format!("\\x{it:02x}")));
    let lines = WORDS.iter().map(|word| format!("\"{}\"\n", spelled(word)));
    fs::write("dictionary", String::from_iter(lines))
}

/// libFuzzer's hook aborts on any panic, but the terminal expects vt100's and recovers from them.
fn let_vt100_unwind() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_none_or(|place| !place.file().contains("/vt100-")) {
            abort(panic);
        }
    }));
}

fn prepare() {
    let_vt100_unwind();
    write_seeds_and_dictionary().expect("this folder is writable");
}

fuzz_target!(
    init: prepare(),
    |bytes: &[u8]| TARGET.run(bytes)
);

fuzz_mutator!(|buffer: &mut [u8], size: usize, limit: usize, seed: u32| {
    let changed = seed.is_multiple_of(2).then(|| mutate::json(&buffer[..size], &WORDS, seed));
    match changed.flatten().filter(|changed| changed.len() <= limit) {
        Some(changed) => {
            buffer[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(buffer, size, limit),
    }
});
