// Keeps the host memory of a torch storage alive after the storage has let go of it.
//
// A storage frees its memory by calling `deleter(context)`. We put our own deleter in its place,
// which puts that call off while anyone holds the memory. Nothing else in the storage changes, so
// it can still be resized, and torch's allocator of pinned memory still knows the context.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace interop::torch_storage {

using Deleter = void (*)(void*);

struct Allocation {
  void* context = nullptr;
  Deleter deleter = nullptr;
  size_t storages = 0;  // Those that have our deleter. Slices of one storage share a context.
  size_t holds = 0;
  size_t deferred = 0;     // Calls of `deleter` that wait for the last hold to end.
  void* origin = nullptr;  // Our own Tensor, if the context is an export that keeps one alive.
};

struct Table {
  std::mutex mutex;
  std::unordered_map<void*, Allocation> by_context;
};

// Never destroyed, since torch frees storages until the process ends.
inline Table& table() {
  static Table* const made = [] {
    pthread_atfork([] { table().mutex.lock(); }, [] { table().mutex.unlock(); },
                   [] { table().mutex.unlock(); });
    return new Table;
  }();
  return *made;
}

// torch's deleter may take the GIL or free other storages, so it runs without the lock.
inline void free_if_unheld(Allocation& allocation, std::unique_lock<std::mutex> lock) {
  if (allocation.holds > 0) return;
  void* const context = allocation.context;
  const Deleter deleter = allocation.deleter;
  size_t calls = std::exchange(allocation.deferred, 0);
  if (allocation.storages == 0) table().by_context.erase(context);
  lock.unlock();
  for (; calls > 0; --calls) deleter(context);
}

// torch calls this on any thread, with or without the GIL.
inline void delete_when_unheld(void* context) {
  std::unique_lock lock(table().mutex);
  Allocation& allocation = table().by_context.at(context);
  --allocation.storages;
  ++allocation.deferred;
  free_if_unheld(allocation, std::move(lock));
}

// Takes a storage's field for its deleter. Null if the context is known under another deleter.
inline Allocation* hold(void** deleter_field, void* context) {
  const auto deleter = reinterpret_cast<Deleter>(*deleter_field);
  const std::lock_guard lock(table().mutex);
  Allocation& allocation =
      table().by_context.try_emplace(context, Allocation{context, deleter}).first->second;
  if (deleter != delete_when_unheld) {
    if (deleter != allocation.deleter) return nullptr;
    ++allocation.storages;
    *deleter_field = reinterpret_cast<void*>(delete_when_unheld);
  }
  ++allocation.holds;
  return &allocation;
}

inline bool has_our_deleter(void* const* deleter_field) {
  return *deleter_field == reinterpret_cast<void*>(delete_when_unheld);
}

inline void release(Allocation* allocation) {
  std::unique_lock lock(table().mutex);
  --allocation->holds;
  free_if_unheld(*allocation, std::move(lock));
}

}  // namespace interop::torch_storage
