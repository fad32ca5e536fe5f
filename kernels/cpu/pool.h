// Worker threads that start at first use, survive fork and never hold up the process's exit.
#pragma once

namespace interop::cpu {

// Calls `task(context)` on this thread and on up to `helpers` workers at once, and returns when all
// calls have. Workers that are busy, late or cannot start take no part, so each call must keep
// claiming work until none is left.
void run_with_helpers(int helpers, void (*task)(void*), void* context) noexcept;

// Zero on a caller. Each worker has a number of its own, from one up.
int seat() noexcept;

// Whether callers or their helpers have lately lost their cores in mid-task.
bool cores_are_in_demand() noexcept;

}  // namespace interop::cpu
