// The table of references at the start of an arena's file, which every process there can change.
//
// A reference is either one process's mapping of a chunk, or one handle on its way. Each names its
// holder, so what a dead process held can be found. A holder shows that it lives by a lock, which
// the kernel drops for it. Chunks have no locks: the kernel keeps a file's locks in one list.
#pragma once

#include <atomic>
#include <cstdint>

namespace interop::shared {

// fd_store.py reads this layout too.
struct Reference {
  std::atomic<uint64_t> state;
  int64_t offset;  // Of the chunk.
  int64_t size;
  uint64_t channel;  // What a handle was sent through, or 0 if that is unknown.
};

// A state is 0 in a free slot. Otherwise it is a holder, and a handle's serial number or one of:
constexpr uint32_t kMapped = 0;
constexpr uint32_t kUnfilled = UINT32_MAX;

constexpr uint64_t state_of(uint32_t holder, uint32_t serial) {
  return uint64_t{holder} << 32 | serial;
}
constexpr uint32_t holder_of(uint64_t state) { return state >> 32; }
constexpr uint32_t serial_of(uint64_t state) { return static_cast<uint32_t>(state); }
constexpr bool is_handle(uint64_t state) {
  return serial_of(state) != kMapped && serial_of(state) != kUnfilled;
}

// One process's view of the table. Failures return 0 or false, and set errno.
class ReferenceTable {
 public:
  static constexpr uint32_t kMaxSlots = 1 << 22;
  // The room that it has in the file. Only what it uses takes memory.
  static constexpr int64_t kBytes = kMaxSlots * sizeof(Reference);

  ReferenceTable() = default;
  ReferenceTable(const ReferenceTable&) = delete;
  ~ReferenceTable();

  static bool create(int fd, uint64_t id);
  // ESTALE: the file is not that arena's.
  bool open(int fd, uint64_t id);

  // Slots are numbered from 1 to below this. It maps those that other processes have added.
  uint32_t end();
  Reference& operator[](uint32_t slot) { return slots_[slot]; }

  // A slot whose state is the holder's kUnfilled.
  uint32_t claim(int fd, uint32_t holder);
  // False if its state has changed.
  bool free(uint32_t slot, uint64_t state);
  uint32_t next_serial();

  // A holder that lives while this open file description does.
  uint32_t new_holder(int fd);

 private:
  struct Header;
  Header& header() const;
  void grow(int fd);

  Reference* slots_ = nullptr;
  uint32_t mapped_ = 0;
};

// Makes this description keep a holder's handles alive too, though not its mappings.
bool keep_handles_alive(int fd, uint32_t holder);
// Whether some other description than `fd` keeps a reference of this state alive.
bool is_alive(int fd, uint64_t state);

}  // namespace interop::shared
