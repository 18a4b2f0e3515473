// What a kernel that is compiled for the host shares with the simulator. Both sides compile this text.
#ifndef TW_SIM_ABI_H
#define TW_SIM_ABI_H

// Each GPU thread has a stack of this size and alignment. Near its top lies a TwSimThread, so any address on the stack
// leads there. The distance from the top varies, which spreads the stacks over the cache.
#define TW_SIM_STACK_BITS 20
#define TW_SIM_THREAD_STEP 192
#define TW_SIM_THREAD(on_stack)                                                           \
  ((TwSimThread*)(((__UINTPTR_TYPE__)(on_stack) | ((1 << TW_SIM_STACK_BITS) - 1)) - 127 - \
                  ((__UINTPTR_TYPE__)(on_stack) >> TW_SIM_STACK_BITS & 31) * TW_SIM_THREAD_STEP))

// An address this close to a block's shared memory is taken to be meant for it.
#define TW_SIM_SHARED_REACH (1 << 21)

struct TwSimThread {
  unsigned thread_idx[3], block_idx[3], block_dim[3], grid_dim[3];
  int arguments;      // how many the kernel takes
  bool watch_stack;   // whether the simulator wants to hear of accesses to local variables
  void* entry_frame;  // the frame that called the kernel
  void* shared;
  void* owner;
};

enum TwSimAccess { tw_sim_write = 1, tw_sim_volatile = 2, tw_sim_unaligned = 4 };

// The builtins of HIP and Metal that the simulator carries out, and what the fields of a TwSimCall mean to each.
enum TwSimBuiltin {
  tw_sim_do_fence,         // mode: TwSimFence bits
  tw_sim_do_atomic,        // mode: a TwSimAtomic; number: whether it releases; a: the address; b, c: operands
  tw_sim_do_end_of_trip,   // through a loop. From here on, the lanes of a warp meet.
  tw_sim_do_warp_barrier,  // mode: whether it needs every lane
  tw_sim_do_block_barrier,
  tw_sim_do_ballot,          // number: the vote
  tw_sim_do_read_lane,       // number: the lane, or -1 for the first active; mode: the byte that inactive lanes give
  tw_sim_do_fold,            // mode: a TwSimFold; b: a TwSimCombine
  tw_sim_do_mfma,            // mode: a row of the table of instructions; number: cbsz | abid | blgp
  tw_sim_do_matrix_load,     // a: the memory; number: the row stride; mode: whether it transposes
  tw_sim_do_matrix_store,    // the same, with the matrix in `result`
  tw_sim_do_matrix_multiply  // type: a letter for each of result, a, b and c: h(alf), b(float) or f(loat)
};
enum TwSimFence { tw_sim_fence_shared = 1, tw_sim_fence_global = 2, tw_sim_fence_block = 4, tw_sim_fence_grid = 16 };
enum TwSimAtomic {
  tw_sim_add,
  tw_sim_min,
  tw_sim_max,
  tw_sim_inc,
  tw_sim_dec,
  tw_sim_and,
  tw_sim_or,
  tw_sim_xor,
  tw_sim_exchange,
  tw_sim_compare_and_swap,
  tw_sim_load,
  tw_sim_store
};
enum TwSimFold { tw_sim_whole, tw_sim_inclusive, tw_sim_exclusive };
typedef void TwSimCombine(void* total, const void* value);

struct TwSimCall {
  TwSimBuiltin builtin;
  const char* name;  // as the source spells it
  int mode;
  long number;
  void* result;
  int bytes;  // of the result, or of one of its elements if it is a matrix
  const void *a, *b, *c;
  const char* type;  // as PTX spells it
  long uniform;      // an argument that must be the same in all lanes
};

// `frame` is the frame of the caller, from which the simulator walks the call stack.
struct TwSimHost {
  void (*access)(void* frame, void* address, __SIZE_TYPE__ bytes, int how);
  void (*run_asm)(void* frame, int statement, const char* text, __builtin_va_list* operands);
  void (*builtin)(void* frame, TwSimCall* call);
  void* (*shared)(void* frame, int variable, const char* name, __SIZE_TYPE__ bytes, __SIZE_TYPE__ alignment);
  void (*print)(void* frame, const char* format, __builtin_va_list* values);
  void (*fail)(void* frame, const char* format, __builtin_va_list* values);
};

#endif
