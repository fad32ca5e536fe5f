#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "cpu/pool.h"
#include "cpu/shares.h"
#include "tests.h"

namespace interop::test {
namespace {

// Its counts are plain integers, so that ThreadSanitizer checks the pool's ordering.
struct Tally {
  int awaited_calls;
  std::vector<int> counts = std::vector<int>(200);
  std::atomic<size_t> next{0};
  std::atomic<int> calls{0};

  static void work(void* context) {
    Tally& tally = *static_cast<Tally*>(context);
    for (++tally.calls; tally.calls < tally.awaited_calls;) std::this_thread::yield();
    for (size_t i; (i = tally.next++) < tally.counts.size();) ++tally.counts[i];
  }
};

void check_tally(int helpers, bool awaits_helpers) {
  Tally tally{awaits_helpers ? helpers + 1 : 1};
  cpu::run_with_helpers(helpers, Tally::work, &tally);
  require(tally.counts == std::vector<int>(200, 1), "each item is done once");
  require(tally.calls <= helpers + 1, "no more helpers join than were asked for");
}

struct SharedTally {
  std::vector<int> counts;
  cpu::Shares shares;

  static void work(void* context) {
    SharedTally& tally = *static_cast<SharedTally*>(context);
    for (cpu::ItemRange range; range = tally.shares.claim(), range.begin < range.end;) {
      for (int64_t i = range.begin; i < range.end; ++i) ++tally.counts[i];
    }
  }
};

// Fewer helpers may come than there are parts.
void check_shares(int count, int parts, int helpers) {
  SharedTally tally{std::vector<int>(count), {count, parts, 1 + count % 3}};
  cpu::run_with_helpers(helpers, SharedTally::work, &tally);
  require(tally.counts == std::vector<int>(count, 1), "each item is claimed once");
}

template <class Work>
void on_threads(int count, Work work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

void test_pool() {
  alarm(300);  // A lost wake-up would hang.
  for (int round = 0; round < 300; ++round) {
    if (round % 10 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    check_tally(round % 5, true);
    check_shares(1 + round * 7 % 200, 1 + round % 70, round % 4);
  }
  on_threads(4, [](int) {
    for (int round = 0; round < 3000; ++round) check_tally(round % 5, false);
  });
  alarm(0);
}

void test_concurrent_copies() {
  on_threads(3, [](int caller) {
    for (int round = 0; round < 100; ++round) {
      cpu::set_num_threads(1 + round % 4);
      check_random_copy(1000 * caller + round, 300'000);
    }
  });
}

void test_fork() {
  std::atomic<bool> stop{false};
  std::thread busy([&] {
    Tally tally{1};
    while (!stop) cpu::run_with_helpers(3, Tally::work, &tally);
  });
  for (int round = 0; round < 30; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      check_tally(2, true);
      _exit(0);
    }
    int status = -1;
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0,
            "a child forked while the pool is busy has workers of its own");
  }
  stop = true;
  busy.join();
}

}  // namespace interop::test
