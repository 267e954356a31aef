//! Why a GPU cannot be used.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    /// The runtime is missing or cannot be used. The text has the cause and the remedy.
    #[error("{0}")]
    NoRuntime(String),
    /// HIP also reports this when it may not open the driver.
    #[error("the GPU runtime sees no GPU")]
    NoGpu,
    #[error("the GPU runtime sees other GPUs, and not this one")]
    NotVisible { visible: usize },
    #[error("the GPU is busy: another process is using it")]
    Busy,
    #[error("the GPU's memory is full")]
    OutOfMemory,
    /// In any compute mode but the default, our context could keep another process out.
    #[error("the GPU's compute mode is exclusive or prohibited")]
    Exclusive,
    /// The text names the call and its error.
    #[error("{0}")]
    Failed(String),
}
