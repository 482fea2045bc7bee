/* Sits in epoll_wait and in a write to a full pipe while a kernel hangs. A stop of either thread would show. */
#include "job.h"

#include <sys/epoll.h>

static int full[2], wake[2];
static char data[1 << 20];

static void *wait_for_event(void *unused) {
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, wake[0], &event);
    CHECK(epoll_wait(poller, &event, 1, 600000) == 1);
    return NULL;
}

static void *write_much(void *unused) {
    CHECK(write(full[1], data, sizeof data) == sizeof data);
    return NULL;
}

int main(void) {
    pthread_t waiter, writer;
    CHECK(pipe(full) == 0 && pipe(wake) == 0);
    pthread_create(&waiter, NULL, wait_for_event, NULL);
    pthread_create(&writer, NULL, write_much, NULL);
    launch(kernel("await_reply"), HANGS, STREAM);
    cuCtxSynchronize();
    CHECK(write(wake[1], "", 1) == 1);
    for (size_t got = 0; got < sizeof data;) got += read(full[0], data, sizeof data);
    pthread_join(waiter, NULL), pthread_join(writer, NULL);
    say("done");
}
