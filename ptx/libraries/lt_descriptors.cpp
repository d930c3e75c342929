#include "ptx/libraries/lt_descriptors.hpp"

#include <fmt/core.h>

#include <cstring>

namespace conformance::ptx::libraries::blas {
namespace {

template <class Name>
struct Known {
  Handles<Descriptor<Name>> created{"a descriptor was never made, or has been destroyed",
                                    Status::invalid_value};
  /// By address: those for which the program has given the room.
  std::map<const void*, Descriptor<Name>> in_place{};
};

template <class Name>
Known<Name>& known() {
  static auto* const all = new Known<Name>;
  return *all;
}

Descriptor<OfLayout> new_layout(int type, std::int64_t rows, std::int64_t columns, std::int64_t leading) {
  return {{{0, {4, type}},
           {1, {4}},
           {2, {8, rows}},
           {3, {8, columns}},
           {4, {8, leading}},
           {5, {4, 1}},
           {6, {8}},
           {7, {8, 0, "complex numbers"}},
           {8, {4}}}};
}

Descriptor<OfMatmul> new_matmul(int compute_type, int scale_type) {
  Descriptor<OfMatmul> made{{{0, {4, compute_type}},
                             {1, {4, scale_type}},
                             {5, {4, 0, "a transposed C"}},
                             {6, {4, 2, "triangular results"}},
                             {7, {4, 1}},
                             {22, {4, -1}},
                             {25, {1}},
                             {26, {4, -1}}}};
  for (const int number : {2, 3, 4, 15}) made.attributes[number] = {4};
  for (const int number : {8, 10, 11, 12, 13, 14, 38}) made.attributes[number] = {8};
  for (const int number : {17, 18, 19, 20, 21, 23, 24, 36})
    made.attributes[number] = {8, 0, "scaled matrices"};
  for (const int number : {31, 32, 33, 34, 35, 37}) made.attributes[number] = {4, 0, "scaled matrices"};
  return made;
}

Descriptor<OfPreference> new_preference() {
  Descriptor<OfPreference> made{{{0, {4}}, {1, {8}}, {3, {4, 7}}, {9, {4}}, {12, {8, -1}}}};
  for (const int alignment : {5, 6, 7, 8}) made.attributes[alignment] = {4, 256};
  return made;
}

template <class Name>
int create(void** handle, const Descriptor<Name>& made) {
  return answer([&](Device&) { give(handle, known<Name>().created.add(made)); });
}

template <class Name>
int put_in_place(const void* place, const Descriptor<Name>& made) {
  return answer([&](Device&) {
    require(place != nullptr, "the place for its result is null");
    known<Name>().in_place[place] = made;
  });
}

template <class Name>
int destroy(const void* handle) {
  return answer([&](Device&) {
    if (handle != nullptr) known<Name>().created.remove(handle);
  });
}

template <class Name>
Attribute& attribute_of(const void* handle, int number) {
  std::map<int, Attribute>& attributes = descriptor_at<Name>(handle).attributes;
  if (!attributes.contains(number)) lack(fmt::format("the attribute {}", number));
  return attributes.at(number);
}

void check_buffer(const Attribute& attribute, const void* buffer, std::size_t bytes) {
  require(buffer != nullptr, "the attribute's buffer is null");
  if (bytes != attribute.bytes)
    throw Refusal(invalid_value, fmt::format("the attribute has {} bytes, not {}", attribute.bytes, bytes));
}

template <class Name>
int set(const void* handle, int number, const void* buffer, std::size_t bytes) {
  return answer([&](Device&) {
    Attribute& attribute = attribute_of<Name>(handle, number);
    check_buffer(attribute, buffer, bytes);
    std::int64_t value = 0;
    std::memcpy(&value, buffer, bytes);
    if (bytes == 4) value = static_cast<std::int32_t>(value);
    if (attribute.lacking != nullptr && value != attribute.value) lack(attribute.lacking);
    attribute.value = value;
  });
}

template <class Name>
int get(const void* handle, int number, void* buffer, std::size_t bytes, std::size_t* written) {
  return answer([&](Device&) {
    const Attribute& attribute = attribute_of<Name>(handle, number);
    if (bytes == 0) return give(written, attribute.bytes);
    check_buffer(attribute, buffer, bytes);
    std::memcpy(buffer, &attribute.value, bytes);
    if (written != nullptr) *written = bytes;
  });
}

}  // namespace

template <class Name>
Descriptor<Name>& descriptor_at(const void* handle) {
  const auto found = known<Name>().in_place.find(handle);
  return found != known<Name>().in_place.end() ? found->second : known<Name>().created.at(handle);
}
template Descriptor<OfLayout>& descriptor_at(const void*);
template Descriptor<OfMatmul>& descriptor_at(const void*);
template Descriptor<OfPreference>& descriptor_at(const void*);

LIBRARY_API(cublasLtMatrixLayoutCreate)(void** handle, int type, std::int64_t rows, std::int64_t columns,
                                        std::int64_t leading) {
  return create(handle, new_layout(type, rows, columns, leading));
}
LIBRARY_API(cublasLtMatrixLayoutInit_internal)(void* place, std::size_t /*bytes*/, int type,
                                               std::int64_t rows, std::int64_t columns,
                                               std::int64_t leading) {
  return put_in_place(place, new_layout(type, rows, columns, leading));
}
LIBRARY_API(cublasLtMatmulDescCreate)(void** handle, int compute_type, int scale_type) {
  return create(handle, new_matmul(compute_type, scale_type));
}
LIBRARY_API(cublasLtMatmulDescInit_internal)(void* place, std::size_t /*bytes*/, int compute_type,
                                             int scale_type) {
  return put_in_place(place, new_matmul(compute_type, scale_type));
}
LIBRARY_API(cublasLtMatmulPreferenceCreate)(void** handle) { return create(handle, new_preference()); }
LIBRARY_API(cublasLtMatmulPreferenceInit_internal)(void* place) {
  return put_in_place(place, new_preference());
}

#define OF_EACH_DESCRIPTOR(prefix, Name)                                                               \
  LIBRARY_API(prefix##Destroy)(void* handle) { return destroy<Name>(handle); }                         \
  LIBRARY_API(prefix##SetAttribute)(void* handle, int number, const void* buffer, std::size_t bytes) { \
    return set<Name>(handle, number, buffer, bytes);                                                   \
  }                                                                                                    \
  LIBRARY_API(prefix##GetAttribute)(void* handle, int number, void* buffer, std::size_t bytes,         \
                                    std::size_t* written) {                                            \
    return get<Name>(handle, number, buffer, bytes, written);                                          \
  }
OF_EACH_DESCRIPTOR(cublasLtMatrixLayout, OfLayout)
OF_EACH_DESCRIPTOR(cublasLtMatmulDesc, OfMatmul)
OF_EACH_DESCRIPTOR(cublasLtMatmulPreference, OfPreference)

}  // namespace conformance::ptx::libraries::blas
