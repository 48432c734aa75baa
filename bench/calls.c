/* Publishes to a stream through libtpo, one call a message, and then reads it back in the same way.
 * It is the twin of bench/load/src/calls.rs, and prints its rates as JSON. */

#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tpo.h>

enum { TOPICS = 1000, SIZE = 100 };

static void check(tpo_status status) {
  if (status != TPO_OK) {
    fprintf(stderr, "%s\n", tpo_error());
    exit(1);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  static char topics[TOPICS][16], bytes[SIZE];
  for (int at = 0; at < TOPICS; at++) snprintf(topics[at], sizeof *topics, "TRADE.%05d", at);
  const uint64_t count = strtoull(argv[2], NULL, 10);
  tpo_client_options options = {.size = sizeof options, .discovery = argv[1]};
  tpo_client *client;
  tpo_publisher *publisher;
  check(tpo_client_open(&options, &client));
  check(tpo_publisher_open(client, "s", NULL, TPO_FOREVER, &publisher));

  const tpo_value payload = tpo_bytes(bytes, SIZE);
  double began = now();
  for (uint64_t number = 0; number < count; number++) {
    memcpy(bytes, &number, sizeof number);
    check(tpo_publish(publisher, topics[number % TOPICS], &payload, NULL, TPO_FOREVER));
  }
  check(tpo_publisher_close(publisher, TPO_FOREVER));
  const double publishing = now() - began;

  tpo_subscribe_options range = {.size = sizeof range, .start = TPO_START_EARLIEST};
  tpo_reader *reader;
  const tpo_event *event;
  began = now();
  check(tpo_subscribe(client, "s", &range, TPO_FOREVER, &reader));
  for (uint64_t number = 0; number < count;) {
    check(tpo_next(reader, TPO_FOREVER, &event));
    if (event->kind != TPO_EVENT_MESSAGE) continue;
    if (event->topic.size != 11 || memcmp(event->payload.data, &number, sizeof number) != 0) return 1;
    number++;
  }
  printf("{\"publish\": %f, \"subscribe\": %f}\n", count / publishing, count / (now() - began));
  tpo_reader_free(reader);
  tpo_client_free(client);
  return 0;
}
