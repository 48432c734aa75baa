/* Preloaded into a process, this keeps writing the size of its live heap to $TPO_HEAP_DIR/PID.
 *
 * Resident memory also counts what has been freed and not given back, so it cannot show a small leak.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *report(void *place) {
    for (;;) {
        struct mallinfo2 heap = mallinfo2();
        *(volatile uint64_t *)place = heap.uordblks + heap.hblkhd;
        usleep(100000);
    }
    return NULL;
}

/* The file is mapped and closed, so that it does not count among the process's descriptors. */
__attribute__((constructor)) static void start(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("TPO_HEAP_DIR"), getpid());
    int file = open(path, O_RDWR | O_CREAT, 0600);
    void *place = MAP_FAILED;
    if (file >= 0 && ftruncate(file, sizeof(uint64_t)) == 0)
        place = mmap(NULL, sizeof(uint64_t), PROT_WRITE, MAP_SHARED, file, 0);
    if (place == MAP_FAILED) {
        perror(path);
        exit(1);
    }
    close(file);

    /* Signals must still go to the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, report, place) != 0) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
