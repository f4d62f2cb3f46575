//! Hints that have a core start fetching the line at an address, which may be any number.

macro_rules! prefetch {
    ($address:expr, $x86:literal, $arm:literal) => {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            std::cfg_select! {
                target_arch = "x86_64" => {
                    std::arch::asm!($x86, in(reg) $address, options(nomem, nostack, preserves_flags));
                }
                target_arch = "aarch64" => {
                    std::arch::asm!($arm, in(reg) $address, options(nomem, nostack, preserves_flags));
                }
                _ => {}
            }
        }
    };
}

/// Fetches the line.
#[inline(always)]
pub fn to_read(address: usize) {
    prefetch!(address, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
}

/// Takes the line over from other cores.
#[inline(always)]
pub fn to_write(address: usize) {
    prefetch!(address, "prefetchw [{}]", "prfm pstl1keep, [{}]");
}
