/* Calls armconv_run in a loop, which shows what a call costs without Python. */
typedef int (*Run)(void* session, const void* const* inputs, void* const* outputs);

int repeat(Run run, void* session, const void* const* inputs, void* const* outputs, int count) {
    int status = 0;
    while (count-- && !status) status = run(session, inputs, outputs);
    return status;
}
