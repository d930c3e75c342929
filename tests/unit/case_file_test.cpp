#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "harness/workers/protocol.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

constexpr std::string_view valid = R"({
  "format": 1,
  "op": "rms_norm",
  "cases": [{
    "name": "t",
    "matrix": {"T": ["float16", "bfloat16"], "rows": [1, 4]},
    "attrs": {"epsilon": 1e-6},
    "inputs": {
      "X": {"dtype": "$T", "shape": ["$rows", 2], "fill": {"uniform": [-3, 3]}},
      "scale": {"dtype": "$T", "shape": [2], "values": [1, "nan"]}
    },
    "outputs": ["Y"]
  }]
})";

std::string edited(std::string_view from, std::string_view to, std::string text = std::string(valid)) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Everything that decides what the cases do.
std::string meaning_of(std::string_view text) {
  std::string meaning;
  for (const Case& item : load_case_text(text, "f.json")) {
    meaning += item.id;
    for (const auto& [name, tensor] : item.generate_inputs(0)) {
      meaning += std::string(name_of(tensor.dtype)) + to_text(tensor.shape);
      for (const double x : numbers_in(tensor)) meaning += number_text(x) + " ";
    }
  }
  return meaning;
}

TEST(CaseFile, IdsFollowTheAxesInFileOrder) {
  const std::vector<Case> cases = load_case_text(valid, "f.json");
  ASSERT_EQ(cases.size(), 4U);
  EXPECT_EQ(cases[1].id, "rms_norm/t/T=float16,rows=4");
  EXPECT_EQ(cases[2].id, "rms_norm/t/T=bfloat16,rows=1");
  EXPECT_EQ(std::get<double>(cases[0].nodes[0].attributes.at("epsilon")), double{1e-6F});
}

TEST(CaseFile, OpensAsPeopleSaveIt) {
  std::string utf16 = "\xFF\xFE";
  std::string big_endian = "\xFE\xFF";
  for (const char c : valid) {
    utf16 += std::string{c, '\0'};
    big_endian += std::string{'\0', c};
  }
  for (const std::string& text :
       {"\xEF\xBB\xBF" + std::string(valid), utf16, utf16 + "\n", big_endian, edited("\n", "\r"),
        edited("{\n", "{ /* \" // \xE9 */\n"), std::string(valid) + "// no newline", edited("\n", "\r\n"),
        edited("\n", " // \"note\", ]\r"), edited("{\n", "{ /* a\n b */\n"), edited("]", ", ]"),
        edited("}", ", /* c */ }"), edited("\"nan\"", "NaN"), edited("[2]", "[2.0]"),
        edited("[1, 4]", "[1.0, 4e0]"), edited("[\"$rows\", 2]", "[\"($rows + 3) * 2 / 2 - 3\", 2]"),
        edited("[1, \"nan\"]", "[[\"0x3C00\", \"NAN\"]]",
               edited("[\"float16\", \"bfloat16\"]", "[\"float16\"]"))}) {
    const std::string meaning = meaning_of(text);
    EXPECT_EQ(meaning, text.find("0x3C00") == std::string::npos ? meaning_of(valid)
                                                                : meaning_of(valid).substr(0, meaning.size()))
        << text;
  }
  for (const char* name : {"fp16", "half", "FLOAT16", "torch.float16"}) {
    EXPECT_EQ(load_case_text(edited("\"float16\"", "\"" + std::string(name) + "\""), "f.json")[0].dtype,
              DType::float16);
  }
}

TEST(CaseFile, ErrorsAreOnTheirLineHoweverItIsSaved) {
  using namespace std::string_literals;
  for (const char* ending : {"\n", "\r\n", "\r"}) {
    for (const auto& [mistake, cause] : std::vector<std::pair<std::string, const char*>>{
             {"\"fil\"", "did you mean \"fill\""}, {"/* fill", "missing closing"}, {"\0"s, "NUL byte"}}) {
      const std::string commented = edited("\"op\"", "/* two\nlines */ // and one\n\"op\"");
      const std::string text = edited("\n", ending, edited("\"fill\"", mistake, commented));
      const std::string message = error_of([&] { load_case_text(text, "f.json"); });
      EXPECT_TRUE(message.starts_with("f.json:11:") && message.find(cause) != std::string::npos) << message;
    }
  }
}

TEST(CaseFile, DecodesUtf16OrSaysThatItIsNot) {
  using namespace std::string_view_literals;
  EXPECT_EQ(parse_json("\xFF\xFE\"\0\xAC\x20\x3D\xD8\x00\xDE\"\0"sv).as_string("it"), "€😀");
  const std::string message = error_of([] { load_case_text("\xFF\xFE\"\0\x3D\xD8\"\0"sv, "f.json"); });
  EXPECT_NE(message.find("starts like UTF-16"), std::string::npos) << message;
}

TEST(CaseFile, KeepsSignedZerosInfinitiesAndInt64OnTheWayToAWorker) {
  const Case sent = case_of("add", R"("expect": "reject", "description": "é\n\"$", "inputs": {
      "A": {"dtype": "f32", "shape": [4], "values": [-0, -0.0, -Infinity, 1e-45]},
      "B": {"dtype": "int64", "shape": [2], "values": [9223372036854775807, -9007199254740993]}})");
  const Case received = decode_request(encode_request(sent, CaseMode::locating)).item;
  const Tensors inputs = received.generate_inputs(0);
  EXPECT_EQ(received.description, "é\n\"$");
  for (const auto& [index, bits] :
       std::map<int, std::uint64_t>{{0, 0x80000000}, {1, 0x80000000}, {2, 0xFF800000}, {3, 1}}) {
    EXPECT_EQ(inputs.at("A").bits_at(index), bits);
  }
  EXPECT_EQ(inputs.at("B").bits_at(0), 0x7FFFFFFFFFFFFFFFU);
  EXPECT_EQ(static_cast<std::int64_t>(inputs.at("B").bits_at(1)), -9007199254740993);
}

TEST(CaseFile, MistakesGetFileLineCauseAndNearestName) {
  struct Mistake {
    const char *from, *to, *place, *cause;
  };
  for (const Mistake& mistake : std::vector<Mistake>{
           {"\"outputs\"", "\"ouputs\"", "f.json:12:", "did you mean \"outputs\""},
           {"\"fill\"", "\"fil\"", "f.json:9:", "did you mean \"fill\""},
           {"\"uniform\"", "\"unifrom\"", "f.json:9:", "did you mean \"uniform\""},
           {"\"epsilon\"", "\"eps\"", "f.json:7:", "attribute of rms_norm"},
           {"\"scale\"", "\"Scale\"", "f.json:10:", "did you mean \"scale\""},
           {"[\"Y\"]", "[\"y\"]", "f.json:12:", "did you mean \"Y\""},
           {"rms_norm", "rmsnorm", "f.json:3:", "did you mean \"rms_norm\""},
           {"\"bfloat16\"", "\"bflaot16\"", "f.json:6:", "did you mean \"bfloat16\""},
           {"$rows", "$row", "f.json:9:", "did you mean \"$rows\""},
           {"\"attrs\"", "\"name\"", "f.json:7:", "duplicate key \"name\", first used on line 5"},
           {"[1, \"nan\"]", "[1, 2, 3]", "f.json:10:", "lists 3 elements, but the shape has 2"},
           {"\"nan\"", "null", "f.json:10:", "must be a number"},
           {"[2]", "[2.5]", "f.json:10:", "whole number"},
           {"[2]", "[-2]", "f.json:10:", "cannot be -2"},
           {"[1, 4]", "[]", "f.json:6:", "at least one value"},
           {"\"$rows\", 2]", "\"$rows\", 3]", "f.json:4:", "rms_norm refuses this call"},
           {"\"outputs\"", "\"expect\": \"reject\", \"outputs\"", "f.json:4:", "rms_norm accepts this call"},
           {"\"outputs\"", "\"expect\": \"rejected\", \"outputs\"", "f.json:12:", "did you mean \"reject\""},
           {"\"outputs\"", "\"expected\": {\"Z\": {}}, \"outputs\"", "f.json:12:", "did you mean \"Y\""},
           {"\"outputs\"", "\"let\": {\"rwos\": 1}, \"outputs\"", "f.json:12:", "never uses"},
           {"[1, 4]", "[\"$rows\"]", "f.json:6:", "in terms of itself"},
           {"\"format\": 1", "\"format\": 2", "f.json:2:", "format 2 is not known"},
           {"1e-6},", "1e-6}", "f.json:8:", "not valid JSON"},
           {"\"$rows\", 2]", "4000000000, 4000000000]", "f.json:9:", "limit of 2^40 elements"},
           {"[-3, 3]}", "[-3, 3]}, \"patches\": [{\"at\": [1, 0], \"value\": 1}]",
            "f.json:9:", "index 1 is outside an extent of 1"}}) {
    const std::string message = error_of([&] { load_case_text(edited(mistake.from, mistake.to), "f.json"); });
    EXPECT_TRUE(message.starts_with(mistake.place) && message.find(mistake.cause) != std::string::npos)
        << mistake.to << ": " << message;
  }
}

TEST(CaseFile, LimitsRefuseQuickly) {
  const auto refuses = [](const std::string& text, const char* cause) {
    EXPECT_NE(error_of([&] { load_case_text(text, "f.json"); }).find(cause), std::string::npos) << cause;
  };
  refuses(std::string(1'000'000, '['), "nested more than 64");
  std::string axes;
  std::string doubling = R"("let": {"v0": [1, 1, 1, 1, 1, 1, 1, 1])";
  for (int i = 0; i < 15; ++i) {
    axes += "\"a" + std::to_string(i) + "\": [1, 2, 3], ";
    const std::string earlier = "\"$v" + std::to_string(i) + "\"";
    doubling += edited("@", earlier, ", \"v" + std::to_string(i + 1) + "\": [@, @, @, @, @, @]");
  }
  refuses(edited("\"rows\":", axes + "\"rows\":"), "at most 10000 cases");
  refuses(edited("[1, \"nan\"]", "\"$v14\"", edited("\"attrs\"", doubling + "}, \"attrs\"")),
          "at most 4000000 values");
  EXPECT_NE(error_of([] { load_cases({"/dev/zero"}); }).find("at most 16 MiB"), std::string::npos);
}

TEST(CaseFile, DuplicateIdsNameBothPlaces) {
  const std::filesystem::path folder = std::filesystem::path(testing::TempDir()) / "conformance duplicates é";
  std::filesystem::create_directories(folder);
  for (const char* name : {"a.json", "b.JSON"}) std::ofstream(folder / name) << valid;
  const std::string message = error_of([&] { load_cases({folder}); });
  EXPECT_NE(message.find("b.JSON:4: duplicate case id"), std::string::npos) << message;
  EXPECT_NE(message.find("a.json:4"), std::string::npos);
  EXPECT_EQ(load_cases({folder / "a.json", folder / "." / "a.json"}).size(), 4U);
  std::filesystem::remove_all(folder);
}

TEST(CaseFile, SchemaListsExactlyTheLoadersKeys) {
  std::ifstream file(CONFORMANCE_SOURCE_DIR "/cases/case.schema.json");
  const Json schema = parse_json(std::string(std::istreambuf_iterator<char>(file), {}));
  // The loader lists the valid keys of whatever object has a wrong one.
  const auto loader_keys = [](const std::string& from, const std::string& to) {
    const std::string message = error_of([&] { load_case_text(edited(from, to), "f.json"); });
    const std::size_t start = message.find("(valid: ") + 8;
    std::istringstream words(edited(",", "", message.substr(start, message.find(')', start) - start)));
    return std::set<std::string>(std::istream_iterator<std::string>(words), {});
  };
  const auto schema_keys = [&](const std::string& name) {
    const Json& definition = name.empty() ? schema : schema.at("$defs").at(name);
    const Json& object =
        definition.find("anyOf") != nullptr ? definition.at("anyOf").members()[0].value : definition;
    std::set<std::string> keys;
    for (const Json::Member& member : object.at("properties").members()) keys.insert(member.key);
    return keys;
  };
  EXPECT_EQ(schema_keys(""), loader_keys("\"op\"", "\"?\""));
  EXPECT_EQ(schema_keys("case"), loader_keys("\"attrs\"", "\"?\""));
  EXPECT_EQ(schema_keys("input"), loader_keys("\"fill\"", "\"?\""));
  EXPECT_EQ(schema_keys("fill"), loader_keys("\"uniform\"", "\"?\""));
  EXPECT_EQ(schema_keys("patch"), loader_keys("\"fill\"", R"("patches": [{"?": 1}], "fill")"));
  EXPECT_EQ(schema_keys("expected"), loader_keys("\"outputs\"", R"("expected": {"Y": {"?": 1}}, "outputs")"));
  EXPECT_EQ(schema_keys("address"), loader_keys("\"nan\"", R"({"?": 1})"));
  EXPECT_EQ(schema_keys("node"), loader_keys(R"("attrs": {"epsilon": 1e-6})", R"("nodes": [{"?": 1}])"));
}

TEST(CaseFile, ValueLimitHoldsForAWholeCase) {
  // The inputs and the expected values are each below the limit.
  std::string text = R"({"format": 1, "op": "add", "cases": [{"name": "t", "let": {"a": [0)";
  for (int i = 1; i < 1000; ++i) text += ",0";
  text += R"(], "b": ["$a")";
  for (int i = 1; i < 2150; ++i) text += R"(,"$a")";
  text += R"(]}, "inputs": {"A": {"dtype": "float32", "shape": [2150, 1000], "values": "$b"},
    "B": {"dtype": "float32", "shape": [1], "values": [1]}},
    "expected": {"C": {"values": "$b"}}}]})";
  EXPECT_NE(error_of([&] { load_case_text(text, "f.json"); }).find("at most 4000000 values"),
            std::string::npos);
}

}  // namespace
}  // namespace conformance
