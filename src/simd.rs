//! Plain loops, compiled for the instruction set at hand.

use pulp::Arch;

/// Runs `work`, which must be `#[inline(always)]`, with the target features of `arch`.
///
/// Use this, and not `Arch::dispatch`, for a closure. The bound here makes it `FnOnce` alone. Any other
/// closure is called through a shim that may not be inlined, and its loops then fall back to SSE2.
#[inline(always)]
pub(crate) fn vectorised<R>(arch: Arch, work: impl FnOnce() -> R) -> R {
    arch.dispatch(work)
}
