// Preloaded under QEMU, so that Arm NN's own profiler measures counts in place of times.
//
// The file $ARMCONV_COUNTS starts as one record, in which count_instructions.c and mali.cpp count. Each reading of the
// clock appends a copy of that, and gives the copy's number as a time in microseconds. Each kernel launch appends one too.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// The words after the first thread's instructions.
enum { LAUNCHES = 1, BYTES, PRODUCTS };

static int file;
static size_t record_size;
static long records;

static uint64_t* counts(void) {
    static uint64_t* mapped;
    if (!mapped) {
        file = open(getenv("ARMCONV_COUNTS"), O_RDWR | O_APPEND);
        record_size = lseek(file, 0, SEEK_END);
        mapped = mmap(NULL, record_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    return mapped;
}

static void append_record(void) {
    const uint64_t* now = counts();
    if (write(file, now, record_size) != record_size) abort();
    ++records;
}

int clock_gettime(clockid_t clock, struct timespec* time) {
    append_record();
    time->tv_sec = records / 1000000;
    time->tv_nsec = records % 1000000 * 1000;
    return 0;
}

// Without --threads there is one, whatever this PC has. 20.08 has no option that limits them.
int get_nprocs(void) { return 1; }

// For mali.cpp.
void armconv_count_launch(uint64_t bytes, uint64_t products) {
    counts()[LAUNCHES] += 1;
    counts()[BYTES] += bytes;
    counts()[PRODUCTS] += products;
    append_record();
}

// OpenCL shows only buffers, which tensors of any size use in turn. But the Compute Library asks a tensor for its buffer
// just before it passes that to a kernel. So this stands in for CLTensor::cl_buffer, and notes the tensor.
static const void* last_tensor;
static void* (*cl_buffer)(const void*);
static const void* (*info)(const void*);
static size_t (*element_size)(const void*);
static size_t (*dimension)(const void*, size_t);

void* _ZNK11arm_compute8CLTensor9cl_bufferEv(const void* tensor) {
    if (!cl_buffer) {
        Dl_info vtable;
        dladdr(*(void* const*)tensor, &vtable);
        void* library = dlopen(vtable.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        cl_buffer = dlsym(library, __func__);
        info = dlsym(library, "_ZNK11arm_compute8CLTensor4infoEv");
        element_size = dlsym(library, "_ZNK11arm_compute10TensorInfo12element_sizeEv");
        dimension = dlsym(library, "_ZNK11arm_compute10TensorInfo9dimensionEm");
    }
    last_tensor = tensor;
    return cl_buffer(tensor);
}

// For mali.cpp: the size of an element of the tensor that was just noted, or 0, and its axes from the innermost on.
size_t armconv_take_tensor(size_t* sizes, size_t axes) {
    if (!last_tensor) return 0;
    const void* described = info(last_tensor);
    last_tensor = NULL;
    for (size_t axis = 0; axis < axes; ++axis) sizes[axis] = dimension(described, axis);
    return element_size(described);
}
