// Watches one launch, and makes a recording of it.
#pragma once

#include "ptx/device/recording.hpp"

namespace conformance::ptx {

class Recorder {
 public:
  /// It gives up on a launch that reaches pages of more than `most_bytes`.
  Recorder(const Launch& launch, std::uint64_t most_bytes);

  /// The launch must run on one core.
  void watch(Watchers& watchers);
  /// Empty if the launch cannot be replayed.
  std::optional<Recording> finish() const;

 private:
  class Listener;
  static constexpr std::uint64_t page_bytes = 4096;

  /// The accesses of one kind by one line of source to one area. They are known by their places, from 1.
  struct Toucher {
    const Instruction* instruction;
    Use use;
    bool is_strong;
  };
  using Marks = std::array<std::uint16_t, page_bytes>;
  struct Page {
    /// As the launch found them.
    std::array<std::byte, page_bytes> values, differences;
    /// By byte: the toucher that `StreamRaces` would remember, or 0.
    Marks writers, readers;
  };
  using Pages = std::vector<std::unique_ptr<Page>>;
  /// Of an instruction's last access.
  struct Memo {
    const Area* area = nullptr;
    Use use = Use::read;
    std::uint16_t toucher = 0;
    Pages* pages = nullptr;
  };

  void note(const Access& access, const Reach& reach);
  Memo memo_for(const Access& access, Area& area);
  void mark(Area& area, const Memo& memo, std::uint64_t offset, std::uint64_t bytes);
  Recording::Part part_of(const Area& area, const Pages& pages) const;

  const Launch& launch_;
  std::uint64_t pages_left_;
  bool is_spoilt_ = false;
  bool releases_successor_ = false;
  std::map<const Area*, Pages> pages_;
  std::vector<Toucher> touchers_{Toucher{}};
  std::map<std::tuple<const Area*, Place, Use, Stamp::Kind, bool, bool>, std::uint16_t> numbers_;
  /// By instruction.
  std::vector<Memo> memos_;
};

}  // namespace conformance::ptx
