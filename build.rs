//! Compiles the walkers and listers in `ebpf/` for the host, where they finish what BPF hands over.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=ebpf");
    let architecture = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("aarch64") => "aarch64",
        _ => "x86_64",
    };
    println!("cargo::rustc-env=BPF_OBJECTS=../../ebpf/objects/{architecture}");
    let mut names = Vec::new();
    for header in fs::read_dir("ebpf/runtimes")? {
        let name = header?.file_name().to_string_lossy().into_owned();
        names.extend(name.strip_suffix(".h").map(str::to_owned));
    }
    names.sort();

    let mut build = cc::Build::new();
    let mut stages = String::new();
    for name in names {
        build
            .flag("-include")
            .flag(format!("ebpf/runtimes/{name}.h"));
        stages += &format!("&{name}_stage,");
    }
    // The tests damage stacks, and an index past one array of the draft would only land in the next.
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        build
            .flag("-fsanitize=bounds")
            .flag("-fsanitize-undefined-trap-on-error");
    }
    build
        .file("ebpf/host.c")
        .include("ebpf")
        .define("RUNTIME_STAGES", stages.as_str())
        .std("gnu11")
        .flag("-fno-strict-aliasing")
        .compile("walkers");
    Ok(())
}
