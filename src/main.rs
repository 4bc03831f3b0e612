//! The `dualgp` command. It lives in the library, so that the Python package can run it too.

fn main() -> std::process::ExitCode {
    if dualgp::cli::drivers_would_chatter() {
        // SAFETY: no other thread has been started, so none can be reading the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    dualgp::cli::run(std::env::args_os()).into()
}
