// What the stand-ins for CUDA's libraries share. They are written against the ABI, as the runtime's is.
#pragma once

#include "ptx/cudart/api.hpp"

/// Begins the definition of a function that returns its library's status.
#define LIBRARY_API(name) CUDA_EXPORT int name

namespace conformance::ptx::libraries {

struct LibraryStatus {
  int value;
  const char* name;
  const char* meaning = "";
};

/// Ends a call with a status and a finding.
struct Refusal : std::runtime_error {
  Refusal(LibraryStatus own_status, const std::string& cause)
      : std::runtime_error(cause), status(own_status) {}
  LibraryStatus status;
};

/// What it answers for each kind of `ApiError`.
struct Library {
  LibraryStatus invalid_handle, invalid_value, failure;
};

/// Does `work` under the device's lock, and leaves the runtime's last error alone unless the device has
/// failed.
int answer_as(const Library& library, const std::function<void(Device&)>& work);

/// For what a stand-in cannot do, such as "complex numbers".
[[noreturn]] void lack(const std::string& what);

/// Before a call reads or writes a value of the host's. Throws ApiError.
void reach_on_host(Device& device, const void* value, std::size_t bytes, bool writes);

/// For the functions named GetProperty.
void give_part_of_version(int* value, int part, const std::array<int, 3>& version);

}  // namespace conformance::ptx::libraries
