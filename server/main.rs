use std::process::ExitCode;

// glibc's own costs 8% more time, and keeps the memory of large bodies long after they have gone.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    hookledger::cli::run()
}
