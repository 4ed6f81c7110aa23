fn main() -> std::process::ExitCode {
    slotwright::main()
}
