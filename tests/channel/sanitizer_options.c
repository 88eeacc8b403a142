/* Reports go to files that the tests look for. Leak checks need ptrace, which a guest forbids. */
const char *__asan_default_options(void) { return "log_path=/tmp/sanitizer:detect_leaks=0:disable_coredump=0"; }
const char *__ubsan_default_options(void) { return "log_path=/tmp/sanitizer:disable_coredump=0"; }
