// Host memory between guard pages, for every runtime.
#pragma once

#include <csignal>

#include "device/runtime/runtime.hpp"

namespace conformance {

/// Pages populated at once count against the memory that the next request finds available.
enum class Populate : std::uint8_t { at_once, on_first_use };

std::size_t host_page_bytes();
/// The least multiple of the page size that is more than `bytes`, and so never zero.
std::size_t whole_pages_above(std::size_t bytes);
/// `bytes` is a multiple of the page size. Throws OutOfMemory rather than invite the kernel's OOM killer.
Region map_host_pages(std::size_t bytes, Memory memory, Populate populate = Populate::at_once);
void unmap_host_pages(const Region& region) noexcept;

// For handlers of SIGSEGV.
/// Makes the page readable and writable. Returns whether it could.
bool open_host_page(const void* address);
/// Leaves this signal, and all later ones, to the handler `earlier`.
void pass_signal_on(int signal, const siginfo_t& info, const struct sigaction& earlier);

void write_on_host(const Span& span);
void copy_on_host(const StridedCopy& strided);
std::optional<std::size_t> compare_on_host(const Span& span);

}  // namespace conformance
