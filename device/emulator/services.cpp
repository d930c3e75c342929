#include "device/emulator/services.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <mutex>

#include "device/emulator/address_space.hpp"
#include "device/emulator/machine.hpp"
#include "device/emulator/store_watch.hpp"
#include "device/host/host_pages.hpp"

namespace conformance::emulator {
namespace {

void run_now(const std::function<void()>& work) {
  Stream& own = Stream::instance();
  // This is inside the implementation's call, but a device shares neither its view of memory nor its
  // rounding.
  const ClosedToHost nothing_closed({});
  std::fenv_t host_mode;
  std::fegetenv(&host_mode);
  std::fesetenv(FE_DFL_ENV);
  try {
    if (!own.fault) work();
  } catch (const DeviceFault& fault) {
    own.fault = fault;
  }
  std::fesetenv(&host_mode);
}

void submit(void* stream, std::function<void()> work) {
  Stream& own = Stream::instance();
  if (stream == &own) {
    own.pending.push_back(std::move(work));
    return;
  }
  if (own.sides.holds_back(stream)) return own.sides.add(stream, std::move(work));
  run_now(work);
}

/// For the host to wait for.
void drain() {
  Stream& own = Stream::instance();
  own.awaited = true;
  for (const std::function<void()>& work : std::exchange(own.pending, {})) run_now(work);
  own.late_stores.settle();
}

std::string broken_limit(const ConformanceLaunch& launch) {
  struct Limit {
    const char* name;
    std::uint64_t value, least, most;
  };
  const ConformanceDim3& block = launch.block;
  for (const Limit& limit :
       {Limit{"grid.x", launch.grid.x, 1, 0x7FFFFFFF}, Limit{"grid.y", launch.grid.y, 1, 65535},
        Limit{"grid.z", launch.grid.z, 1, 65535}, Limit{"block.x", block.x, 1, 1024},
        Limit{"block.y", block.y, 1, 1024}, Limit{"block.z", block.z, 1, 64},
        Limit{"the number of threads per block", std::uint64_t{block.x} * block.y * block.z, 1, 1024},
        Limit{"dynamic shared memory in bytes", launch.shared_bytes, 0, total_shared_limit}}) {
    if (limit.value < limit.least || limit.value > limit.most) {
      return std::string("invalid launch: ") + limit.name + " is " + std::to_string(limit.value) +
             ", and CUDA allows " + std::to_string(limit.least) + " to " + std::to_string(limit.most);
    }
  }
  return {};
}

const char* launch(const ConformanceLaunch* request) {
  const std::shared_ptr<void> arguments(request->arguments, request->release);
  static std::string refusal;
  refusal = broken_limit(*request);
  if (!refusal.empty()) return refusal.c_str();
  Stream::instance().launched_kernels.insert(request->kernel);
  submit(request->stream, [copy = *request, arguments, conditions = Stream::instance().conditions] {
    Stream& own = Stream::instance();
    own.late_stores.begin_launch(copy.early_start != 0 && copy.stream == &own);
    Machine::instance().run(copy, conditions, own.late_stores);
    // Only a kernel on the same stream lets the next start early.
    if (copy.kernel == nullptr || copy.stream != &own) own.late_stores.settle();
  });
  return nullptr;
}

// Run as a kernel, so that a bad address is reported like any other.
void memset_async(void* address, int byte, std::size_t bytes, void* stream) {
  const ConformanceLaunch request{
      sizeof(ConformanceLaunch),
      {1, 1, 1},
      {1, 1, 1},
      0,
      stream,
      [](const void* span) { write_on_host(*static_cast<const Span*>(span)); },
      [](void* span) { delete static_cast<Span*>(span); },
      new Span{
          static_cast<std::byte*>(const_cast<void*>(AddressSpace::instance().as_kernel_argument(address))),
          bytes, nullptr, static_cast<std::uint8_t>(byte)},
      nullptr,
      0};
  launch(&request);
}

int read_back(void* to, const void* from, std::size_t bytes, void* stream) {
  Stream& own = Stream::instance();
  if (stream == &own || own.sides.holds_back(stream)) {
    if (own.capturing) return 0;
    own.sides.join(stream, own.pending);
    drain();
  }
  const ClosedToHost nothing_closed({});
  std::memcpy(to, from, bytes);
  return 1;
}

void wait_for_stream(void* waiter, void* awaited) {
  Stream& own = Stream::instance();
  if (waiter == &own) return own.sides.join(awaited, own.pending);
  awaited == &own ? own.sides.fork(waiter) : own.sides.wait(waiter, awaited);
}

std::map<void*, Region> allocations;

void* allocate(std::size_t bytes) {
  const Region region = map_host_pages(whole_pages_above(bytes), Memory::device);
  std::memset(region.base, 0xFF, region.bytes);
  AddressSpace::instance().add(region);
  return allocations.emplace(region.base, region).first->first;
}

// Its addresses are never used again, so that any later access faults.
void deallocate(void* address) {
  const auto found = allocations.extract(address);
  if (found.empty()) return;
  if (Stream& own = Stream::instance(); !own.capturing) {
    own.sides.join_all(own.pending);
    drain();
  }
  madvise(address, found.mapped().bytes, MADV_DONTNEED);
  mprotect(address, found.mapped().bytes, PROT_NONE);
}

struct sigaction earlier_handler;

const char* access_of([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  return (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0 ? "write" : "read";
#else
  return "access";
#endif
}

void on_illegal_access(int signal, siginfo_t* info, void* context) {
  if (StoreWatch::let_store_through(info->si_addr, context)) return;
  if (Machine::instance().in_kernel()) Machine::instance().abort_on_access(info->si_addr, access_of(context));
  if (AddressSpace::instance().is_closed(info->si_addr)) {
    // Host code cannot be abandoned as a kernel can, so it goes on and the fault is reported after it.
    Stream::instance().touched_by_host = info->si_addr;
    AddressSpace::instance().close_to_host({});
    return;
  }
  pass_signal_on(signal, *info, earlier_handler);
}

// Kernels are built with -fsanitize=alignment, whose checks trap.
void on_trap(int signal) {
  if (Machine::instance().in_kernel()) {
    Machine::instance().abort_launch(DeviceFault::Kind::misaligned, [] {
      return "a misaligned access, or another of the compiler's traps";
    });
  }
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

Stream& Stream::instance() {
  static Stream stream;
  return stream;
}

const ConformanceEmulator& services() {
  static Machine& machine = Machine::instance();
  static const ConformanceEmulator table{
      sizeof(ConformanceEmulator),
      machine.thread(),
      4,
      launch,
      memset_async,
      [](const char* file, int line, int predicate) { return machine.barrier(file, line, predicate != 0); },
      [](std::uint32_t mask, std::uint64_t value, std::uint32_t source) {
        return machine.exchange("a warp exchange", mask, value, source);
      },
      [](const void* key, const char* name, std::size_t bytes, std::size_t alignment) {
        return machine.shared(key, name, bytes, alignment);
      },
      [](const void* address, std::size_t alignment) {
        machine.abort_launch(
            DeviceFault::Kind::misaligned,
            [&] { return "misaligned access of " + std::to_string(alignment) + " bytes"; }, address);
      },
      [] { machine.abort_launch(DeviceFault::Kind::other, [&] { return "the kernel trapped"; }); },
      read_back,
      [](const char* intrinsic, int width, std::uint32_t mask, std::uint64_t value, std::uint32_t source) {
        if (width < 1 || width > 32 || (width & (width - 1)) != 0) {
          machine.abort_launch(DeviceFault::Kind::barrier, [&] {
            return std::string(intrinsic) + " has a width of " + std::to_string(width) +
                   ", which is not a power of two up to 32";
          });
        }
        return machine.exchange(intrinsic, mask, value, source);
      },
      [](const void* pointer) { return AddressSpace::instance().as_kernel_argument(pointer); },
      [] { machine.await_predecessor(); },
      wait_for_stream,
      allocate,
      deallocate};
  return table;
}

void catch_kernel_faults() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    // A stack of its own, since the fault may be a kernel's stack running out.
    const Region region = map_host_pages(std::size_t{256} << 10, Memory::host, Populate::on_first_use);
    const stack_t stack{region.base, 0, region.bytes};
    sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_sigaction = on_illegal_access;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &action, &earlier_handler);
    action.sa_handler = on_trap;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    for (const int signal : {SIGILL, SIGTRAP}) sigaction(signal, &action, nullptr);
  });
}

}  // namespace conformance::emulator
