// A worker's pipes to its supervisor.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "harness/workers/protocol.hpp"

namespace conformance {

class SupervisorLink {
 public:
  /// The paths under which the supervisor holds the two pipes.
  SupervisorLink(std::string requests, std::string replies);

  /// Waits for one. Empty when the supervisor is gone.
  std::optional<std::string> next_request();
  void reply(Reply kind, const std::string& text);

 private:
  /// The implementation may close any descriptor or reuse its number. The pipe is then opened anew.
  class End {
   public:
    End(int inherited, std::string path, int mode);
    int descriptor();

   private:
    void keep(int opened);

    std::string path_;
    int mode_;
    int descriptor_ = -1;
    struct stat identity_{};
  };

  End requests_;
  End replies_;
  MessageReader reader_;
};

}  // namespace conformance
