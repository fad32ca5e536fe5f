// The CPU copy engine. Every function may be called from any thread, without the GIL.
#pragma once

#include <cstdint>

#include "plan/plan.h"

namespace interop {
struct FusedPlan;
}

namespace interop::cpu {

// Runs a plan whose two sides do not overlap. It cannot fail.
void execute(const CopyPlan& plan) noexcept;

// memcpy, but for the addresses and sizes at which that is slow.
void copy_dense(char* dst, const char* src, int64_t bytes) noexcept;

// How far a copy's data is likely to be from the core.
enum class Traffic { Cached, Prefetched, Streamed };

// What `execute` does with a large copy, given the choices that it makes by size. False, with
// nothing written, if there is no memory for the tables.
bool execute_tiled(const CopyPlan& plan, Traffic traffic, int threads) noexcept;

// Runs a scaled transpose that has no index and no packed source, as part of work that reads and
// writes `bytes` in all. False, with nothing written, if there is no memory for the tables.
bool execute_scaled(const FusedPlan& plan, int64_t bytes, int threads) noexcept;

// Between `count` padded values, one a byte, and the same values packed `bits` (2 or 4) each, low
// bits first. Padding bits are ignored when read and zero when written. `pack` keeps the bits of
// its last byte that lie past the last value. The two sides do not overlap.
void pack(uint8_t* packed, const uint8_t* padded, int64_t count, int bits) noexcept;
void unpack(uint8_t* padded, const uint8_t* packed, int64_t count, int bits) noexcept;

// Threads that one copy may use, the caller's included. Workers start at the first large copy.
int num_threads() noexcept;
void set_num_threads(int count) noexcept;
void default_to_one_thread() noexcept;  // Until the process forks. A count that was set stays.

// The threads to use now on work that takes as long as reading plus writing `bytes` does.
int threads_for(int64_t bytes) noexcept;

// The instruction sets that this processor runs, best first; null past the last.
const char* supported_instruction_set(int index) noexcept;
const char* instruction_set() noexcept;
bool select_instruction_set(const char* name) noexcept;

}  // namespace interop::cpu
