// How many threads a copy may use, and how many are worth using.
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cpu/engine.h"
#include "cpu/pool.h"

namespace interop::cpu {
namespace {

// Reads up to two integers, and leaves alone those that the file does not hold.
void read_numbers(const char* root, const char* group, const char* name, long* first,
                  long* second) {
  char path[PATH_MAX];
  if (std::snprintf(path, sizeof path, "%s%s/%s", root, group, name) >= PATH_MAX) return;
  if (std::FILE* file = std::fopen(path, "re")) {
    [[maybe_unused]] const int found = std::fscanf(file, "%ld %ld", first, second);
    std::fclose(file);
  }
}

// The tightest quota of a group and its ancestors, in whole cores, under cgroup v2 or v1.
long quota_of(char* group) {
  long cores = LONG_MAX;
  for (;;) {
    long quota = 0, period = 0, unused;
    read_numbers("/sys/fs/cgroup", group, "cpu.max", &quota, &period);
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", &period, &unused);
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
    char* slash = std::strrchr(group, '/');
    if (!slash) return cores;
    *slash = '\0';
  }
}

long cgroup_cores() {
  long cores = LONG_MAX;
  std::FILE* file = std::fopen("/proc/self/cgroup", "re");
  if (!file) return cores;
  // Each line is "id:controllers:/group", and v2 names no controller.
  for (char line[PATH_MAX]; std::fgets(line, sizeof line, file);) {
    line[std::strcspn(line, "\n")] = '\0';
    const bool limits_cpu =
        std::strstr(line, "::/") || std::strstr(line, "cpu,") || std::strstr(line, "cpu:");
    char* group = std::strchr(line, '/');
    if (limits_cpu && group) cores = std::min(cores, quota_of(group));
  }
  std::fclose(file);
  return cores;
}

// The variable lists a count for each level of nesting, and the first is the one that applies.
long openmp_threads() {
  const char* const text = std::getenv("OMP_NUM_THREADS");
  char* end = nullptr;
  const long count = text ? std::strtol(text, &end, 10) : 0;
  return count > 0 && std::strchr(", \t", *end) ? count : LONG_MAX;
}

int default_threads() {
  cpu_set_t allowed;
  const long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                         ? CPU_COUNT(&allowed)
                         : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::max(1L, std::min({cores, cgroup_cores(), openmp_threads()})));
}

// Each is zero until it is set or first needed. A forked child may be given other cores.
std::atomic<int> chosen_limit{0}, default_limit{0};
[[maybe_unused]] const int forgets_on_fork =
    pthread_atfork(nullptr, nullptr, [] { default_limit = 0; });

// In bytes read plus written. A worker that is awake starts in a microsecond, and one that is
// asleep in some tens.
constexpr int64_t kBytesPerAwakeThread = 128 << 10;
constexpr int64_t kBytesPerThread = 512 << 10;
// So much takes longer than a helper that has lost its core does to get it back.
constexpr int64_t kPatientBytes = 64 << 20;

// Whether this call ends a run of them so close together that workers would stay awake.
bool comes_in_a_run() {
  constexpr std::chrono::microseconds kLongestGap{60};
  constexpr int kLeastRun = 4;
  thread_local std::chrono::steady_clock::time_point last;
  thread_local int length = 0;
  const auto now = std::chrono::steady_clock::now();
  length = now - last < kLongestGap ? std::min(length + 1, kLeastRun) : 0;
  last = now;
  return length == kLeastRun;
}

}  // namespace

int num_threads() noexcept {
  if (const int chosen = chosen_limit.load(std::memory_order_relaxed)) return chosen;
  int unset = 0;
  if (default_limit == 0) default_limit.compare_exchange_strong(unset, default_threads());
  return default_limit;
}

void set_num_threads(int count) noexcept { chosen_limit = std::max(count, 1); }

void default_to_one_thread() noexcept { default_limit = 1; }

int threads_for(int64_t bytes) noexcept {
  if (bytes < 2 * kBytesPerAwakeThread) return 1;
  int64_t useful = bytes / kBytesPerThread;
  if (useful < num_threads() && comes_in_a_run()) useful = bytes / kBytesPerAwakeThread;
  useful = std::min<int64_t>(useful, num_threads());
  return useful < 2 || (bytes < kPatientBytes && cores_are_in_demand()) ? 1
                                                                        : static_cast<int>(useful);
}

}  // namespace interop::cpu
