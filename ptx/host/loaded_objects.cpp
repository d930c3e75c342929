#include "ptx/host/loaded_objects.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace conformance::ptx {

std::string_view LoadedObject::name() const {
  const std::string_view whole(path);
  return whole.substr(whole.rfind('/') + 1);
}

bool is_of_pytorch(std::string_view name) {
  return name.starts_with("libtorch_c") || name == "libtorch_python.so" || name == "libtorch_nvshmem.so";
}

bool is_of_nvidia(std::string_view name) {
  return std::ranges::any_of(std::array{"libcublas", "libcurand", "libcufft", "libcufile", "libcusparse",
                                        "libcusolver", "libcudnn", "libnccl", "libnpp", "libnv"},
                             [&](const char* start) { return name.starts_with(start); });
}

LoadedObject object_at(const void* address) {
  std::pair<std::uintptr_t, LoadedObject> search{reinterpret_cast<std::uintptr_t>(address), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(data);
        const auto holds = [&, at = wanted - object->dlpi_addr](const ElfW(Phdr) & own) {
          return own.p_type == PT_LOAD && at - own.p_vaddr < own.p_memsz;
        };
        if (std::ranges::none_of(std::span(object->dlpi_phdr, object->dlpi_phnum), holds)) return 0;
        found = {object->dlpi_name, object->dlpi_addr};
        return 1;
      },
      &search);
  return search.second;
}

void for_each_object(const std::function<void(const LoadedObject&)>& visit) {
  std::vector<LoadedObject> all;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* data) {
        static_cast<decltype(all)*>(data)->push_back({object->dlpi_name, object->dlpi_addr});
        return 0;
      },
      &all);
  std::ranges::for_each(all, visit);
}

ObjectFile::ObjectFile(const LoadedObject& object) : base_(object.base) {
  const int file = open(*object.path != 0 ? object.path : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
  const void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (start == MAP_FAILED) return;
  bytes_ = {static_cast<const char*>(start), size};
  const auto& header = *static_cast<const ElfW(Ehdr)*>(start);
  if (size >= sizeof(header) && header.e_shoff + header.e_shnum * sizeof(ElfW(Shdr)) <= size)
    sections_ = {reinterpret_cast<const ElfW(Shdr)*>(&bytes_[header.e_shoff]), header.e_shnum};
}

ObjectFile::~ObjectFile() { munmap(const_cast<char*>(bytes_.data()), bytes_.size()); }

std::span<const std::byte> ObjectFile::section(std::string_view name) const {
  for (const auto& own : sections_) {
    const auto& names = sections_[reinterpret_cast<const ElfW(Ehdr)*>(bytes_.data())->e_shstrndx];
    if (name == &bytes_[names.sh_offset + own.sh_name])
      return {reinterpret_cast<const std::byte*>(base_ + own.sh_addr), own.sh_size};
  }
  return {};
}

void ObjectFile::for_each_function(
    std::span<const std::string_view> starts,
    const std::function<void(const char*, std::span<std::byte>)>& visit) const {
  auto table = std::ranges::find(sections_, SHT_SYMTAB, &ElfW(Shdr)::sh_type);
  if (table == sections_.end()) table = std::ranges::find(sections_, SHT_DYNSYM, &ElfW(Shdr)::sh_type);
  if (table == sections_.end()) return;
  const char* const names = &bytes_[sections_[table->sh_link].sh_offset];
  for (const auto& symbol : std::span(reinterpret_cast<const ElfW(Sym)*>(&bytes_[table->sh_offset]),
                                      table->sh_size / sizeof(ElfW(Sym)))) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
    const char* const name = names + symbol.st_name;
    const auto is_its_start = [&](std::string_view own) {
      return std::strncmp(name, own.data(), own.size()) == 0;
    };
    // One that is aligned has the padding before the next.
    const std::size_t room = std::max<std::size_t>(symbol.st_size, symbol.st_value % 16 == 0 ? 16 : 0);
    if (std::ranges::any_of(starts, is_its_start))
      visit(name, {reinterpret_cast<std::byte*>(base_ + symbol.st_value), room});
  }
}

void redirect(std::span<std::byte> code, const void* to) {
#ifdef __x86_64__
  // movabs r11, to; jmp r11
  std::array<std::uint8_t, 13> jump{0x49, 0xBB, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xFF, 0xE3};
  std::memcpy(&jump[2], static_cast<const void*>(&to), sizeof(to));
#else
  // ldr x16, to; br x16
  std::array<std::uint32_t, 4> jump{0x58000050, 0xD61F0200};
  std::memcpy(&jump[2], static_cast<const void*>(&to), sizeof(to));
#endif
  if (code.size() < sizeof(jump)) return;
  const std::size_t before = reinterpret_cast<std::uintptr_t>(code.data()) % sysconf(_SC_PAGESIZE);
  if (mprotect(code.data() - before, before + sizeof(jump), PROT_READ | PROT_WRITE | PROT_EXEC) != 0) return;
  std::memcpy(code.data(), jump.data(), sizeof(jump));
  mprotect(code.data() - before, before + sizeof(jump), PROT_READ | PROT_EXEC);
  __builtin___clear_cache(reinterpret_cast<char*>(code.data()), reinterpret_cast<char*>(code.data()) + 16);
}

bool begins_with_address_in(const void* function, std::span<const std::byte> data) {
  constexpr std::size_t looked_at = 48;
  const auto* const code = static_cast<const std::uint8_t*>(function);
  const auto start = reinterpret_cast<std::uintptr_t>(data.data());
#ifdef __x86_64__
  for (const std::uint8_t* at = code; at < code + looked_at; ++at) {
    // lea with an address relative to the next instruction
    if (at[0] != 0x48 || at[1] != 0x8D || (at[2] & 0xC7) != 0x05) continue;
    std::int32_t distance = 0;
    std::memcpy(&distance, at + 3, sizeof(distance));
    if (reinterpret_cast<std::uintptr_t>(at + 7 + distance) - start < data.size()) return true;
  }
#else
  for (const std::uint8_t* at = code; at < code + looked_at; at += 4) {
    std::array<std::uint32_t, 2> words{};
    std::memcpy(words.data(), at, sizeof(words));
    // adrp, and then add
    if ((words[0] & 0x9F000000) != 0x90000000 || (words[1] & 0xFFC00000) != 0x91000000) continue;
    const std::int64_t pages =
        static_cast<std::int32_t>(((words[0] >> 5 & 0x7FFFF) << 2 | (words[0] >> 29 & 3)) << 11) >> 11;
    const std::uintptr_t page = (reinterpret_cast<std::uintptr_t>(at) & ~0xFFFUL) + (pages << 12);
    if (page + (words[1] >> 10 & 0xFFF) - start < data.size()) return true;
  }
#endif
  return false;
}

}  // namespace conformance::ptx
