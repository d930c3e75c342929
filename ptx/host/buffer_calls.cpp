// Functions that use a whole buffer of the program's, which is judged as that. They take the place of the C
// library's only if this library is preloaded.
#include <dlfcn.h>

#include <cstddef>

#include "ptx/host/page_traps.hpp"

namespace {

using conformance::ptx::page_traps::hand_over;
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
PASS_ON(read, (int file, void* to, Size bytes), (file, to, bytes), hand_over(to, bytes, true))
PASS_ON(__read_chk, (int file, void* to, Size bytes, Size room), (file, to, bytes, room),
        hand_over(to, bytes, true))
PASS_ON(pread, (int file, void* to, Size bytes, long at), (file, to, bytes, at), hand_over(to, bytes, true))
PASS_ON(pread64, (int file, void* to, Size bytes, long at), (file, to, bytes, at), hand_over(to, bytes, true))
PASS_ON(fread, (void* to, Size size, Size count, void* file), (to, size, count, file),
        hand_over(to, size* count, true))
PASS_ON(__fread_chk, (void* to, Size room, Size size, Size count, void* file), (to, room, size, count, file),
        hand_over(to, size* count, true))
PASS_ON(write, (int file, void* from, Size bytes), (file, from, bytes), hand_over(from, bytes, false))
PASS_ON(pwrite, (int file, void* from, Size bytes, long at), (file, from, bytes, at),
        hand_over(from, bytes, false))
PASS_ON(pwrite64, (int file, void* from, Size bytes, long at), (file, from, bytes, at),
        hand_over(from, bytes, false))
PASS_ON(fwrite, (void* from, Size size, Size count, void* file), (from, size, count, file),
        hand_over(from, size* count, false))
PASS_ON(writev, (int file, Piece* pieces, int count), (file, pieces, count),
        for (int i = 0; i < count; ++i) hand_over(pieces[i].start, pieces[i].bytes, false))
PASS_ON(memcmp, (void* first, void* second, Size bytes), (first, second, bytes),
        hand_over(first, bytes, false);
        hand_over(second, bytes, false))
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
