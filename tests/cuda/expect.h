// Test programs hold several scenarios, and run the one that their first argument names.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) EXPECT((__VA_ARGS__) == 0)
#define IS(actual, wanted) expect_equal((actual), (wanted), #actual, __LINE__)

inline void expect(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: expected %s\n", line, text);
  exit(99);
}

inline void expect_equal(long long actual, long long wanted, const char *text, int line) {
  if (actual == wanted) return;
  fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, actual, wanted);
  exit(99);
}

inline int run_scenario(int argc, char **argv, const std::map<std::string, void (*)()> &scenarios) {
  EXPECT(argc == 2 && scenarios.count(argv[1]));
  scenarios.at(argv[1])();
  return 0;
}
