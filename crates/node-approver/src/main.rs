fn main() -> std::process::ExitCode {
    node_approver::main()
}
