fn main() -> std::process::ExitCode {
    ratelimit::cli::main()
}
