#include "interop/transfer/references.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace interop::shared {
namespace {

static_assert(std::atomic<uint64_t>::is_always_lock_free && sizeof(Reference) == 32);

constexpr uint32_t kFirstSlots = 128;

// A holder has two bytes to lock: one for its mappings, and the next for its handles.
struct flock bytes_of(uint32_t holder, short type, int first, int count) {
  struct flock range = {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = 2 * int64_t{holder} + first;
  range.l_len = count;
  return range;
}

bool lock(int fd, struct flock range) { return fcntl(fd, F_OFD_SETLK, &range) == 0; }

}  // namespace

// In place of slot 0.
struct ReferenceTable::Header {
  uint64_t id;
  std::atomic<uint32_t> capacity, used, cursor, last_holder, last_serial;
};

ReferenceTable::Header& ReferenceTable::header() const {
  static_assert(sizeof(Header) <= sizeof(Reference));
  return *reinterpret_cast<Header*>(slots_);
}

ReferenceTable::~ReferenceTable() {
  if (slots_) munmap(slots_, mapped_ * sizeof(Reference));
}

bool ReferenceTable::create(int fd, uint64_t id) {
  const Header header{id, {kFirstSlots}, {0}, {0}, {0}, {0}};
  return pwrite(fd, &header, sizeof header, 0) == sizeof header && ftruncate(fd, kBytes) == 0;
}

bool ReferenceTable::open(int fd, uint64_t id) {
  uint64_t found;
  if (pread(fd, &found, sizeof found, 0) != sizeof found || found != id) {
    errno = ESTALE;
    return false;
  }
  void* slots =
      mmap(nullptr, kFirstSlots * sizeof(Reference), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (slots == MAP_FAILED) return false;
  slots_ = static_cast<Reference*>(slots);
  mapped_ = kFirstSlots;
  return true;
}

uint32_t ReferenceTable::end() {
  const uint32_t capacity = header().capacity;
  if (capacity > mapped_) {
    void* slots =
        mremap(slots_, mapped_ * sizeof(Reference), capacity * sizeof(Reference), MREMAP_MAYMOVE);
    if (slots != MAP_FAILED) slots_ = static_cast<Reference*>(slots), mapped_ = capacity;
  }
  return mapped_;
}

// The pages come first, since touching a hole raises SIGBUS when there is none to be had.
void ReferenceTable::grow(int fd) {
  uint32_t capacity = header().capacity;
  const int64_t nbytes = capacity * sizeof(Reference);
  if (capacity == kMaxSlots) return;
  while (fallocate(fd, 0, nbytes, nbytes) != 0) {
    if (errno != EINTR) return;
  }
  header().capacity.compare_exchange_strong(capacity, 2 * capacity);
}

uint32_t ReferenceTable::claim(int fd, uint32_t holder) {
  // At most half full, so that a free slot is never far.
  if (header().used >= header().capacity / 2) grow(fd);
  const uint32_t count = end(), start = header().cursor;
  for (uint32_t step = 1; step <= count; ++step) {
    const uint32_t slot = (start + step) % count;
    uint64_t state = 0;
    if (slot && !slots_[slot].state &&
        slots_[slot].state.compare_exchange_strong(state, state_of(holder, kUnfilled))) {
      header().cursor = slot;
      ++header().used;
      return slot;
    }
  }
  errno = count == kMaxSlots ? ETOOMANYREFS : ENOSPC;
  return 0;
}

bool ReferenceTable::free(uint32_t slot, uint64_t state) {
  if (!slots_[slot].state.compare_exchange_strong(state, 0)) return false;
  // A holder may have been killed before it counted the slot.
  if (serial_of(state) != kUnfilled) --header().used;
  return true;
}

uint32_t ReferenceTable::next_serial() {
  for (;;) {
    if (const uint32_t serial = ++header().last_serial; is_handle(serial)) return serial;
  }
}

uint32_t ReferenceTable::new_holder(int fd) {
  for (;;) {
    const uint32_t holder = ++header().last_holder;
    if (!holder) continue;
    // The count wraps round in time, and the write lock then passes over those who still live.
    if (lock(fd, bytes_of(holder, F_WRLCK, 0, 2))) {
      return lock(fd, bytes_of(holder, F_RDLCK, 0, 2)) ? holder : 0;
    }
    if (errno != EAGAIN) return 0;
  }
}

bool keep_handles_alive(int fd, uint32_t holder) {
  return lock(fd, bytes_of(holder, F_RDLCK, 1, 1));
}

bool is_alive(int fd, uint64_t state) {
  struct flock range = bytes_of(holder_of(state), F_WRLCK, is_handle(state), 1);
  return fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

}  // namespace interop::shared
