/* One of two handlers of an exchange's feed. Each line misses different ticks, and the stream gets
 * every tick once, through any restart of its worker.
 *
 *   tpo start examples/tables.yaml
 *   twin_feed A & twin_feed B
 *
 * A second argument is the number of ticks. */

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tpo.h>

static const char *const SYMBOLS[] = {"IBM", "GE", "KO"};

/* The session's opening, in nanoseconds since 1970. */
static const int64_t OPENING = INT64_C(1768487400000000000);

static void check(tpo_status status) {
  if (status != TPO_OK) {
    fprintf(stderr, "twin_feed: %s\n", tpo_error());
    exit(1);
  }
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: twin_feed A|B [TICKS]\n");
    return 2;
  }
  const int64_t missed = argv[1][0] == 'A' ? 7 : 31;
  const int64_t ticks = argc > 2 ? atoll(argv[2]) : 1000;

  /* The exchange numbers each session from 1, so each has an origin of its own. */
  tpo_publisher_options options = {.size = sizeof options, .dedup = "nyse", .origin = "nyse-2026-01-15"};
  tpo_client *client;
  tpo_publisher *publisher;
  tpo_table *trade;
  check(tpo_client_open(NULL, &client));
  check(tpo_publisher_open(client, "tick", &options, 30000, &publisher));
  check(tpo_table_open(publisher, "trade", &trade));

  for (int64_t sequence = 1; sequence <= ticks; sequence++) {
    if (sequence % 50 == missed) continue;
    /* Both twins make the same row of a tick, and give it the exchange's number. */
    tpo_header header = {.id = (uint64_t)sequence, .flags = TPO_HAS_ID};
    tpo_value row[] = {
        tpo_timestamp(OPENING + sequence * 1000000),
        tpo_text(SYMBOLS[sequence % 3]),
        tpo_decimal(21250 + sequence * 7 % 41, 2),
        tpo_int(100 * (1 + sequence % 5)),
    };
    check(tpo_publish_row(publisher, trade, row, 4, &header, TPO_FOREVER));
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }

  tpo_totals totals = {.size = sizeof totals};
  check(tpo_flush(publisher, 30000));
  check(tpo_publisher_totals(publisher, &totals));
  printf("line %s: %" PRIu64 " sent, %" PRIu64 " new, %" PRIu64 " duplicates\n", argv[1],
         totals.published, totals.stored, totals.duplicates);

  tpo_table_free(trade);
  check(tpo_publisher_close(publisher, 30000));
  tpo_client_free(client);
  return 0;
}
