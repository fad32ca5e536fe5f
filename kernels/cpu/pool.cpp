#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <new>

namespace interop::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// Waking a sleeper takes about this long, so a wait that may be shorter spins first.
constexpr microseconds kSpinTime{50};
// A thread that holds a task up for so long has lost its core.
constexpr microseconds kStall{300};
constexpr microseconds kLongestRest{500'000};
constexpr int kRestPerStall = 16;

thread_local int own_seat = 0;

template <class Condition>
bool spin_until(Condition condition) {
  if (condition()) return true;
  for (const auto start = Clock::now(); !condition();) {
    if (Clock::now() - start > kSpinTime) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return true;
}

// Linux may wake a worker on its caller's core, and leave both there while another core idles.
void leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || core != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

// Other libraries' workers spin for milliseconds after their work. From Linux 6.12, a thread that
// asks for shorter turns than theirs gets a core as soon as it wakes. Its share of time is the
// same.
void ask_for_short_turns() {
  struct {  // The kernel's sched_attr, which older C libraries do not declare.
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER || attributes.runtime == 0) return;
  attributes.runtime = attributes.runtime * 3 / 4;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Tells when a thread has had to give up its core. Asking the kernel takes a while, so it is rare.
class Preemptions {
 public:
  void watch_from(Clock::time_point now) {
    if (now - asked_ > kStall) asked_ = now, before_ = usage();
  }

  // Zero unless that was most of the time.
  Clock::duration time_lost(Clock::time_point start, Clock::time_point end) const {
    if (end - start < kStall) return {};
    const Usage after = usage();
    const auto lost = end - start - (after.time - before_.time);
    return after.preemptions > before_.preemptions && 2 * lost > end - start ? lost
                                                                             : Clock::duration{};
  }

 private:
  struct Usage {
    microseconds time;
    long preemptions;
  };

  static Usage usage() {
    rusage used{};
    getrusage(RUSAGE_THREAD, &used);
    return {std::chrono::seconds(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                microseconds(used.ru_utime.tv_usec + used.ru_stime.tv_usec),
            used.ru_nivcsw};
  }

  Clock::time_point asked_{};
  Usage before_{};
};

class Pool {
 public:
  // A second caller works alone: the first already has the cores busy.
  bool try_run(int helpers, void (*task)(void*), void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    grow(helpers);
    task_ = task;
    context_ = context;
    callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
    seats_ = helpers;
    const int asleep = asleep_;
    wake(opened_, std::min(asleep, helpers - (workers_ - asleep)));
    const auto start = Clock::now();
    thread_local Preemptions preemptions;
    preemptions.watch_from(start);
    task(context);
    const auto end = Clock::now();
    note_stall(preemptions.time_lost(start, end), end);
    const int joined = helpers - seats_.exchange(0);
    if (!spin_until([&] { return done_ == joined; })) sleep_until_done(joined, start);
    done_ = 0;
    busy_.store(false, std::memory_order_release);
    return true;
  }

  bool is_resting() const { return Clock::now() < rests_until_.load(std::memory_order_relaxed); }

 private:
  void sleep_until_done(int joined, Clock::time_point start) {
    const auto idle_from = Clock::now();
    std::unique_lock lock(mutex_);
    caller_sleeps_ = true;
    finished_.wait(lock, [&] { return done_ == joined; });
    caller_sleeps_ = false;
    const auto now = Clock::now();
    if (now - idle_from >= idle_from - start) note_stall(now - idle_from, now);
  }

  // One stall may be chance. A second soon after it means that the cores are in demand, and each
  // further one that they will be for longer.
  void note_stall(Clock::duration stall, Clock::time_point now) {
    if (stall < kStall) return;
    const auto rest = std::max(kRestPerStall * stall, 4 * rest_);
    const bool recurs = now - stall - rests_until_.load() < kRestPerStall * stall;
    rest_ = recurs ? std::min<Clock::duration>(rest, kLongestRest) : Clock::duration{};
    rests_until_ = now + rest_;
  }

  // Signals are for the application's threads, and a new thread inherits its creator's mask.
  // Faults stay unblocked so that a crash handler still sees them.
  void grow(int count) {
    if (workers_ >= count) return;
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    const auto start = [](void* pool) -> void* { static_cast<Pool*>(pool)->serve(); };
    for (pthread_t thread; workers_ < count; ++workers_) {
      if (pthread_create(&thread, nullptr, start, this) != 0) break;
      pthread_setname_np(thread, "interop-copy");
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve() {
    own_seat = ++named_;
    ask_for_short_turns();
    const auto is_open = [&] { return seats_ > 0; };
    for (;;) {
      if (!spin_until(is_open)) {
        std::unique_lock lock(mutex_);
        ++asleep_;
        opened_.wait(lock, is_open);
        --asleep_;
      }
      leave_core(callers_core_.load(std::memory_order_relaxed));
      int seats = seats_;
      if (seats == 0 || !seats_.compare_exchange_strong(seats, seats - 1)) continue;
      task_(context_);
      ++done_;
      if (caller_sleeps_) wake(finished_, 1);
    }
  }

  void wake(std::condition_variable& signal, int count) {
    if (count <= 0) return;
    // A waiter that saw its condition false holds the lock until it sleeps.
    mutex_.lock();
    mutex_.unlock();
    while (count-- > 0) signal.notify_one();
  }

  std::atomic<bool> busy_{false};
  std::atomic<int> seats_{0};
  std::atomic<int> done_{0};
  std::atomic<int> asleep_{0}, named_{0}, callers_core_{-1};
  std::atomic<bool> caller_sleeps_{false};
  std::atomic<Clock::time_point> rests_until_{};
  Clock::duration rest_{};
  int workers_ = 0;
  void (*task_)(void*) = nullptr;
  void* context_ = nullptr;
  std::mutex mutex_;
  std::condition_variable opened_, finished_;
};

// Never destroyed, since workers may wait on it while the process exits. A forked child has none
// of the workers and perhaps a held lock, so it builds a new pool in the same place.
alignas(Pool) unsigned char storage[sizeof(Pool)];
Pool* pool = new (storage) Pool;
const bool survives_fork = pthread_atfork(nullptr, nullptr, [] { pool = new (storage) Pool; }) == 0;

}  // namespace

void run_with_helpers(int helpers, void (*task)(void*), void* context) noexcept {
  if (helpers <= 0 || !survives_fork || !pool->try_run(helpers, task, context)) task(context);
}

int seat() noexcept { return own_seat; }

bool cores_are_in_demand() noexcept { return pool->is_resting(); }

}  // namespace interop::cpu
