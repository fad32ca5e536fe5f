#include "interop/transfer/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <map>
#include <memory>
#include <utility>

#include "interop/transfer/references.h"

namespace interop::shared {

struct Arena {
  uint64_t id;
  int fd;  // -1 in a forked child that could not be given references.
  uint32_t holder = 0;
  ReferenceTable table;
  std::map<int64_t, Chunk*> chunks;
  std::vector<Handle> sent;  // Some of these have been received since.
  int child_fd = -1;
  uint32_t child_holder = 0;
};

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Count = std::atomic<uint64_t>;

constexpr size_t kMaxCachedChunks = 256;
constexpr int64_t kLargestChunk = int64_t{1} << 46;
// Some kernels undo a whole fallocate when a signal arrives, so a long one might never end.
constexpr int64_t kReserveStep = 4 << 20;
// Looking at a slot takes less time than filling this much of a chunk did.
constexpr int64_t kBytesWorthASlot = 256;

struct Process {
  std::map<uint64_t, Arena*> arenas;
  std::map<const char*, Chunk*> by_address;
  Arena* own = nullptr;
  int64_t own_end = 0;
  std::vector<Chunk*> cache;  // Oldest first. Other processes may still be using these.
  int64_t cached_bytes = 0;
  int64_t cache_limit = 0;
  Clock::time_point next_sweep;
};

// Never destroyed, since buffers may outlive static destructors.
Process& process = *new Process;
const int64_t page = sysconf(_SC_PAGESIZE);

struct KeepErrno {
  int saved = errno;
  ~KeepErrno() { errno = saved; }
};

std::nullptr_t fail(int error) {
  errno = error;
  return nullptr;
}

Count& count_at(void* header) { return *static_cast<Count*>(header); }

char* map(const Arena* arena, int64_t offset, int64_t size) {
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, offset);
  return base == MAP_FAILED ? nullptr : static_cast<char*>(base);
}

void punch(const Arena* arena, int64_t offset, int64_t size) {
  KeepErrno keep;
  fallocate(arena->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

// The count rises before the reference exists and falls after it has gone. A process that is killed
// in between therefore leaves the chunk until the file closes, and never frees it early.
uint32_t add_reference(const Chunk& chunk, uint64_t state, uint64_t channel = 0) {
  ReferenceTable& table = chunk.arena->table;
  const uint32_t slot = table.claim(chunk.arena->fd, holder_of(state));
  if (!slot) return 0;
  Reference& reference = table[slot];
  reference.offset = chunk.offset, reference.size = chunk.size, reference.channel = channel;
  ++count_at(chunk.base);
  reference.state = state;
  return slot;
}

// Does nothing if the slot's state has changed. Returns whether the chunk was freed.
bool drop_reference(Arena* arena, uint32_t slot, uint64_t state) {
  const int64_t offset = arena->table[slot].offset, size = arena->table[slot].size;
  const auto mapped = arena->chunks.find(offset);
  const bool is_mapped = mapped != arena->chunks.end();
  char* header = is_mapped ? mapped->second->base : map(arena, offset, page);
  const bool was_last = header && arena->table.free(slot, state) && --count_at(header) == 0;
  if (header && !is_mapped) munmap(header, page);
  if (was_last) punch(arena, offset, size);
  return was_last;
}

// Calls `visit(slot, state)` for each reference whose holder has ended.
template <class Visit>
void for_each_orphan(Arena* arena, Visit visit) {
  std::map<std::pair<uint32_t, bool>, bool> alive;
  for (uint32_t slot = 1, end = arena->table.end(); slot < end; ++slot) {
    const uint64_t state = arena->table[slot].state;
    if (!state || holder_of(state) == arena->holder) continue;
    const auto [known, is_new] = alive.try_emplace({holder_of(state), is_handle(state)});
    if (is_new) known->second = is_alive(arena->fd, state);
    if (!known->second) visit(slot, state);
  }
}

void drop_orphaned_mappings(Arena* arena) {
  for_each_orphan(arena, [&](uint32_t slot, uint64_t state) {
    if (serial_of(state) == kMapped) drop_reference(arena, slot, state);
    if (serial_of(state) == kUnfilled) arena->table.free(slot, state);
  });
}

Chunk* remember(const Chunk& mapped) {
  auto* chunk = new Chunk(mapped);
  return process.by_address[chunk->base] = chunk->arena->chunks[chunk->offset] = chunk;
}

void unmap_chunk(Chunk* chunk) {
  munmap(chunk->base, chunk->size);
  chunk->arena->chunks.erase(chunk->offset);
  process.by_address.erase(chunk->base);
  delete chunk;
}

void discard(Chunk* chunk) {
  Arena* arena = chunk->arena;
  // Freed now, and not at the next sweep, if those who still refer to it have ended.
  if (arena->fd >= 0 && !drop_reference(arena, chunk->slot, state_of(arena->holder, kMapped)) &&
      chunk->size >= kBytesWorthASlot * arena->table.end()) {
    drop_orphaned_mappings(arena);
  }
  unmap_chunk(chunk);
}

bool is_on_its_way(Arena* arena, const Handle& handle) {
  return arena->table[handle.slot].state == handle.state;
}

void forget_received(Arena* arena) {
  const auto has_arrived = [&](const Handle& handle) { return !is_on_its_way(arena, handle); };
  auto& sent = arena->sent;
  sent.erase(std::remove_if(sent.begin(), sent.end(), has_arrived), sent.end());
}

bool awaits_delivery(Arena* arena) {
  auto& sent = arena->sent;
  while (!sent.empty() && !is_on_its_way(arena, sent.back())) sent.pop_back();
  return !sent.empty();
}

void close_if_idle(Arena* arena) {
  if (arena == process.own || !arena->chunks.empty() || awaits_delivery(arena)) return;
  KeepErrno keep;
  if (arena->fd >= 0) {
    process.arenas.erase(arena->id);
    close(arena->fd);
  }
  delete arena;
}

std::vector<Arena*> open_arenas() {
  std::vector<Arena*> arenas;
  for (auto [id, arena] : process.arenas) arenas.push_back(arena);
  return arenas;
}

void sweep() {
  const auto start = Clock::now();
  for (Arena* arena : open_arenas()) {
    drop_orphaned_mappings(arena);
    close_if_idle(arena);
  }
  const auto end = Clock::now();
  // Capped, since a sweep that was stopped or short of a core only seems costly.
  process.next_sweep = end + std::clamp<Clock::duration>(100 * (end - start), 1s, 10s);
}

void sweep_if_due() {
  if (Clock::now() >= process.next_sweep) sweep();
}

Chunk* uncache(Chunk* chunk) {
  process.cache.erase(std::find(process.cache.begin(), process.cache.end(), chunk));
  process.cached_bytes -= chunk->size;
  return chunk;
}

void shrink_cache(int64_t nbytes, size_t count) {
  while (process.cached_bytes > nbytes || process.cache.size() > count) {
    discard(uncache(process.cache.front()));
  }
}

// Fresh pages cost several times more than copying into them.
Chunk* reuse(int64_t size) {
  for (Chunk* chunk : process.cache) {
    if (size <= chunk->size && chunk->size <= size + size / 4 && count_at(chunk->base) == 1) {
      return uncache(chunk);
    }
  }
  return nullptr;
}

// Whether the file system has `nbytes` free beyond this share of its size. It may have no limit.
bool has_room(int fd, int64_t nbytes, double share) {
  struct statvfs space;
  return fstatvfs(fd, &space) != 0 || space.f_blocks == 0 ||
         (space.f_bavail - share * space.f_blocks) * space.f_frsize >= nbytes;
}

bool close_and_fail(int fd) {
  KeepErrno keep;
  close(fd);
  return false;
}

// A second open file description, with no locks.
int reopen(const Arena* arena) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", arena->fd);
  return open(path, O_RDWR | O_CLOEXEC);
}

// Makes the reference of a handle this process's own. Nothing is lost if that fails.
Chunk* attach(Arena* arena, const Handle& handle) {
  if (handle.slot >= arena->table.end()) return fail(ENOMEM);
  if (!is_handle(handle.state) || !is_on_its_way(arena, handle)) return fail(ESTALE);
  Reference& reference = arena->table[handle.slot];
  Chunk chunk{arena, reference.offset, reference.size, nullptr, true, nullptr, handle.slot};
  if (auto found = arena->chunks.find(chunk.offset); found != arena->chunks.end()) {
    if (!arena->table.free(handle.slot, handle.state)) return fail(ESTALE);
    --count_at(found->second->base);
    return found->second->owner ? found->second : uncache(found->second);
  }
  if (!(chunk.base = map(arena, chunk.offset, chunk.size))) return nullptr;
  uint64_t state = handle.state;
  if (reference.state.compare_exchange_strong(state, state_of(arena->holder, kMapped))) {
    return remember(chunk);
  }
  munmap(chunk.base, chunk.size);
  return fail(ESTALE);
}

bool add_child_references(Arena* arena) {
  if ((arena->child_fd = reopen(arena)) < 0) return false;
  if (!(arena->child_holder = arena->table.new_holder(arena->child_fd))) return false;
  const uint64_t state = state_of(arena->child_holder, kMapped);
  for (auto [offset, chunk] : arena->chunks) {
    if (chunk->owner && !(chunk->child_slot = add_reference(*chunk, state))) return false;
  }
  return true;
}

}  // namespace

bool has_own_arena() { return process.own; }

bool has_arena(uint64_t id) { return process.arenas.count(id); }

bool create_arena(int fd) {
  if (process.own) return close(fd), true;
  uint64_t id;
  if (getrandom(&id, sizeof id, 0) != sizeof id || !ReferenceTable::create(fd, id)) {
    return close_and_fail(fd);
  }
  if (!adopt_arena(fd, id)) return false;
  process.own = process.arenas[id];
  process.own_end = ReferenceTable::kBytes;
  return true;
}

bool adopt_arena(int fd, uint64_t id) {
  if (has_arena(id)) return close(fd), true;
  auto arena = std::make_unique<Arena>();
  arena->id = id, arena->fd = fd;
  if (!arena->table.open(fd, id) || !(arena->holder = arena->table.new_holder(fd))) {
    return close_and_fail(fd);
  }
  process.arenas[id] = arena.release();
  return true;
}

Chunk* allocate(int64_t nbytes) {
  if (nbytes > kLargestChunk) return fail(ENOSPC);
  const int64_t size = (kHeaderBytes + nbytes + page - 1) / page * page;
  sweep_if_due();
  if (Chunk* chunk = reuse(size)) return chunk;
  Arena* arena = process.own;
  if (!has_room(arena->fd, size, 0)) return fail(ENOSPC);
  Chunk chunk{arena, process.own_end, size, nullptr, false};
  process.own_end += size;
  // Written through the file, since touching a hole raises SIGBUS when there is no page for it.
  const uint64_t count = 0;
  if (ftruncate(arena->fd, process.own_end) == 0 &&
      pwrite(arena->fd, &count, sizeof count, chunk.offset) == sizeof count &&
      (chunk.base = map(arena, chunk.offset, size)) &&
      (chunk.slot = add_reference(chunk, state_of(arena->holder, kMapped)))) {
    return remember(chunk);
  }
  if (chunk.base) munmap(chunk.base, size);
  punch(arena, chunk.offset, size);
  return nullptr;
}

bool reserve(Chunk* chunk) {
  for (int64_t done = 0; done < chunk->size;) {
    const int64_t step = std::min(kReserveStep, chunk->size - done);
#ifdef MADV_POPULATE_WRITE
    // The cheapest way to get the pages. fallocate then only confirms them, or says what is wrong.
    madvise(chunk->base + done, step, MADV_POPULATE_WRITE);
#endif
    if (fallocate(chunk->arena->fd, 0, chunk->offset + done, step) == 0) {
      done += step;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return chunk->reserved = true;
}

void release(Chunk* chunk) {
  KeepErrno keep;
  Arena* arena = chunk->arena;
  chunk->owner = nullptr;
  // Other processes cannot empty this cache, so it is kept only while there is plenty of room.
  if (arena == process.own && !has_room(arena->fd, 0, 0.5)) {
    shrink_cache(0, 0);
    discard(chunk);
  } else if (arena == process.own && chunk->reserved && chunk->size <= process.cache_limit) {
    process.cache.push_back(chunk);
    process.cached_bytes += chunk->size;
    shrink_cache(process.cache_limit, kMaxCachedChunks);
  } else {
    discard(chunk);
    close_if_idle(arena);
  }
  sweep_if_due();
}

bool is_own(const Chunk* chunk) { return chunk->arena == process.own; }

Chunk* chunk_at(const char* address) {
  auto after = process.by_address.upper_bound(address);
  if (after == process.by_address.begin()) return nullptr;
  Chunk* chunk = std::prev(after)->second;
  return address < chunk->base + chunk->size && chunk->owner ? chunk : nullptr;
}

bool send(Chunk* chunk, uint64_t channel, Handle* handle) {
  Arena* arena = chunk->arena;
  if (arena->fd < 0) return fail(EMFILE), false;
  if (arena->sent.size() == arena->sent.capacity()) {
    forget_received(arena);
    arena->sent.reserve(2 * arena->sent.size() + 1);
  }
  const uint64_t state = state_of(arena->holder, arena->table.next_serial());
  *handle = {arena->id, add_reference(*chunk, state, channel), state, getpid(), arena->fd};
  if (handle->slot) arena->sent.push_back(*handle);
  return handle->slot;
}

Chunk* receive(const Handle& handle) {
  Arena* arena = process.arenas.at(handle.arena_id);
  Chunk* chunk = attach(arena, handle);
  if (!chunk) close_if_idle(arena);
  return chunk;
}

void cancel(const Handle& handle) {
  const auto found = process.arenas.find(handle.arena_id);
  if (found == process.arenas.end()) return;
  drop_reference(found->second, handle.slot, handle.state);
  close_if_idle(found->second);
}

Channels channels_sent_on() {
  Channels channels;
  for (auto [id, arena] : process.arenas) {
    forget_received(arena);
    for (const Handle& handle : arena->sent) channels.insert(arena->table[handle.slot].channel);
  }
  return channels;
}

Channels channels_of_orphans() {
  Channels channels;
  for (Arena* arena : open_arenas()) {
    for_each_orphan(arena, [&](uint32_t slot, uint64_t state) {
      if (is_handle(state)) channels.insert(arena->table[slot].channel);
    });
  }
  return channels;
}

void cancel_sent(const Channels& channels) {
  for (Arena* arena : open_arenas()) {
    for (const Handle& handle : arena->sent) {
      if (is_on_its_way(arena, handle) && channels.count(arena->table[handle.slot].channel)) {
        drop_reference(arena, handle.slot, handle.state);
      }
    }
    close_if_idle(arena);
  }
}

void cancel_orphans(const Channels& channels) {
  for (Arena* arena : open_arenas()) {
    for_each_orphan(arena, [&](uint32_t slot, uint64_t state) {
      if (is_handle(state) && channels.count(arena->table[slot].channel)) {
        drop_reference(arena, slot, state);
      }
    });
  }
}

std::vector<StoredArena> store_arenas() {
  std::vector<StoredArena> stored;
  for (auto [id, arena] : process.arenas) {
    const int fd = awaits_delivery(arena) ? reopen(arena) : -1;
    if (fd >= 0 && (keep_handles_alive(fd, arena->holder) || close_and_fail(fd))) {
      stored.push_back({id, fd, arena->holder});
    }
  }
  return stored;
}

int64_t cached_bytes() { return process.cached_bytes; }

void set_cache_limit(int64_t nbytes) { process.cache_limit = nbytes; }

void trim() {
  shrink_cache(0, 0);
  if (process.own && process.own->chunks.empty() && !awaits_delivery(process.own)) {
    process.own = nullptr;
  }
  sweep();
}

void before_fork() {
  for (auto [id, arena] : process.arenas) {
    if (add_child_references(arena)) continue;
    // Out of descriptors or room. Keeping the chunks for good beats freeing them under the child.
    if (arena->child_fd >= 0) close(std::exchange(arena->child_fd, -1));
    for (auto [offset, chunk] : arena->chunks) count_at(chunk->base) += !!chunk->owner;
  }
}

void after_fork(bool in_child) {
  KeepErrno keep;
  if (in_child) {
    while (!process.cache.empty()) unmap_chunk(uncache(process.cache.back()));
    process.own = nullptr;
  }
  for (Arena* arena : open_arenas()) {
    const int child_fd = std::exchange(arena->child_fd, -1);
    if (!in_child) {
      if (child_fd >= 0) close(child_fd);
      continue;
    }
    close(std::exchange(arena->fd, child_fd));
    if (child_fd < 0) process.arenas.erase(arena->id);
    arena->holder = arena->child_holder;
    for (auto [offset, chunk] : arena->chunks) chunk->slot = chunk->child_slot;
    arena->sent.clear();
    close_if_idle(arena);
  }
}

}  // namespace interop::shared
