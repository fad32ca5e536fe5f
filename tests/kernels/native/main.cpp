// Runs the tests that its arguments name, or all, on each instruction set.
#include <set>

#include "tests.h"

int main(int argc, char** argv) {
  using namespace interop;
  const std::pair<const char*, void (*)()> tests[] = {
      {"casts", test::test_casts},
      {"packing", test::test_packing},
      {"copies", test::test_copies},
      {"transposes", test::test_transposes},
      {"fused", test::test_fused},
      {"pool", test::test_pool},
      {"concurrent", test::test_concurrent_copies},
      {"fork", test::test_fork},
  };
  std::set<std::string> wanted(argv + 1, argv + argc);
  for (const auto& [name, run] : tests) {
    if (argc > 1 && !wanted.erase(name)) continue;
    for (int i = 0; const char* set = cpu::supported_instruction_set(i); ++i) {
      cpu::select_instruction_set(set);
      run();
      std::printf("passed: %s on %s\n", name, set);
      std::fflush(stdout);
    }
  }
  for (const std::string& name : wanted) test::require(false, "there is no test " + name);
}
