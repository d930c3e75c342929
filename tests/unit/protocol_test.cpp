#include "harness/workers/protocol.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "harness/support/process.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

class Messages : public testing::Test {
 protected:
  Messages() { fcntl(pipe_.read_end.get(), F_SETFL, O_NONBLOCK); }

  std::optional<std::string> after(std::string_view bytes) {
    EXPECT_EQ(write(pipe_.write_end.get(), bytes.data(), bytes.size()), std::ssize(bytes));
    return reader_.next(pipe_.read_end.get());
  }

 private:
  Pipe pipe_;
  MessageReader reader_;
};

TEST_F(Messages, ArriveWholeWhateverTheirBytes) {
  const std::string message("a\n\0\xFF", 4);
  const std::string bytes = framed(message);
  for (const char& byte : std::string_view(bytes).substr(0, bytes.size() - 1))
    EXPECT_FALSE(after({&byte, 1}));
  EXPECT_EQ(after(bytes.back() + framed("next")), message);
  EXPECT_EQ(after(""), "next");
}

TEST_F(Messages, StrayBytesAreNotTakenForALength) { EXPECT_EQ(after("oops\n" + framed("reply")), ""); }

TEST(Request, KeepsAPathThatIsNotUtf8) {
  Case sent = case_of("sigmoid", R"("inputs": {"X": {"dtype": "f32", "shape": [1], "values": [1]}})");
  sent.file = "/caf\xE9\n/cases.json";
  const Request request = decode_request(encode_request(sent, CaseMode::locating, "repeat"));
  EXPECT_EQ(request.item.file, sent.file);
  EXPECT_EQ(request.mode, CaseMode::locating);
  EXPECT_EQ(request.left_out, "repeat");
}

}  // namespace
}  // namespace conformance
