// Preloaded under QEMU, so that Arm NN's own profiler measures counts in place of times.
//
// Each reading of the clock appends the instructions and kernel launches so far to the file $ARMCONV_COUNTS, and gives
// the number of that record as a time in microseconds. Record 0 is where count_instructions.c counts.
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// mali.cpp counts here.
uint64_t armconv_kernel_launches;

static int file;
static const volatile uint64_t* instructions;
static long records;

int clock_gettime(clockid_t clock, struct timespec* time) {
    if (!instructions) {
        file = open(getenv("ARMCONV_COUNTS"), O_RDWR | O_APPEND);
        instructions = mmap(NULL, sizeof *instructions, PROT_READ, MAP_SHARED, file, 0);
    }
    const uint64_t record[] = {*instructions, armconv_kernel_launches};
    if (write(file, record, sizeof record) != sizeof record) abort();
    ++records;
    time->tv_sec = records / 1000000;
    time->tv_nsec = records % 1000000 * 1000;
    return 0;
}

// Threads would race for the counter, and 20.08 has no option that limits them.
int get_nprocs(void) { return 1; }
