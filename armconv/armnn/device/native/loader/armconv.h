/* Loads a .armnn file on the real Arm NN, from 20.08 on, and runs it. armconv.cpp is the library's one source file.
 *
 * Any thread may call any function, and the calls on one session take turns. Tensors are their stored values, with the
 * last axis fastest. A Boolean is a byte of 0 or 1. */
#ifndef ARMCONV_H
#define ARMCONV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct armconv_session armconv_session;

typedef enum {
    ARMCONV_OK,
    /* The caller's mistake, such as an integer outside the file's range. The session is as it was. */
    ARMCONV_BAD_ARGUMENT,
    /* The file is damaged, or Arm NN cannot load or run it. */
    ARMCONV_REFUSED,
    /* The machine lacks something, such as a backend or memory. */
    ARMCONV_DEVICE_ERROR
} armconv_status;

/* An input or an output. It lasts as long as its session. */
typedef struct {
    const char* name;
    /* Arm NN's name for it, such as "Float32" or "QAsymmU8". */
    const char* type;
    size_t rank;
    const uint32_t* shape;
    size_t bytes;
    /* real = scale * (stored - offset). They are 1 and 0 unless the type is quantized. */
    float scale;
    int32_t offset;
    /* Whether the session feeds this input from an output, or this output to an input. */
    int is_state;
} armconv_tensor;

/* Why this thread's last call failed. */
const char* armconv_error(void);

/* Gives JSON that describes Arm NN and the machine. */
armconv_status armconv_device(const char** description);

/* `options` is NULL, or any of these with spaces between them:
 *
 *   backends=GpuAcc,CpuAcc   the preferred one first; each must be installed
 *   fast_math=1              FastMathEnabled
 *   fp16_turbo=1             ReduceFp32ToFp16
 *   threads=4                CpuAcc's threads, which all sessions of a process share
 *   default_backends=A,B     the list if it is neither given nor tuned
 *
 * The others come from the quickest way that `armconv tune` found among those that agree with the given ones. Without
 * any, the backend is the one that the file was made for, or else CpuAcc and CpuRef as far as they are installed. */
armconv_status armconv_open(const char* path, const char* options, armconv_session** session);
armconv_status armconv_open_bytes(const void* file, size_t size, const char* options, armconv_session** session);
/* No other call on the session may be under way. */
void armconv_close(armconv_session* session);

/* NULL after the last one. */
const armconv_tensor* armconv_input(const armconv_session* session, size_t index);
const armconv_tensor* armconv_output(const armconv_session* session, size_t index);
/* JSON with the tensors, the options in use, and how many layers each backend took. */
const char* armconv_describe(const armconv_session* session);

/* Runs one inference. There is a pointer for each input and for each output, in their order.
 * An input may be NULL if it is state or was set, and an output if it is not wanted. */
armconv_status armconv_run(armconv_session* session, const void* const* inputs, void* const* outputs);
/* Keeps a copy of the values for later calls. For state, they are what the next call starts from. */
armconv_status armconv_set(armconv_session* session, size_t input, const void* values);
/* Copies out what the next call would take for an input that is state or was set. */
armconv_status armconv_get(armconv_session* session, size_t input, void* values);
/* Puts the state back to its first values. The other inputs that were set stay. */
armconv_status armconv_reset(armconv_session* session);

#ifdef __cplusplus
}
#endif
#endif
