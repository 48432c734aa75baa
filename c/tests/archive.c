/* Reads by header time. The stream's first day is only in the archive, and "n" has committed it. */

#include "check.h"

int main(void) {
  tpo_client *client;
  tpo_reader *reader;
  tpo_subscribe_options range = {.size = sizeof range, .between = {1, INT64_MAX}};
  OK(tpo_client_open(NULL, &client));
  FAILS(tpo_read_batches(client, "s", &range, NULL, PATIENCE, &reader), TPO_LOST, "the log no longer has");

  range.name = "n";
  OK(tpo_read_batches(client, "s", &range, NULL, PATIENCE, &reader));
  CHECK(NEXT(reader, TPO_EVENT_BATCH)->count == 1);
  OK(tpo_reader_close(reader, PATIENCE));
  tpo_client_free(client);
  return 0;
}
