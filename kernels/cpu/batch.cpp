#include "cpu/batch.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "cpu/engine.h"
#include "cpu/interleave.h"
#include "cpu/pool.h"
#include "cpu/tuning.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace interop::cpu {
namespace {

// Thresholds, in bytes read plus bytes written.
constexpr int64_t kBytesPerClaim = 128 << 10;
constexpr int64_t kSplitBytes = 4 << 20;      // The engine shares out such an item by itself.
constexpr int64_t kStreamedBytes = 24 << 20;  // So much would only flush the cache.

constexpr int64_t kLineBytes = 64;
constexpr int64_t kLeadBytes = 1024;  // How far a prefetch runs ahead of the loads.

// Copies past the cache. The hardware cannot foresee the jump to `next_src`, so that is prefetched.
void stream(char* dst, const char* src, int64_t bytes, [[maybe_unused]] const char* next_src) {
  int64_t done = 0;
#if defined(__x86_64__)
  done = std::min<int64_t>(-reinterpret_cast<uintptr_t>(dst) % kLineBytes, bytes);
  std::memcpy(dst, src, done);
  for (; done + kLineBytes <= bytes; done += kLineBytes) {
    const int64_t ahead = done + kLeadBytes;
    __builtin_prefetch(ahead < bytes ? src + ahead : next_src + (ahead - bytes));
    for (int64_t at = done; at < done + kLineBytes; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(dst + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(src + at)));
    }
  }
#endif  // Arm cores notice whole-line writes and stop caching them by themselves.
  std::memcpy(dst + done, src + done, bytes - done);
}

struct Job {
  const Batch& batch;
  size_t items_per_claim;
  bool streamed;
  std::atomic<size_t> next;
  size_t end;

  void run(size_t index) const {
    const auto& items = batch.items();
    const Batch::Form& form = batch.form_of(items[index]);
    const int64_t bytes = traffic_of(form) / 2;
    if (traffic_of(form) >= kSplitBytes) return;
    if (form.kind != CopyKind::Linear || !is_plain(form.conversion)) {
      CopyPlan plan;
      batch.expand(items[index], plan);
      execute(plan);
    } else if (streamed && bytes >= kLeadBytes) {
      const char* next_src = items[std::min(index + 1, items.size() - 1)].src;
      stream(items[index].dst, items[index].src, bytes, next_src);
    } else {
      copy_dense(items[index].dst, items[index].src, bytes);
    }
  }

  static void work(void* context) {
    Job& job = *static_cast<Job*>(context);
    const size_t count = job.end;
    for (size_t begin; (begin = job.next.fetch_add(job.items_per_claim)) < count;) {
      for (size_t i = begin; i < std::min(begin + job.items_per_claim, count); ++i) job.run(i);
    }
#if defined(__x86_64__)
    if (job.streamed) _mm_sfence();
#endif
  }
};

void execute_apart(const Batch& batch, size_t first, size_t end) {
  int64_t shared_bytes = 0, shared_items = 0;
  for (size_t i = first; i < end; ++i) {
    const Batch::Item& item = batch.items()[i];
    if (const int64_t bytes = traffic_of(batch.form_of(item)); bytes < kSplitBytes) {
      shared_bytes += bytes;
      ++shared_items;
    } else {
      CopyPlan plan;
      batch.expand(item, plan);
      execute(plan);
    }
  }
  if (shared_bytes == 0) return;
  const int64_t per_claim = std::max<int64_t>(shared_items * kBytesPerClaim / shared_bytes, 1);
  Job job{batch, static_cast<size_t>(per_claim), shared_bytes >= kStreamedBytes, first, end};
  // Small items take about twice as long as one copy of as many bytes.
  const int64_t threads = std::min<int64_t>(threads_for(2 * shared_bytes), shared_items);
  run_with_helpers(static_cast<int>(threads) - 1, Job::work, &job);
}

}  // namespace

bool is_lighter_than(const Batch& batch, int64_t bytes) noexcept {
  constexpr int64_t kBytesPerItem =
      256;  // What could be copied in the time that starting one takes.
  for (const Batch::Item& item : batch.items()) {
    if ((bytes -= kBytesPerItem + traffic_of(batch.form_of(item))) <= 0) return false;
  }
  return true;
}

void execute(const Batch& batch) noexcept {
  int64_t bytes = 0;
  for (const Batch::Item& item : batch.items()) bytes += traffic_of(batch.form_of(item));
  size_t done = 0;
  for (size_t i = 0; i < batch.items().size();) {
    if (const size_t count = count_interleaved(batch, i)) {
      execute_apart(batch, done, i);
      execute_interleaved(batch, i, count, bytes >= tuning().streamed_transpose_bytes);
      done = i += count;
    } else {
      ++i;
    }
  }
  execute_apart(batch, done, batch.items().size());
}

}  // namespace interop::cpu
