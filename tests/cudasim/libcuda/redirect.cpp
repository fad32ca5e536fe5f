// For libraries that link CUDA's runtime statically, or call CUDA through stubs of their own.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

// Overwrites the start of a function with a jump to another.
extern "C" int cudasim_redirect(char* function, void* target) {
#if defined(__x86_64__)
  const unsigned char jump[] = {0xFF, 0x25, 0, 0, 0, 0};  // jmp *0(%rip)
#else
  const uint32_t jump[] = {0x58000050, 0xD61F0200};  // ldr x16, .+8; br x16
#endif
  char* end = function + sizeof jump + sizeof target;
  char* page = function - reinterpret_cast<uintptr_t>(function) % getpagesize();
  if (mprotect(page, end - page, PROT_READ | PROT_WRITE | PROT_EXEC)) return -1;
  std::memcpy(function, jump, sizeof jump);
  std::memcpy(function + sizeof jump, &target, sizeof target);
  __builtin___clear_cache(function, end);
  return mprotect(page, end - page, PROT_READ | PROT_EXEC);
}
