/* Eight threads launch at once, far faster than a ring is drained; then more come and go than there are rings. */
#include "job.h"

static Handle function;

static void *work(void *launches) {
    for (long i = 0; i < (long)launches; i++) launch(function, FINISHES, STREAM);
    return NULL;
}

int main(void) {
    pthread_t threads[8];
    function = kernel("busy");
    for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, work, (void *)50000);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 600; i++) pthread_create(threads, NULL, work, (void *)1), pthread_join(*threads, NULL);
}
