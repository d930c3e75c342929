// The functions that hand a program's buffer straight to the system, where a closed page would be an error
// and no trap. They take the place of the C library's only if this library is preloaded.
#include <dlfcn.h>

#include <cstddef>

#include "ptx/host/page_traps.hpp"

namespace {

using conformance::ptx::page_traps::lend_to_system;
using Size = std::size_t;
using Result = long;

struct Piece {
  void* start;
  Size bytes;
};

}  // namespace

// Under other names, since the C library's headers may define these inline.
#define PASS_ON(name, parameters, arguments, ...)                                                   \
  extern "C" [[gnu::visibility("default")]] Result passing_##name parameters asm(#name);            \
  Result passing_##name parameters {                                                                \
    static auto* const next = reinterpret_cast<decltype(&passing_##name)>(dlsym(RTLD_NEXT, #name)); \
    __VA_ARGS__;                                                                                    \
    return next arguments;                                                                          \
  }

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier)
PASS_ON(read, (int file, void* to, Size bytes), (file, to, bytes), lend_to_system(to, bytes, true))
PASS_ON(__read_chk, (int file, void* to, Size bytes, Size room), (file, to, bytes, room),
        lend_to_system(to, bytes, true))
PASS_ON(pread, (int file, void* to, Size bytes, long at), (file, to, bytes, at),
        lend_to_system(to, bytes, true))
PASS_ON(pread64, (int file, void* to, Size bytes, long at), (file, to, bytes, at),
        lend_to_system(to, bytes, true))
PASS_ON(fread, (void* to, Size size, Size count, void* file), (to, size, count, file),
        lend_to_system(to, size* count, true))
PASS_ON(__fread_chk, (void* to, Size room, Size size, Size count, void* file), (to, room, size, count, file),
        lend_to_system(to, size* count, true))
PASS_ON(write, (int file, void* from, Size bytes), (file, from, bytes), lend_to_system(from, bytes, false))
PASS_ON(pwrite, (int file, void* from, Size bytes, long at), (file, from, bytes, at),
        lend_to_system(from, bytes, false))
PASS_ON(pwrite64, (int file, void* from, Size bytes, long at), (file, from, bytes, at),
        lend_to_system(from, bytes, false))
PASS_ON(fwrite, (void* from, Size size, Size count, void* file), (from, size, count, file),
        lend_to_system(from, size* count, false))
PASS_ON(writev, (int file, Piece* pieces, int count), (file, pieces, count),
        for (int i = 0; i < count; ++i) lend_to_system(pieces[i].start, pieces[i].bytes, false))
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
