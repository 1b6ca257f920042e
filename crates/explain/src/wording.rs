/// Words for a value that the core gives as a type.
pub trait Explain {
    /// What is wrong, as a phrase without a full stop.
    fn message(&self) -> String;

    /// What would fix it, in sentences: a command or a line of configuration wherever there is one.
    fn remedy(&self) -> String;
}
