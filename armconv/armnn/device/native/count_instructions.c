// A plugin for QEMU 7 that counts Arm instructions in the file $ARMCONV_COUNTS.
//
// The file has slots of 64 bytes, each of which starts with a counter. If there are several, each thread has its own.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// Debian ships no header for the plugin interface.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void*));
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int operation, void* counter, uint64_t amount);
void qemu_plugin_register_vcpu_tb_exec_cb(void* block, void (*callback)(unsigned, void*), int flags, void* data);
size_t qemu_plugin_tb_n_insns(const void* block);

enum { INLINE_ADD = 0, NO_REGISTERS = 0 };

int qemu_plugin_version = 1;
static uint64_t (*slots)[8];
static unsigned slot_count;

static void on_execute(unsigned thread, void* instructions) { slots[thread % slot_count][0] += (uintptr_t)instructions; }

static void on_translate(uint64_t id, void* block) {
    const size_t instructions = qemu_plugin_tb_n_insns(block);
    if (slot_count == 1) qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD, slots, instructions);
    else qemu_plugin_register_vcpu_tb_exec_cb(block, on_execute, NO_REGISTERS, (void*)instructions);
}

int qemu_plugin_install(uint64_t id) {
    const int file = open(getenv("ARMCONV_COUNTS"), O_RDWR);
    const size_t size = lseek(file, 0, SEEK_END);
    slot_count = size / sizeof *slots;
    slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return slots == MAP_FAILED;
}
