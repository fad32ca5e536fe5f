// Memory that processes share, with no server, no thread and no name that could be left behind.
//
// Each process allocates from its arena: one sparse, unlinked file, cut into chunks whose offsets
// are never used twice. A chunk's header counts its references (see references.h), and whoever
// drops the last one punches the chunk out of the file. A reference is only ever made from another,
// so a count cannot rise from zero.
//
// The caller serialises all calls but `reserve`. Failures return null or false, and set errno.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

namespace interop::shared {

constexpr int64_t kHeaderBytes = 64;

struct Arena;

// This process's mapping of a chunk.
struct Chunk {
  Arena* arena;
  int64_t offset;
  int64_t size;  // The header included.
  char* base;
  bool reserved;
  void* owner = nullptr;  // The caller's, and null while the chunk is cached.
  uint32_t slot = 0;      // Of its reference.
  uint32_t child_slot = 0;
};

struct Handle {
  uint64_t arena_id;
  uint32_t slot;
  uint64_t state;
  int pid;  // The sender, and its descriptor for the arena.
  int fd;
};

// A new descriptor for an arena, which keeps this process's handles alive after it has ended.
struct StoredArena {
  uint64_t arena_id;
  int fd;
  uint32_t holder;
};

using Channels = std::set<uint64_t>;

bool has_own_arena();
bool has_arena(uint64_t id);
// Both take over the descriptor, even when they fail.
bool create_arena(int fd);
bool adopt_arena(int fd, uint64_t id);

// A chunk of this process's arena. Unless it is `reserved`, call `reserve` before touching it.
Chunk* allocate(int64_t nbytes);
bool reserve(Chunk* chunk);
void release(Chunk* chunk);
bool is_own(const Chunk* chunk);
Chunk* chunk_at(const char* address);

bool send(Chunk* chunk, uint64_t channel, Handle* handle);
// Needs the handle's arena. ESTALE: the handle has been received or cancelled.
Chunk* receive(const Handle& handle);
// Takes back a handle that this process sent, unless it has been received.
void cancel(const Handle& handle);

// The channels of the handles on their way from this process, and from processes that have ended.
Channels channels_sent_on();
Channels channels_of_orphans();
void cancel_sent(const Channels& channels);
void cancel_orphans(const Channels& channels);
// One for each arena with handles on their way from this process.
std::vector<StoredArena> store_arenas();

int64_t cached_bytes();
void set_cache_limit(int64_t nbytes);
// Empties the cache, and frees what dead processes had mapped.
void trim();

// A forked child needs references of its own, from before its parent can drop any.
void before_fork();
void after_fork(bool in_child);

}  // namespace interop::shared
