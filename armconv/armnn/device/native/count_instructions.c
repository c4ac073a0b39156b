// A plugin for QEMU 7 that counts Arm instructions in the first eight bytes of the file $ARMCONV_COUNTS.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

// Debian ships no header for the plugin interface.
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void*));
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int operation, void* counter, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void* block);

enum { INLINE_ADD = 0 };

int qemu_plugin_version = 1;
static uint64_t* instructions;

static void on_translate(uint64_t id, void* block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD, instructions, qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t id) {
    const int file = open(getenv("ARMCONV_COUNTS"), O_RDWR);
    instructions = mmap(NULL, sizeof *instructions, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return instructions == MAP_FAILED;
}
